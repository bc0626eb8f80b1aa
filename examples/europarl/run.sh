#!/usr/bin/env bash
# English to French: from Europarl to an exported, tuned model, in stages. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT TEXT}
text=${2:?usage: run.sh OUT TEXT}
here=$(dirname "$0") target=fr
source "$here/training.sh"

budget=()
case ${BUDGET:-cpu} in
cpu) stages="4250 12000 24000 48000" cooldown=2600 distilled=70000 ;;
short) stages=1500 cooldown=1000 distilled=0 ;;
gpu)
    stages=30000 cooldown=1500 distilled=300000
    budget+=(--max-tokens 16384 --fp16 --candidates 0 --policy-share 0.5)
    ;;
*) echo "BUDGET is $BUDGET; choose cpu, short or gpu." >&2 && exit 1 ;;
esac
stages=${STAGES:-$stages} cooldown=${COOLDOWN:-$cooldown} distilled=${DISTILLED:-$distilled}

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

# The text for the cooldown: the second shard, with t5-small's translations of its plain sentences.
final=$out/text/train2
[ -e "$final.en" ] || final=$out/text/train1
if [ ! -d "$out/data-final" ]; then
    if [ "$distilled" -gt 0 ]; then
        [ -d "$out/t5-small" ] ||
            ct2-transformers-converter --model google-t5/t5-small --quantization int8 --output_dir "$out/t5-small"
        python "$here/distilled.py" sources "$final" "$distilled" >"$out/text/teacher.en"
        [ -e "$out/text/teacher.fr" ] || fairseq-levt distill "$out/text/teacher.en" --teacher "$out/t5-small" \
            --teacher-tokenizer google-t5/t5-small --prompt 'translate English to French:' --beam 1 \
            --max-tokens 2048 --out "$out/text/teacher.fr"
        python "$here/distilled.py" mix "$final" "$out/text/teacher" "$out/text/final"
        final=$out/text/final
    fi
    fairseq-levt prepare -s en -t fr --train "$final" --valid "$text/valid" --vocab-from "$out/data1" \
        --out "$out/data-final"
fi

ngrams=$out/ngrams.safetensors
for updates in $stages; do
    stage=$out/stage$updates
    [ ! -d "$stage" ] || continue
    train_until levt "$folders" "$updates" --cooldown-updates 0 "${levt[@]}" --policy-share 0.1 "${budget[@]}"
    cool_down "levt$updates" levt "$out/data-final" "$cooldown" --glancing 0.4 --policy-share 0.2 "${budget[@]}"
    [ -e "$ngrams" ] || fairseq-levt ngrams "$out/data1" -t fr --order 3 --min-count 7 \
        --max-sentences 400000 --out "$ngrams"
    fairseq-levt export "$out/levt$updates/checkpoint_last.pt" --data "$out/data1" --int8 --shortlist \
        --ngram-model "$ngrams" --beam 8 --edit-threshold 0.85 --no-check-meaning --out "$stage.partial" --overwrite
    # After the search, refinement takes time and gains nothing. Drafts and terms are still refined.
    fairseq-levt tune "$stage.partial" --valid "$text/valid" --first-pass-iterations 0 --save
    fairseq-levt evaluate "$stage.partial" --input "$text/valid.en" --reference "$text/valid.fr" |
        tee "$stage.txt"
    rm -rf "$out/model"
    cp -r "$stage.partial" "$out/model"
    mv "$stage.partial" "$stage"
done

if [ -n "${PEER:-}" ]; then
    train_until transformer "$folders" "$PEER" --cooldown-updates 0 --embedding-init lexical "${transformer[@]}"
    cool_down "transformer$PEER" transformer "$out/data-final" "$cooldown" "${transformer[@]}"
    decode transformer-valid "$out/data1" --path "$out/transformer$PEER/checkpoint_last.pt" --gen-subset valid --beam 1
    score transformer-valid "$text/valid.fr"
fi
