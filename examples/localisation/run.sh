#!/usr/bin/env bash
# Localisation: from gettext catalogues to an exported model and its scores. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT [SOURCE_LANG TARGET_LANG]}
text=${2:?usage: run.sh OUT TEXT [SOURCE_LANG TARGET_LANG]}
source=${3:-en} target=fr
[ $# -lt 3 ] || target=${4:?give both languages, or neither}
source "$(dirname "$0")/../steps.sh"
# The model to adapt. Without one, a small model is trained from nothing.
[ "$source-$target" != en-fr ] || MODEL=${MODEL-en-fr}
model=${MODEL:-}
if [ -n "$model" ]; then
    updates=${UPDATES:-300} vocabulary=(--vocab-from "$model")
else
    updates=${UPDATES:-2400} vocabulary=(--vocab-size 4000)
fi
budget=(--max-tokens 2048 --dropout 0.1 --lr 0.003 --warmup-updates 400 --distributed-world-size 1
    --skip-invalid-size-inputs-valid-test)

mkdir -p "$out"
[ -d "$out/data" ] || fairseq-levt prepare -s "$source" -t "$target" --train "$text/train.po" \
    --valid "$text/valid.po" --test "$text/test.po" --protect all --matches "${vocabulary[@]}" --out "$out/data"

if [ -z "$model" ]; then
    train editor "$out/data" "$updates" --arch levt_tiny --first-pass ctc --learn-matches --learn-terms \
        --criterion levt_loss "${budget[@]}"
elif [ ! -e "$out/editor.pt" ]; then
    echo "Adapting $model; the log is $out/editor.log" >&2
    fairseq-train "$out/data" "${plugin[@]}" --finetune-from-model "$model" --learn-matches --learn-terms \
        --max-update "$updates" --seed "${SEED:-1}" --disable-validation \
        --save-dir "$out/editor" --no-epoch-checkpoints --log-format simple --log-interval 20 |
        python "$(dirname "$0")/../progress.py" editor "$updates" >>"$out/editor.log"
    fairseq-levt average "$out/editor/checkpoint_last.pt" --out "$out/editor.pt" >&2
fi
[ -e "$out/ngrams.safetensors" ] || fairseq-levt ngrams "$out/data" -t "$target" --out "$out/ngrams.safetensors"
if [ ! -d "$out/model" ]; then
    fairseq-levt export "$out/editor.pt" --data "$out/data" --max-length 1000 --int8 \
        --ngram-model "$out/ngrams.safetensors" --beam 8 --out "$out/untuned" --overwrite
    tuning=(fairseq-levt tune "$out/untuned" --valid "$text/valid.po" --save ${BLEU_TOKENIZER:+--bleu-tokenizer "$BLEU_TOKENIZER"})
    "${tuning[@]}"
    "${tuning[@]}" --memory "$text/train.po" --metric bleu
    mv "$out/untuned" "$out/model"
fi

peers=()
if [ -n "${PEER:-}" ]; then
    train transformer "$out/data" "$updates" --arch transformer --criterion label_smoothed_cross_entropy \
        --share-all-embeddings $(transformer_size 2 128 512 4) "${budget[@]}"
    long=(--beam 5 --max-len-a 2 --max-len-b 20)
    penalty=$(best_length_penalty teacher "$out/transformer.pt" "${long[@]}")
    decode transformer "$out/data" --path "$out/transformer.pt" "${long[@]}" --lenpen "$penalty"
    peers=(--peer "$out/transformer.txt")
fi
python "$(dirname "$0")/report.py" "$out/model" --memory "$text/train.po" --test "$text/test.po" \
    --unmatched "$out/unmatched" "${peers[@]}" | tee "$out/scores.md"

# score_unmatched TITLE MODEL
score_unmatched() {
    printf '\nTest segments without a match, %s:\n\n' "$1"
    fairseq-levt evaluate "$2" --input "$out/unmatched.$source" --reference "$out/unmatched.$target" \
        --protect all --max-length 1000 ${BLEU_TOKENIZER:+--bleu-tokenizer "$BLEU_TOKENIZER"} | sed 's/^/    /'
}
if [ -s "$out/unmatched.$source" ]; then
    [ -z "$model" ] || score_unmatched "by $model" "$model"
    score_unmatched "by the new model" "$out/model"
fi | tee -a "$out/scores.md"
