#!/usr/bin/env bash
# The other families and criteria at the CPU budget, after run.sh. See README.md here.
set -euo pipefail
out=${1:?usage: families.sh OUT TEXT RUN...} text=${2:?usage: families.sh OUT TEXT RUN...}
shift 2
source "$(dirname "$0")/../steps.sh"
teacher=${TEACHER:-$out/teacher.pt}
tuning=${TUNING_UPDATES:-100}
budget=(--max-tokens 2048 --dropout 0.1 --lr 0.003 --warmup-updates 400 --distributed-world-size 1)

# Each of these takes flags, and leaves $out/$run.pt.
learn() { train "$run" "$out/$1" "${UPDATES:-2000}" "${budget[@]}" "${@:2}"; }
insertion() { learn data-distilled --arch insertion_tiny --criterion insertion_loss "$@"; }
fertility() { learn data-distilled --arch fertility_nat_tiny --criterion fertility_loss "$@"; }
multipass() { learn data --arch multipass_tiny --criterion multipass_loss "$@"; }
fine_tune() {
    local data=$1 base=$2
    train "$run" "$out/$data" "$tuning" "${budget[@]}" --max-tokens 1024 --lr 0.0003 \
        --warmup-updates 20 --finetune-from-model "$base" "${@:3}"
}
exposure() {
    fine_tune data "$teacher" --arch transformer --share-all-embeddings \
        $(transformer_size 2 128 512 4) --criterion "$@"
}
sampled() { exposure sequence_policy_gradient --decay linear --decay-updates $(((tuning + 4) / 5)) "$@"; }

for run in "$@"; do
    search=(--print-step)
    case $run in
    paper) learn data --arch levt_tiny --criterion levt_loss ;;
    paper-distilled) learn data-distilled --arch levt_tiny --criterion levt_loss ;;
    paper-roll-in) learn data-distilled --arch levt_tiny --criterion levt_loss --paper-roll-in ;;
    insertion-tree | insertion-uniform)
        insertion --insertion-order "${run#*-}"
        search+=(--iter-decode-eos-penalty 4)
        ;;
    insertion-left-to-right) insertion --insertion-order left_to_right --finalization sequence ;;
    fertility) fertility ;;
    fertility-uniform) fertility --copying uniform ;;
    fertility-teacher-encoder) fertility --encoder-from "$teacher" --encoder-normalize-after ;;
    fertility-reverse-kl)
        fine_tune data-distilled "$out/fertility.pt" --arch fertility_nat_tiny \
            --criterion fertility_loss --reverse-kl-teacher "$teacher"
        ;;
    multipass-[123]) multipass --passes "${run#*-}" ;;
    multipass-adaptive)
        (smoothing=() && fine_tune data "$out/multipass-3.pt" --arch multipass_tiny --halting \
            --criterion halting_loss --pass-cost 0.01 --lr 0.003)
        ;;
    *)
        search=()
        case $run in
        rnn) learn data --arch rnn_seq2seq_tiny --share-all-embeddings --criterion label_smoothed_cross_entropy ;;
        cross-entropy) exposure label_smoothed_cross_entropy ;;
        scheduled-sampling) exposure scheduled_sampling --decay-updates "$tuning" --least-reference 0.75 ;;
        oracle-word | oracle-sentence)
            exposure oracle_words --oracle-level "${run#*-}" --decay-updates "$tuning" --least-reference 0.75
            ;;
        reward-augmented) exposure reward_augmented ;;
        metric | critic | discriminator) sampled --action-value "$run" ;;
        metric-chrf) sampled --reward chrf ;;
        beam-margin) exposure beam_search_optimization --training-beam 3 ;;
        *) echo "There is no run $run; README.md lists them." >&2 && exit 1 ;;
        esac
        ;;
    esac
    decode "$run" "$out/data" --path "$out/$run.pt" "${search[@]}"
    score "$run" "$text/test.de" -m bleu chrf --chrf-word-order 2
done
