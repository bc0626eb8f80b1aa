#!/usr/bin/env bash
# Post-editing of machine drafts: train, tune the threshold, score. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT}
text=${2:?usage: run.sh OUT TEXT}
source "$(dirname "$0")/../steps.sh"

mkdir -p "$out"
[ -d "$out/data" ] || fairseq-levt prepare -s en -t de --draft mt --train "$text/train" --valid "$text/valid" \
    --pretrained "${PRETRAINED:-distilbert/distilbert-base-multilingual-cased}" --vocab-size 16000 --out "$out/data"

adapt editor "$out/data" "${UPDATES:-3000}" --draft-lang mt --max-tokens 512
export_tuned editor "$text/valid" --draft-lang mt
[ -e "$out/edited.txt" ] ||
    fairseq-levt translate "$out/model" --input "$text/test.en" --drafts "$text/test.mt" --output "$out/edited.txt"

# The text is tokenised already.
score edited "$text/test.de" --drafts "$text/test.mt" --bleu-tokenizer none
