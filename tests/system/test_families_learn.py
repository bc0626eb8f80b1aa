"""The families learn the demo's corpus, through fairseq's commands."""

import pytest

from fairseq_levt.cli.numbers import write_corpus
from tests.commands import generate, interactive, levt, lines_of, texts, train

FLAGS = (
    "--lr-scheduler polynomial_decay "
    "--lr 0.004 --warmup-updates 50 --clip-norm 1 --dropout 0 "
    "--max-tokens 768 --label-smoothing 0 --disable-validation --log-interval 100"
)
NARROW = " ".join(
    f"--{side}-embed-dim 64 --{side}-ffn-embed-dim 128" for side in ("encoder", "decoder")
)
RNN = "--arch rnn_seq2seq_tiny --share-all-embeddings --criterion label_smoothed_cross_entropy"

INSERTION = "--arch insertion_tiny --criterion insertion_loss"
# With Adam and the paper's loss, it needs twice as many updates.
INSERTION_TRAINING = (
    "--optimizer soap --lr 0.008 --insertion-draws 2 --insertion-subsets grown --equal-slots"
)
LEVENSHTEIN = "--arch levt_tiny --criterion levt_loss"
FERTILITY = "--arch fertility_nat_tiny --criterion fertility_loss"
SLOW, LONG = pytest.mark.slow, pytest.mark.long


@pytest.mark.parametrize(
    ("model", "preparing", "updates", "decoding"),
    [
        pytest.param(LEVENSHTEIN, "", 600, "", marks=LONG),  # CI's demo trains this one.
        pytest.param(f"{LEVENSHTEIN} --first-pass ctc", "", 250, "", marks=SLOW),
        pytest.param(INSERTION, "", 500, "--iter-decode-eos-penalty 1.5", marks=SLOW),
        pytest.param(FERTILITY, "--align", 300, "", marks=SLOW),
        pytest.param(RNN, "", 400, "--beam 1", marks=SLOW),
    ],
    ids=["levenshtein", "first pass", "insertion", "fertility", "rnn"],
)
def test_unseen_numbers_are_translated(model, preparing, updates, decoding, tmp_path):
    if preparing:
        pytest.importorskip("eflomal")
    corpus, data = tmp_path / "corpus", tmp_path / "data"
    write_corpus(corpus, {"train": 4000, "valid": 8, "test": 200})
    splits = " ".join(f"--{split} {corpus / split}" for split in ("train", "valid", "test"))
    levt(f"prepare -s en -t de {splits} {preparing} --out {data}")
    flags = f"{FLAGS} {NARROW * (model != RNN)} --max-update {updates} --total-num-update {updates}"
    optimizer = INSERTION_TRAINING if model == INSERTION else "--adam-betas (0.9,0.98)"
    path = train(data, tmp_path / "model", f"{flags} {optimizer}", model)

    outputs = texts(generate(data, decoding, path))
    pairs = zip(outputs, lines_of(corpus / "test.de"), strict=True)
    exact = sum(output == reference for output, reference in pairs) / len(outputs)
    assert exact > 0.9
    typed = "\n".join(lines_of(corpus / "test.en")[:20])
    assert texts(interactive(data, typed, decoding, path)) == outputs[:20]
