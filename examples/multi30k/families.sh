#!/usr/bin/env bash
# Every family and criterion at the CPU budget, after run.sh. See README.md here.
set -euo pipefail
out=${1:?usage: families.sh OUT TEXT RUN...} text=${2:?usage: families.sh OUT TEXT RUN...}
shift 2
source "$(dirname "$0")/../steps.sh"
teacher=${TEACHER:-$out/teacher.pt}
tuning=${TUNING_UPDATES:-1000}
budget=(--max-tokens 2048 --dropout 0.1 --lr 0.003 --warmup-updates 400 --distributed-world-size 1)
transformer=(--arch transformer --share-all-embeddings $(transformer_size 2 128 512 4))
rnn=(--arch rnn_seq2seq_tiny --share-all-embeddings)

# Each of these takes flags, and leaves $out/$run.pt.
learn() { train "$run" "$out/$1" "${UPDATES:-2000}" "${budget[@]}" "${@:2}"; }
levenshtein() { learn data-distilled --arch levt_tiny --criterion levt_loss "$@"; }
insertion() { learn data-distilled --arch insertion_tiny --criterion insertion_loss "$@"; }
fertility() { learn data-distilled --arch fertility_nat_tiny --criterion fertility_loss "$@"; }
multipass() { learn data --arch multipass_tiny --criterion multipass_loss "$@"; }
fine_tune() {
    local data=$1 base=$2 updates=$3
    train "$run" "$out/$data" "$updates" "${budget[@]}" --max-tokens 1024 --lr 0.0003 \
        --warmup-updates 20 --finetune-from-model "$base" "${@:4}"
}
exposure() {
    case $run in
    rnn-*) fine_tune data "$out/rnn.pt" "$tuning" "${rnn[@]}" --criterion "$@" ;;
    *) fine_tune data "$teacher" "$tuning" "${transformer[@]}" --criterion "$@" ;;
    esac
}
scheduled() { exposure "$@" --decay-updates "$tuning" --least-reference 0.75; }
sampled() { exposure sequence_policy_gradient --decay linear --decay-updates $(((tuning + 4) / 5)) "$@"; }

# Each of these takes a model and flags. It leaves the outputs as $out/$run.out and $out/$run.valid.out,
# and its arguments as $out/$run.flags, for benchmarks.families.
as_it_is() {
    decode "$run.valid" "$out/data" --gen-subset valid --path "$@"
    decode "$run" "$out/data" --path "$@"
    printf '%s\n' "$@" >"$out/$run.flags"
}
with_steps() { as_it_is "$@" --print-step; }
with_best_length() {
    local penalty
    penalty=$(best_length_penalty "$run" "$@" --beam 5)
    as_it_is "$@" --beam 5 --lenpen "$penalty"
}

for run in "$@"; do
    model=$out/$run.pt
    case $run in
    first-pass) levenshtein --first-pass ctc ;;
    paper) learn data --arch levt_tiny --criterion levt_loss ;;
    paper-distilled) levenshtein ;;
    paper-roll-in) levenshtein --paper-roll-in ;;
    paper-early-exit) levenshtein --decoder-layers 4 --early-exit 1,1,4 ;;
    paper-reward)
        fine_tune data "$out/paper-distilled.pt" $(((tuning + 1) / 2)) --arch levt_tiny \
            --criterion levt_reward --reward bleu+chrf --lr 0.0001
        ;;
    insertion-tree) insertion --insertion-draws 4 --insertion-subsets grown --equal-slots ;;
    insertion-paper) insertion ;;
    insertion-uniform) insertion --insertion-order uniform ;;
    insertion-left-to-right) insertion --insertion-order left_to_right --finalization sequence ;;
    fertility) fertility ;;
    fertility-uniform) fertility --copying uniform ;;
    fertility-teacher-encoder) fertility --encoder-from "$teacher" --encoder-normalize-after ;;
    fertility-reverse-kl)
        fine_tune data-distilled "$out/fertility.pt" $(((tuning + 1) / 2)) --arch fertility_nat_tiny \
            --criterion fertility_loss --reverse-kl-teacher "$teacher"
        ;;
    multipass-[123]) multipass --passes "${run#*-}" ;;
    multipass-sampled) multipass --passes 2 --draft-temperature 0.6 ;;
    multipass-adaptive)
        # The translator knows its training text too well to show when another pass helps.
        (smoothing=() && fine_tune data "$out/multipass-sampled.pt" $(((tuning + 9) / 10)) --arch multipass_tiny \
            --passes 2 --halting --criterion halting_loss --train-subset valid --lr 0.003)
        ;;
    transformer) learn data "${transformer[@]}" --criterion label_smoothed_cross_entropy ;;
    rnn) learn data "${rnn[@]}" --criterion label_smoothed_cross_entropy ;;
    teacher | fertility-noisy | multipass-once | rnn-greedy | rnn-unnormalized) ;;
    *)
        case ${run#rnn-} in
        cross-entropy) exposure label_smoothed_cross_entropy ;;
        scheduled-sampling) scheduled scheduled_sampling ;;
        oracle-word | oracle-sentence) scheduled oracle_words --oracle-level "${run##*-}" ;;
        reward-augmented) exposure reward_augmented ;;
        metric-both) sampled --reward bleu+chrf ;;
        metric-chrf) sampled --reward chrf ;;
        metric | critic | discriminator) sampled --action-value "${run#rnn-}" ;;
        beam-margin) exposure beam_search_optimization --training-beam 3 ;;
        *) echo "There is no run $run; README.md lists them." >&2 && exit 1 ;;
        esac
        ;;
    esac

    case $run in
    first-pass | paper* | insertion-*)
        tune "$run"
        with_steps "$model"
        ;;
    fertility-noisy)
        with_steps "$out/fertility.pt:$teacher" --fertility-decoding noisy --iter-decode-with-beam 10 \
            --iter-decode-with-external-reranker
        ;;
    fertility*) with_steps "$model" ;;
    multipass-once) with_best_length "$out/multipass-sampled.pt" --iter-decode-max-iter 1 --print-step ;;
    multipass-*) with_best_length "$model" --print-step ;;
    teacher) with_best_length "$teacher" ;;
    rnn-greedy) as_it_is "$out/rnn.pt" --beam 1 ;;
    rnn-unnormalized) as_it_is "$out/rnn.pt" --beam 5 --unnormalized ;;
    *) with_best_length "$model" ;;
    esac
    score "$run.valid" "$text/valid.de"
done
