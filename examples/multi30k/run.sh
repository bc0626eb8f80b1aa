#!/usr/bin/env bash
# Translation: teacher, distillation, student, tuning, export and scoring. See README.md here.
set -euo pipefail
out=${1:?usage: run.sh OUT [TEXT [SOURCE_LANG TARGET_LANG]]}
text=${2:-$out/text}
source=${3:-en} target=de
[ $# -lt 3 ] || target=${4:?give both languages, or neither}
source "$(dirname "$0")/../steps.sh"

case ${BUDGET:-cpu} in
cpu)
    size=tiny shape=(2 128 512 4) updates=${UPDATES:-2000}
    budget=(--max-tokens 2048 --dropout 0.1 --lr 0.003 --warmup-updates 400)
    distilling=()
    ;;
gpu)
    size=small shape=(3 256 1024 4) updates=${UPDATES:-12000}
    budget=(--max-tokens 8192 --dropout 0.3 --lr 0.002 --warmup-updates 1000 --fp16
        --num-workers 2)
    distilling=(--max-tokens 8192)
    ;;
*) echo "BUDGET is $BUDGET; choose cpu or gpu." >&2 && exit 1 ;;
esac
budget+=(--distributed-world-size 1)

mkdir -p "$out"
if [ $# -lt 2 ] && [ ! -d "$text" ]; then
    mkdir -p "$text.partial"
    for names in train:train val:valid test_2016_flickr:test; do
        for language in en de; do
            curl -fsSL "https://github.com/multi30k/dataset/raw/a3d2e0d2/data/task1/raw/${names%:*}.$language.gz" |
                gunzip >"$text.partial/${names#*:}.$language"
        done
    done
    mv "$text.partial" "$text"
fi

vocabulary=(--vocab-size 8000)
[ -z "${VOCAB_FROM:-}" ] || vocabulary=(--vocab-from "$VOCAB_FROM")
[ -d "$out/data" ] || fairseq-levt prepare -s "$source" -t "$target" --train "$text/train" --valid "$text/valid" \
    --test "$text/test" "${vocabulary[@]}" ${ALIGN:+--align} --out "$out/data"

ngrams=$out/ngrams.safetensors
[ -e "$ngrams" ] || fairseq-levt ngrams "$out/data" -t "$target" --out "$ngrams"
search=(--iter-decode-with-beam 8 --ngram-model "$ngrams")

# student NAME DATA: leaves the tuned $out/NAME.pt, and the same exported as $out/NAME-model and -fast.
student() {
    train "$1" "$2" "$updates" --arch "levt_$size" --first-pass ctc --learn-terms \
        --criterion levt_loss "${budget[@]}"
    tune "$1"
    tune "$1" "${search[@]}"
    [ -d "$out/$1-model" ] ||
        fairseq-levt export "$out/$1.pt" --data "$out/data" --ngram-model "$ngrams" --out "$out/$1-model"
    [ -d "$out/$1-fast" ] ||
        fairseq-levt export "$out/$1.pt" --data "$2" --ngram-model "$ngrams" --int8 --shortlist --out "$out/$1-fast"
    decode "$1" "$out/data" --path "$out/$1.pt" --print-step
    decode "$1-search" "$out/data" --path "$out/$1.pt" --print-step "${search[@]}"
}

for expert in ${EXPERTS:-oracle distilled}; do
    case $expert in
    oracle)
        student oracle "$out/data"
        results=(oracle oracle-search)
        ;;
    distilled)
        teacher=${TEACHER:-$out/teacher.pt}
        [ -n "${TEACHER:-}" ] || train teacher "$out/data" "$updates" --arch transformer \
            --criterion label_smoothed_cross_entropy --share-all-embeddings \
            $(transformer_size "${shape[@]}") "${budget[@]}"
        [ -d "$out/data-distilled" ] ||
            fairseq-levt distill "$out/data" --teacher "$teacher" "${distilling[@]}" --out "$out/data-distilled"
        student distilled "$out/data-distilled"
        penalty=$(best_length_penalty teacher "$teacher" --beam 5)
        decode teacher "$out/data" --path "$teacher" --beam 5 --lenpen "$penalty"
        decode teacher-greedy "$out/data" --path "$teacher" --beam 1
        decode reranked "$out/data" --path "$out/distilled.pt:$teacher" --print-step \
            "${search[@]}" --iter-decode-with-external-reranker
        results=(teacher teacher-greedy distilled distilled-search reranked)
        ;;
    *) echo "EXPERTS has $expert; choose oracle, distilled or both." >&2 && exit 1 ;;
    esac
    for name in "${results[@]}"; do
        score "$name" "$text/test.$target"
    done
done
