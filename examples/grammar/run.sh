#!/usr/bin/env bash
# Grammar correction: from M2 files to an exported model. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT} text=${2:?usage: run.sh OUT TEXT}
source "$(dirname "$0")/../steps.sh"
language=${TEXT_LANGUAGE:-en}

# Each round is one pass over the text, with these rates of further errors in its sources.
light='--spelling 0.02 --apostrophes 0.3 --inflection 0.005 --function-words 0.005 --order 0'
heavy='--spelling 0.05 --apostrophes 0 --inflection 0.02 --function-words 0.04 --order 0.003'
case ${BUDGET:-default} in
short) pretrained=distilbert/distilroberta-base updates=700 rounds=("$light") ;;
default) pretrained=FacebookAI/roberta-base updates=1400 rounds=("$heavy" "$light") ;;
*) echo "BUDGET is $BUDGET; choose short or default." >&2 && exit 1 ;;
esac

mkdir -p "$out"
prepare=(fairseq-levt prepare -s src -t cor --draft src --valid "$text/valid.m2")
[ -d "$out/data" ] || "${prepare[@]}" --train "$text/train.m2" --vocab-size 32000 \
    --pretrained "${PRETRAINED:-$pretrained}" --out "$out/data"

folders=
for round in "${!rounds[@]}"; do
    folders+=${folders:+:}$out/round-$round
    [ -d "$out/round-$round" ] && continue
    python "$(dirname "$0")/pairs.py" "$text/train.m2" "$out/real.src" "$out/noisy.cor" "$round"
    fairseq-levt noise "$out/real.src" -l "$language" ${rounds[round]} --seed "$round" --out "$out/noisy.src" --overwrite
    "${prepare[@]}" --train "$out/noisy" --vocab-from "$out/data" --out "$out/round-$round"
done

adapt editor "$folders" "${UPDATES:-$updates}" --draft-lang src --sentence-alone --max-tokens 1024
export_tuned editor "$text/valid.m2" --metric f0.5
echo "Correct text with: fairseq-levt translate $out/model --input FILE"
