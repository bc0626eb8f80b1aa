#!/usr/bin/env bash
# Proofreading: from clean text and learners' text to an exported model. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT} text=${2:?usage: run.sh OUT TEXT}
here=$(dirname "$0")
source "$here/../steps.sh"
language=${TEXT_LANGUAGE:-en}
draft=${language}_draft
for name in clean.txt valid.txt; do
    [ -s "$text/$name" ] || { echo "$text has no $name; give correct sentences there, one on each line." >&2 && exit 1; }
done

# The rates of the errors that are added to each kind of text.
light='--spelling 0.02 --apostrophes 0.3 --inflection 0.005 --function-words 0.005 --order 0 --capitals 0.02'
heavy='--spelling 0.05 --apostrophes 0.3 --inflection 0.02 --function-words 0.04 --order 0.003 --capitals 0.04'
careful='--spelling 0.004 --apostrophes 0.1 --inflection 0.003 --function-words 0.002 --order 0'
# With no real errors to learn from, the synthetic ones must be frequent.
[ -e "$text/train.m2" ] || careful='--spelling 0.02 --apostrophes 0.3 --inflection 0.02 --function-words 0.02 --order 0.002'
hasty='--spelling 0.04 --apostrophes 0.7 --inflection 0.02 --function-words 0.01 --order 0 --capitals 0.5'
[ "$language" != en ] || light+=' --confusions 0.05' heavy+=' --confusions 0.1' \
    careful+=' --confusions 0.2' hasty+=' --confusions 0.3'

case ${BUDGET:-default} in
short) pretrained=distilbert/distilroberta-base updates=900 rounds=("$light") ;;
default) pretrained=FacebookAI/roberta-base updates=1600 rounds=("$heavy" "$light") ;;
*) echo "BUDGET is $BUDGET; choose short or default." >&2 && exit 1 ;;
esac

# add_noise PREFIX SEED RATES...: writes PREFIX.txt with errors as PREFIX.$draft, and its corrections,
# PREFIX.cor, as PREFIX.$language.
add_noise() {
    mv "$1.cor" "$1.$language"
    fairseq-levt noise "$1.txt" -l "$language" --seed "$2" "${@:3}" --out "$1.$draft" --overwrite
}

mkdir -p "$out/text"
if [ -e "$text/train.m2" ]; then
    valid=$text/valid.m2
    terms=(--license other --data-terms "${DATA_TERMS:-It was trained on W&I+LOCNESS (Bryant et al., 2019), \
which is for non-commercial use only. The same limit applies to this model.}")
else
    valid=$out/text/valid terms=(${DATA_TERMS:+--data-terms "$DATA_TERMS"})
    cp "$text/valid.txt" "$valid.txt" && cp "$text/valid.txt" "$valid.cor"
    add_noise "$valid" 0 $careful
fi

folders=
for round in "${!rounds[@]}"; do
    folder=$out/round-$round
    [ "$round" != 0 ] || folder=$out/data
    folders+=${folders:+:}$folder
    [ -d "$folder" ] && continue
    python "$here/pairs.py" "$text" "$out/text" "$round" "${#rounds[@]}"
    add_noise "$out/text/careful" "$round" $careful
    add_noise "$out/text/hasty" "$round" $hasty
    corpora=(--train "$out/text/careful" --train "$out/text/hasty")
    if [ -e "$text/train.m2" ]; then
        add_noise "$out/text/learners" "$round" ${rounds[round]}
        corpora+=(--train "$out/text/learners")
    fi
    vocabulary=(--vocab-from "$out/data")
    [ "$round" != 0 ] || vocabulary=(--pretrained "${PRETRAINED:-$pretrained}" --vocab-size 32000)
    fairseq-levt prepare -s "$draft" -t "$language" --draft "$draft" "${corpora[@]}" --valid "$valid" "${vocabulary[@]}" --out "$folder"
done

adapt editor "$folders" "${UPDATES:-$updates}" --draft-lang "$draft" --sentence-alone --max-tokens 1024
exporting=("${terms[@]}")
export_tuned editor "$valid" --metric f0.5 --clean "$text/valid.txt"
echo "Check files with: fairseq-levt check $out/model FILE..."
