#!/usr/bin/env bash
# Word-level quality estimation: train on post-edits, tag the test set, score. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT} text=${2:?usage: run.sh OUT TEXT}
source "$(dirname "$0")/../steps.sh"

mkdir -p "$out"
[ -d "$out/data" ] || fairseq-levt prepare -s src -t pe --draft mt --train "$text/train" --valid "$text/dev" \
    --pretrained "${PRETRAINED:-distilbert/distilbert-base-multilingual-cased}" --vocab-size 40000 --out "$out/data"

adapt estimator "$out/data" "${UPDATES:-800}" --draft-lang mt --max-tokens 512
[ -d "$out/model" ] || fairseq-levt export "$out/estimator.pt" --data "$out/data" --int8 --out "$out/model"
python "$(dirname "$0")/score.py" "$out/model" "$text/dev" "$text/${TEST:-test20}" "$out/predictions.tags"
