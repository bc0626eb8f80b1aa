#!/usr/bin/env bash
# English to German at the paper's scale, on all visible GPUs. Not run at full size; see README.md.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT [FLAGS FOR BOTH TRAININGS...]}
text=${2:?usage: run.sh OUT TEXT [FLAGS FOR BOTH TRAININGS...]}
shift 2
source "$(dirname "$0")/../steps.sh"
gpus=$(python -c 'import torch; print(torch.cuda.device_count())')
workers=$((gpus > 0 ? gpus : 1))
# About 64,000 tokens an update, however many GPUs share it.
common=(--max-tokens 8192 --update-freq $(((8 + workers - 1) / workers)) --share-all-embeddings)
[ "$gpus" = 0 ] || common+=(--fp16)

mkdir -p "$out"
[ -d "$out/data" ] || fairseq-levt prepare -s en -t de --train "$text/train" --valid "$text/valid" \
    --test "$text/test" --vocab-size 32768 --out "$out/data"

train teacher "$out/data" "${UPDATES:-100000}" --arch transformer --criterion label_smoothed_cross_entropy \
    --lr 0.0007 --warmup-updates 4000 --dropout 0.1 "${common[@]}" "$@"

if [ ! -d "$out/data-distilled" ]; then
    IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES:-$(seq -s, 0 $((workers - 1)))}"
    shards=()
    for ((shard = 0; shard < workers; shard++)); do
        CUDA_VISIBLE_DEVICES=${devices[shard]} fairseq-levt distill "$out/data" --teacher "$out/teacher.pt" \
            --max-tokens 8192 --num-shards "$workers" --shard-id "$shard" --out "$out/data-distilled" &
        shards+=($!)
    done
    for shard in "${shards[@]}"; do wait "$shard"; done
fi

train student "$out/data-distilled" "${UPDATES:-300000}" --arch levt_base --learn-terms --criterion levt_loss \
    --lr 0.0005 --warmup-updates 10000 --dropout 0.3 --weight-decay 0.01 "${common[@]}" "$@"

decode student "$out/data" --path "$out/student.pt" --print-step
score student "$text/test.de"
