#!/usr/bin/env bash
# English to French: from Europarl to an exported, tuned model, in stages. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT}
text=${2:?usage: run.sh OUT TEXT}
here=$(dirname "$0") target=fr
source "$here/../steps.sh"

budget=(--distributed-world-size 1)
case ${BUDGET:-cpu} in
cpu) stages=${STAGES:-4000 12000 24000 48000} ;;
short) stages=${STAGES:-2000} ;;
gpu) stages=${STAGES:-30000} budget+=(--max-tokens 16384 --fp16 --candidates 0 --policy-share 0.5) ;;
*) echo "BUDGET is $BUDGET; choose cpu, short or gpu." >&2 && exit 1 ;;
esac
# Most pairs are seen once, so dropout would only slow the learning.
training=(--dropout 0 --required-batch-size-multiple 1 --disable-validation --no-epoch-checkpoints
    --save-interval-updates 200 --keep-interval-updates 1 --log-format simple --log-interval 25
    --seed "${SEED:-1}")

mkdir -p "$out"
if [ ! -d "$out/text" ]; then
    varied=${VARIED:-$out/varied}
    [ -n "${VARIED:-}" ] || python "$here/gather.py" "$varied"
    python "$here/shards.py" "$text/train" "$varied" "$out/text.partial"
    mv "$out/text.partial" "$out/text"
fi

# fairseq takes the folders in turn, one for each epoch. The most useful text comes first.
folders=$out/data1
[ -d "$out/data1" ] || fairseq-levt prepare -s en -t fr --train "$out/text/train1" --valid "$text/valid" \
    --vocab-size 12000 --protect all --out "$out/data1"
for ((shard = 2; ; shard++)); do
    [ "${BUDGET:-}" != short ] && [ -e "$out/text/train$shard.en" ] || break
    [ -d "$out/data$shard" ] || fairseq-levt prepare -s en -t fr --train "$out/text/train$shard" \
        --vocab-from "$out/data1" --out "$out/data$shard"
    folders+=:$out/data$shard
done

# train_until NAME UPDATES FLAGS...: goes on with the run NAME, and lets its rate decay to zero.
train_until() {
    local name=$1 updates=$2
    shift 2
    echo "Training $name to update $updates; the log is $out/$name.log" >&2
    fairseq-train "$folders" "${plugin[@]}" --max-update "$updates" --save-dir "$out/$name" \
        "${training[@]}" "$@" | python "$here/../progress.py" "$name" "$updates" >>"$out/$name.log"
}

ngrams=$out/ngrams.safetensors
for updates in $stages; do
    stage=$out/stage$updates
    [ ! -d "$stage" ] || continue
    train_until levt "$updates" --arch levt_small --first-pass ctc --encoder-layers 5 --decoder-layers 2 \
        --first-pass-layers 0 --learn-terms --policy-share 0.1 --glancing-updates 6000 "${budget[@]}"
    [ -e "$ngrams" ] || fairseq-levt ngrams "$out/data1" -t fr --order 3 --min-count 5 \
        --max-sentences 400000 --out "$ngrams"
    fairseq-levt export "$out/levt/checkpoint_last.pt" --data "$out/data1" --int8 --shortlist \
        --ngram-model "$ngrams" --out "$stage.partial" --overwrite
    fairseq-levt tune "$stage.partial" --valid "$text/valid" --save
    fairseq-levt tune "$stage.partial" --valid "$text/valid" --beam 8 --save
    fairseq-levt evaluate "$stage.partial" --input "$text/valid.en" --reference "$text/valid.fr" |
        tee "$stage.txt"
    rm -rf "$out/model"
    cp -r "$stage.partial" "$out/model"
    mv "$stage.partial" "$stage"
done

if [ -n "${PEER:-}" ]; then
    train_until transformer "$PEER" --arch transformer $(transformer_size 2 256 1024 4) --encoder-layers 5 \
        --share-all-embeddings --encoder-normalize-before --decoder-normalize-before \
        --embedding-init lexical --distributed-world-size 1
    decode transformer-valid "$out/data1" --path "$out/transformer/checkpoint_last.pt" --gen-subset valid --beam 1
    score transformer-valid "$text/valid.fr"
fi
