# Steps that the recipes share. Each skips what is already done, so a recipe can be run again
# after an interruption. The recipe sets $out, its working folder, and $target, its target language.

plugin=(--user-dir "$(fairseq-levt path)" --task levt)
smoothing=(--label-smoothing 0.1)
exporting=()

# logged_training NAME DATA UPDATES FLAGS...: leaves $out/NAME/checkpoint_last.pt.
logged_training() {
    local name=$1 data=$2 updates=$3
    shift 3
    echo "Training $name; the log is $out/$name.log" >&2
    fairseq-train "$data" "${plugin[@]}" --max-update "$updates" --save-dir "$out/$name" \
        --optimizer adam --adam-betas '(0.9,0.98)' --no-epoch-checkpoints \
        --save-interval 1000000 --disable-validation --num-workers 0 --log-format simple --log-interval 20 \
        --seed "${SEED:-1}" "$@" | python "$(dirname "${BASH_SOURCE[0]}")/progress.py" "$name" "$updates" >>"$out/$name.log"
}

# adapt NAME DATA UPDATES FLAGS...: fine-tunes the data's pretrained model, and leaves $out/NAME.pt.
# With RANDOM_WEIGHTS set, it trains all weights of the same shape from nothing instead.
adapt() {
    local name=$1 data=$2 updates=$3 start=(--lr 0.002)
    shift 3
    [ -e "$out/$name.pt" ] && return
    if [ -n "${RANDOM_WEIGHTS:-}" ]; then
        start=(--random-weights --lr 0.0002)
        ! grep -qs 'avx512_bf16\|amx_bf16' /proc/cpuinfo || start+=(--bf16)
    fi
    # glibc would map each large tensor anew, and torch's idle threads would spin beside our own.
    MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000 OMP_WAIT_POLICY=passive \
        logged_training "$name" "$data" "$updates" --arch levt_pretrained --criterion levt_loss \
        "${start[@]}" --lr-scheduler polynomial_decay --total-num-update "$updates" \
        --warmup-updates $((updates / 20 + 1)) --clip-norm 1 --dropout 0 --label-smoothing 0 \
        --required-batch-size-multiple 1 --skip-invalid-size-inputs-valid-test \
        --save-interval-updates 200 --keep-interval-updates 1 --distributed-world-size 1 "$@"
    fairseq-levt average "$out/$name/checkpoint_last.pt" --out "$out/$name.pt" >&2
}

# train NAME DATA UPDATES FLAGS...: leaves $out/NAME/checkpoint_last.pt, and the mean of the last
# checkpoints as $out/NAME.pt.
train() {
    local name=$1 data=$2 updates=$3
    shift 3
    [ -e "$out/$name.pt" ] && return
    # The families are compared in float32 and without clipping, as fairseq's own models train.
    logged_training "$name" "$data" "$updates" --lr-scheduler inverse_sqrt "${smoothing[@]}" \
        --products float --clip-norm 0 \
        --save-interval-updates $(((updates + 49) / 50)) --keep-interval-updates 7 "$@"
    local last
    mapfile -t last < <(find "$out/$name" -name 'checkpoint_[0-9l]*.pt')
    fairseq-levt average "${last[@]}" --out "$out/$name.pt" >&2
}

# decode NAME DATA FLAGS...: leaves all of fairseq-generate's output as $out/NAME.out, and the
# translations alone, in order, as $out/NAME.txt.
decode() {
    local name=$1 data=$2
    shift 2
    [ -e "$out/$name.txt" ] && return
    fairseq-generate "$data" "${plugin[@]}" --post-process sentencepiece \
        --batch-size 128 --num-workers 0 --no-progress-bar "$@" >"$out/$name.out" 2>"$out/$name.err" ||
        { tail "$out/$name.err" >&2 && return 1; }
    grep -a '^D-' "$out/$name.out" | cut -c3- | sort -n | cut -f3 >"$out/$name.partial"
    mv "$out/$name.partial" "$out/$name.txt"
}

# tune NAME FLAGS...: stores in $out/NAME.pt the decoding settings that do best on the validation
# set. A second call with the same flags does nothing.
tune() {
    local name=$1 report
    shift
    report=$out/$name.tuned-$(echo "$@" | cksum | cut -d' ' -f1)
    [ -e "$report" ] && return
    fairseq-levt tune "$out/$name.pt" --data "$out/data" --save ${BLEU_TOKENIZER:+--bleu-tokenizer "$BLEU_TOKENIZER"} "$@" |
        tee "$report.partial" >&2
    mv "$report.partial" "$report"
}

# export_tuned NAME VALID FLAGS...: leaves $out/NAME.pt as $out/model, in int8, with the threshold
# that does best on that text. The array $exporting holds any further flags for the export.
export_tuned() {
    local name=$1 valid=$2
    shift 2
    [ -d "$out/model" ] && return
    fairseq-levt export "$out/$name.pt" --data "$out/data" --int8 --out "$out/untuned" --overwrite \
        "${exporting[@]}" >&2
    fairseq-levt tune "$out/untuned" --valid "$valid" --save "$@" | tee "$out/thresholds.txt" >&2
    mv "$out/untuned" "$out/model"
}

# Prints the name of sacreBLEU's tokeniser for $target, unless BLEU_TOKENIZER gives one.
bleu_tokenizer() {
    python -c 'import sys; from fairseq_levt.text.scoring.bleu import bleu_tokenizer
print(bleu_tokenizer(sys.argv[1], sys.argv[2] or None))' "${target:-}" "${BLEU_TOKENIZER:-}"
}

# best_length_penalty NAME MODEL FLAGS...: prints the one that does best on the validation set.
best_length_penalty() {
    local stem=$1 model=$2 penalty name
    shift 2
    for penalty in ${LENGTH_PENALTIES:-1 0.6 1.4 1.8 2.2}; do
        name=$stem-valid-$penalty
        decode "$name" "$out/data" --path "$model" --gen-subset valid --lenpen "$penalty" "$@"
        grep -a '^T-' "$out/$name.out" | cut -c3- | sort -n | cut -f2 >"$out/$name.references"
        score "$name" "$out/$name.references" | awk -v penalty="$penalty" '$1 == "BLEU" && $2 != "by" { print $2, penalty }'
    done | sort -srn -k1,1 | sed -n '1s/.* //p'
}

# score NAME REFERENCE FLAGS...: prints the report of `fairseq-levt evaluate` on $out/NAME.txt.
score() {
    local name=$1 reference=$2
    shift 2
    echo "$name"
    fairseq-levt evaluate --translations "$out/$name.txt" --reference "$reference" \
        --bleu-tokenizer "$(bleu_tokenizer)" "$@"
}

# transformer_size LAYERS WIDTH FFN_WIDTH HEADS: prints the flags for a teacher of that size.
transformer_size() {
    local side
    for side in encoder decoder; do
        echo "--$side-layers $1 --$side-embed-dim $2 --$side-ffn-embed-dim $3 --$side-attention-heads $4"
    done
}
