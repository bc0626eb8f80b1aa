#!/usr/bin/env bash
# Localisation: from gettext catalogues to an exported model and its scores. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT [SOURCE_LANG TARGET_LANG]}
text=${2:?usage: run.sh OUT TEXT [SOURCE_LANG TARGET_LANG]}
source=${3:-en} target=fr
[ $# -lt 3 ] || target=${4:?give both languages, or neither}
source "$(dirname "$0")/../steps.sh"
updates=${UPDATES:-2400}
budget=(--max-tokens 2048 --dropout 0.1 --lr 0.003 --warmup-updates 400 --distributed-world-size 1
    --skip-invalid-size-inputs-valid-test)

mkdir -p "$out"
[ -d "$out/data" ] || fairseq-levt prepare -s "$source" -t "$target" --train "$text/train.po" \
    --valid "$text/valid.po" --test "$text/test.po" --protect all --matches --vocab-size 4000 --out "$out/data"

train editor "$out/data" "$updates" --arch levt_tiny --first-pass ctc --learn-matches --learn-terms \
    --criterion levt_loss "${budget[@]}"
tune editor
tune editor --memory "$text/train.po" --metric bleu
[ -d "$out/model" ] || fairseq-levt export "$out/editor.pt" --data "$out/data" --max-length 1000 --out "$out/model"

peers=()
if [ -n "${PEER:-}" ]; then
    train transformer "$out/data" "$updates" --arch transformer --criterion label_smoothed_cross_entropy \
        --share-all-embeddings $(transformer_size 2 128 512 4) "${budget[@]}"
    long=(--beam 5 --max-len-a 2 --max-len-b 20)
    penalty=$(best_length_penalty teacher "$out/transformer.pt" "${long[@]}")
    decode transformer "$out/data" --path "$out/transformer.pt" "${long[@]}" --lenpen "$penalty"
    peers=(--peer "$out/transformer.txt")
fi
python "$(dirname "$0")/report.py" "$out/model" --memory "$text/train.po" --test "$text/test.po" "${peers[@]}" |
    tee "$out/scores.md"
