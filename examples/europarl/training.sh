# The models' shapes and the training steps that run.sh and families.sh share.
source "$here/../steps.sh"

# Most pairs are seen once, so dropout would only slow the learning.
training=(--dropout 0 --required-batch-size-multiple 1 --disable-validation --no-epoch-checkpoints
    --save-interval-updates 200 --keep-interval-updates 1 --log-format simple --log-interval 25
    --seed "${SEED:-1}" --lr 0.003 --distributed-world-size 1)
shape=($(transformer_size 2 256 1024 4) --encoder-layers 5)
levt=(--arch levt_small "${shape[@]}" --first-pass ctc --first-pass-layers 0 --learn-terms --glancing-updates 6000)
transformer=(--arch transformer "${shape[@]}" --share-all-embeddings --encoder-normalize-before
    --decoder-normalize-before --products int8)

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

# cool_down NAME RUN DATA UPDATES FLAGS...: trains a copy of RUN, while its rate falls to zero.
cool_down() {
    local name=$1 run=$2 data=$3 updates=$4
    shift 4
    train_until "$name" "$data" "$updates" --cooldown-updates "$updates" \
        --finetune-from-model "$out/$run/checkpoint_last.pt" "$@"
}
