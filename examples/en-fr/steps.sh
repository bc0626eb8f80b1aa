# The steps that run.sh and families.sh share. Each skips what is already done.
# The caller sets $here, $out and $text.
target=fr
source "$here/../steps.sh"

# Most pairs are seen only a few times, so dropout would only slow the learning.
training=(--dropout 0 --required-batch-size-multiple 1 --disable-validation --no-epoch-checkpoints
    --save-interval-updates 200 --keep-interval-updates 1 --log-format simple --log-interval 25
    --seed "${SEED:-1}" --distributed-world-size 1)
small_shape=($(transformer_size 2 256 1024 4) --encoder-layers 5)
varied=${VARIED:-$out/varied}

# make_shards FLAGS...: cleans the real text, and leaves it as $out/shards/train1, train2 and so on.
make_shards() {
    [ ! -d "$out/shards" ] || return 0
    [ -n "${VARIED:-}" ] || python "$here/gather.py" "$varied"
    python "$here/shards.py" "$text/train" "$varied" "$out/shards.partial" "$@"
    mv "$out/shards.partial" "$out/shards"
}

# distil TEACHER FLAGS...: leaves the training text as $out/distilled/train. The flags are for sources.py.
distil() {
    local teacher=$1 folder=$out/distilled flags=(--max-tokens 65536)
    [ ! -e "$folder/done" ] || return 0
    mkdir -p "$folder"
    python "$here/sources.py" "$folder/sources" --varied "$varied" --exclude "$text"/{valid,test}.en "${@:2}"
    if ! python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
        # On a CPU, CTranslate2 is several times as fast as transformers.
        [ -e "$out/teacher/model.bin" ] ||
            ct2-transformers-converter --model "$teacher" --quantization int8 --output_dir "$out/teacher" --force
        flags=(--teacher-tokenizer "$teacher" --max-tokens 2048) teacher=$out/teacher
    fi
    [ -e "$folder/sources.fr" ] || fairseq-levt distill "$folder/sources.en" --teacher "$teacher" "${flags[@]}" \
        --prompt 'translate English to French:' --beam 1 --out "$folder/sources.fr"
    python "$here/pairs.py" "$folder/sources" "$folder/train"
    touch "$folder/done"
}

# train_until NAME DATA UPDATES FLAGS...: starts or resumes the run NAME.
train_until() {
    local name=$1 data=$2 updates=$3
    shift 3
    # fairseq would add one more update to a finished run.
    [ ! -e "$out/$name/reached$updates" ] || return 0
    echo "Training $name to update $updates; the log is $out/$name.log" >&2
    fairseq-train "$data" "${plugin[@]}" --max-update "$updates" --save-dir "$out/$name" \
        "${training[@]}" "$@" | python "$here/../progress.py" "$name" "$updates" >>"$out/$name.log"
    touch "$out/$name/reached$updates"
}
