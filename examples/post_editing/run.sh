#!/usr/bin/env bash
# Post-editing of machine drafts: train, tune the threshold, score. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT}
text=${2:?usage: run.sh OUT TEXT}
source "$(dirname "$0")/../steps.sh"

mkdir -p "$out"
[ -d "$out/data" ] || fairseq-levt prepare -s en -t de --draft mt --train "$text/train" \
    --valid "$text/valid" --test "$text/test" --vocab-size 4000 --out "$out/data"

train editor "$out/data" "${UPDATES:-2500}" --arch levt_tiny --learn-terms --criterion levt_loss --draft-lang mt \
    --max-tokens 2048 --dropout 0.1 --lr 0.003 --warmup-updates 400 --distributed-world-size 1

fairseq-levt tune "$out/data" --path "$out/editor.pt" --draft-lang mt | tee "$out/thresholds.txt"
threshold=$(sed -n 's/^Best: --edit-threshold //p' "$out/thresholds.txt")
decode edited "$out/data" --path "$out/editor.pt" --draft-lang mt --edit-threshold "$threshold"

cp "$text/test.mt" "$out/untouched.txt"
for name in untouched edited; do
    score "$name" "$text/test.de" -m bleu ter -tok none --force --ter-case-sensitive
done
python "$(dirname "$0")/compare.py" "$text/test.de" "$text/test.mt" "$out/edited.txt"
