#!/usr/bin/env bash
# English to French: from sampled and real text to an exported, tuned model. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT} text=${2:?usage: run.sh OUT TEXT}
here=$(dirname "$0")
source "$here/steps.sh"

case ${BUDGET:-cpu} in
gpu)
    teacher=google-t5/t5-base sampled=3500000 real=2000000 wordnet_step=1 rows=4250000
    pieces=16000 min_count=40 min_word_count=5 updates=7500
    budget=($(transformer_size 3 384 1536 6) --encoder-layers 8 --embedding-init random --bf16 --max-tokens 98304
        --lr 0.0028 --weight-decay 0.08 --warmup-updates 250 --roll-in-first-pass 0.6 --policy-share 0.3)
    ;;
cpu)
    teacher=google-t5/t5-small sampled=4000 real=60000 wordnet_step=10 rows=80000
    pieces=8000 min_count=2 min_word_count=1 updates=2500
    budget=("${small_shape[@]}" --lr 0.003 --policy-share 0.2)
    ;;
*) echo "BUDGET is $BUDGET; choose cpu or gpu." >&2 && exit 1 ;;
esac
updates=${UPDATES:-$updates}

mkdir -p "$out"
make_shards --limit "$real"
if [ ! -e "$out/sampled.en" ]; then
    python "$here/sample.py" "${WRITER:-openai-community/gpt2}" "${SAMPLED:-$sampled}" \
        --topics "$varied/topics.txt" --seed "${SEED:-1}" >"$out/sampled.partial"
    mv "$out/sampled.partial" "$out/sampled.en"
fi
# The first two shards have Europarl's most useful pairs.
shards=("$out"/shards/train[12].en)
distil "${TEACHER:-$teacher}" --real "${shards[@]%.en}" --limit "${ROWS:-$rows}" \
    --english "$out/sampled.en" <(sed -n "1~${wordnet_step}p" "$varied/wordnet.txt")

[ -d "$out/data" ] || fairseq-levt prepare -s en -t fr --train "$out/distilled/train" --valid "$text/valid" \
    --vocab-size "$pieces" --protect all --out "$out/data"
train_until levt "$out/data" "$updates" --arch levt_small --first-pass ctc --first-pass-layers 0 --learn-terms \
    --cooldown-updates $((updates * 2 / 3)) "${budget[@]}"

[ -e "$out/ngrams.safetensors" ] || fairseq-levt ngrams "$out/data" -t fr --order 3 --min-count "$min_count" \
    --min-word-count "$min_word_count" --max-sentences 1250000 --out "$out/ngrams.safetensors"

# The scorer also learns from real translations. Those with quotation marks lack the teacher's « ».
if [ ! -d "$out/scorer-data" ]; then
    {
        paste "$out"/distilled/train.{en,fr} | sed -n 1,320000p
        paste "$out"/shards/train1.{en,fr} | grep -v '"' | sed -n 1,70000p
    } >"$out/scorer.tsv"
    fairseq-levt prepare -s en -t fr --train "$out/scorer.tsv" --valid "$text/valid" --vocab-from "$out/data" \
        --out "$out/scorer-data"
fi
train_until scorer "$out/scorer-data" "${UPDATES:-3000}" --finetune-from-model "$out/levt/checkpoint_last.pt" \
    --scorer-layers 2 --criterion scorer_loss --max-tokens 3072
[ -e "$out/levt.pt" ] || fairseq-levt average "$out/scorer/checkpoint_last.pt" --out "$out/levt.pt"
exporting=(--shortlist --ngram-model "$out/ngrams.safetensors" --beam 8 --ngram-weight 0.3 --length-bonus 1.5
    --first-pass-iterations 3)
export_tuned levt "$text/valid" --max-false-alarms 0.05
fairseq-levt evaluate "$out/model" --input "$text/valid.en" --reference "$text/valid.fr" | tee "$out/scores.txt"
