#!/usr/bin/env bash
# The other families and criteria on Europarl, at a size that one core can train. See README.md here.
set -euo pipefail
out=${1:?usage: families.sh OUT TEXT RUN...} text=${2:?usage: families.sh OUT TEXT RUN...}
shift 2
here=$(dirname "$0")
source "$here/steps.sh"

training+=(--lr 0.003)
shape=("${small_shape[@]}")
levt=(--arch levt_small "${shape[@]}" --first-pass ctc --first-pass-layers 0 --learn-terms --glancing-updates 6000)
transformer=(--arch transformer "${shape[@]}" --share-all-embeddings --encoder-normalize-before
    --decoder-normalize-before --products int8)

# prepared NAME TRAIN: leaves that text as $out/NAME, in the first shard's vocabulary.
prepared() {
    [ -d "$out/$1" ] || fairseq-levt prepare -s en -t fr --train "$2" --valid "$text/valid" \
        --vocab-from "$out/data1" --out "$out/$1" >&2
}

# cool_down NAME RUN DATA UPDATES FLAGS...: trains a copy of RUN, while its rate falls to zero.
cool_down() {
    train_until "$1" "$3" "$4" --cooldown-updates "$4" --finetune-from-model "$out/$2/checkpoint_last.pt" "${@:5}"
}

# scaled UPDATES: prints the share of them that PERCENT asks for.
scaled() { echo $((($1 * ${PERCENT:-100} + 99) / 100)); }

# main_run NAME UPDATES FLAGS...: trains NAME-main on real text, at a constant rate.
main_run() {
    train_until "$1-main" "$out/data1" "$(scaled "$2")" --cooldown-updates 0 --embedding-init lexical "${@:3}"
}

# on_distilled_text UPDATES FLAGS...: ends the run on a part of the second shard, which t5-small translates.
on_distilled_text() {
    distil google-t5/t5-small --real "$out/shards/train2" --limit "$(scaled 85000)"
    prepared data-distilled "$out/distilled/train"
    cool_down "$run" "$run-main" "$out/data-distilled" "$(scaled "$1")" "${@:2}"
}

# autoregressive NAME FLAGS...: ends a copy of one main run, on real text that it has not seen.
autoregressive() {
    main_run transformer 4250 "${transformer[@]}"
    prepared data2 "$out/shards/train2"
    cool_down "$1" transformer-main "$out/data2" "$(scaled 1500)" "${@:2}"
}

# fine_tune FLAGS...: continues the finished Transformer at a low rate, on further unseen text.
fine_tune() {
    autoregressive depth-1 "${transformer[@]}"
    prepared data3 "$out/shards/train3"
    cool_down "$run" depth-1 "$out/data3" "$(scaled 120)" "${transformer[@]}" --lr 0.0003 "$@"
}

# at_full_length FLAG VALUES FLAGS...: decodes the test set, with the value of FLAG at which the outputs
# for the validation sample are as long as their references. That is interpolated between the VALUES.
at_full_length() {
    local flag=$1 values=$2 value lengths=()
    local decoding=(--path "$out/$run/checkpoint_last.pt" --batch-size 16 "${@:3}")
    for value in $values; do
        decode "$run-sample$value" "$out/data-scored" --gen-subset valid "$flag=$value" "${decoding[@]}"
        lengths+=("$(score "$run-sample$value" "$out/sample.fr" | awk '/^Length/ { print $3 }')")
    done
    value=$(python -c 'import sys, numpy
lengths, values = (numpy.array(words.split(), float) for words in sys.argv[1:])
print(f"{numpy.interp(1, lengths, values):.2f}")' "${lengths[*]}" "$values")
    decode "$run" "$out/data-scored" "$flag=$value" "${decoding[@]}"
    score "$run" "$text/test.fr" | sed "1s/$/, with $flag $value/" | tee "$out/$run.scores"
}

mkdir -p "$out"
make_shards
[ -d "$out/data1" ] || fairseq-levt prepare -s en -t fr --train "$out/shards/train1" --valid "$text/valid" \
    --vocab-size 12000 --protect all --out "$out/data1"
if [ ! -d "$out/data-scored" ]; then
    for side in en fr; do sed -n '1~6p' "$text/valid.$side" >"$out/sample.$side"; done
    fairseq-levt prepare -s en -t fr --train "$out/sample" --valid "$out/sample" --test "$text/test" \
        --vocab-from "$out/data1" --out "$out/data-scored"
fi

for run in "$@"; do
    case $run in
    first-pass-alone)
        main_run "$run" 4700 "${levt[@]}" --policy-share 0.001
        on_distilled_text 3000 --glancing 0.4 --policy-share 0.001
        ;;
    paper)
        main_run "$run" 1900 --arch levt_small "${shape[@]}"
        on_distilled_text 1200
        ;;
    insertion)
        subsets=(--insertion-draws 4 --insertion-subsets grown --equal-slots)
        main_run "$run" 1000 --arch insertion_small "${shape[@]}" "${subsets[@]}"
        on_distilled_text 800 "${subsets[@]}"
        ;;
    depth-1) autoregressive "$run" "${transformer[@]}" ;;
    depth-2) autoregressive "$run" --arch multipass_small "${shape[@]}" --passes 2 ;;
    oracle-words)
        autoregressive "$run" "${transformer[@]}" --criterion oracle_words --decay-updates "$(scaled 1500)" \
            --least-reference 0.75
        ;;
    cross-entropy) fine_tune ;;
    bleu-reward) fine_tune --criterion sequence_policy_gradient --decay linear --decay-updates "$(scaled 24)" ;;
    *) echo "There is no run $run; README.md lists them." >&2 && exit 1 ;;
    esac

    case $run in
    first-pass-alone) at_full_length --blank-penalty "1 2 3 4" --iter-decode-max-iter 0 ;;
    paper) at_full_length --iter-decode-eos-penalty "-1 0 1 2 3" --print-step ;;
    insertion) at_full_length --iter-decode-eos-penalty "2 3 4 5 6" --print-step ;;
    *) at_full_length --lenpen "0.4 1 1.8" --beam 4 --max-len-a 2 --max-len-b 10 ;;
    esac
done
