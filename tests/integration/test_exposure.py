"""The RNN presets, and the criteria against exposure bias."""

import pytest
import torch

from fairseq_levt import LevtError
from fairseq_levt.models.losses.autoregressive import shifted
from fairseq_levt.models.rnn.layers import reversed_words
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.models.autoregressive import FairseqAutoregressive
from tests.commands import (
    MODEL,
    TEACHER_FLAGS,
    generate,
    interactive,
    levt,
    rows,
    texts,
    train,
)
from tests.training_effects import assert_changes_the_weights

RNN_FLAGS = (
    "--arch rnn_seq2seq_tiny --criterion label_smoothed_cross_entropy --dropout 0 "
    "--encoder-embed-dim 24 --decoder-embed-dim 24"
)
MODELS = {"transformer": TEACHER_FLAGS, "lstm": RNN_FLAGS}
SOON = "--decay-updates 1 --least-reference 0.3"
GRADIENT = f"sequence_policy_gradient {SOON} --reward-samples 2"
CRITERIA = [
    f"scheduled_sampling {SOON} --decay linear",
    f"oracle_words {SOON} --decay exponential",
    f"oracle_words {SOON} --oracle-level sentence",
    "reward_augmented",
    GRADIENT,
    f"{GRADIENT} --action-value critic --reward distance",
    f"{GRADIENT} --action-value discriminator",
    "beam_search_optimization --training-beam 2",
]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def rnn(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("rnn"), "--max-update 40", RNN_FLAGS)


def test_the_rnn_has_no_attention_and_searches(data, rnn):
    assert load_model(rnn, data, CPU)[1].decoder.attention is None
    for beam in (1, 3):
        assert len(texts(generate(data, f"--beam {beam} --max-len-b 12", rnn))) == 21
    # The refused line would be out of order for an LSTM.
    typed = interactive(
        data, f"one two\n{'one ' * 1100}\none", "--max-len-b 5 --buffer-size 3 --batch-size 3", rnn
    )
    assert len(texts(typed)) == 3


def test_only_the_words_are_reversed():
    tokens = torch.tensor([[4, 5, 6, 2], [1, 7, 8, 2], [9, 4, 2, 1], [1, 1, 1, 2]])
    expected = [[6, 5, 4, 2], [1, 8, 7, 2], [4, 9, 2, 1], [1, 1, 1, 2]]
    assert reversed_words(tokens).tolist() == expected


def test_an_rnn_reads_in_the_direction_that_it_learned(data, rnn, tmp_path):
    """Release 0.1 stored fairseq's own LSTM under this architecture's name."""
    state = torch.load(rnn, weights_only=False)
    del state["model"]["encoder.reverses"]
    torch.save(state, earlier := tmp_path / "earlier.pt")
    state["cfg"]["model"].arch = state["cfg"]["model"]._name = "lstm"
    torch.save(state, stock := tmp_path / "stock.pt")
    now, then, forwards = (
        rows(generate(data, "--score-reference", path), "P") for path in (rnn, earlier, stock)
    )
    assert now != then == forwards


def test_the_rnn_teaches_and_reranks(data, rnn, tmp_path):
    # So short a training has not taught it to stop.
    assert "403 reached --max-len-b" in levt(
        f"distill {data} --teacher {rnn} --beam 1 --max-len-b 5 --cpu --out {tmp_path / 'out'}"
    )
    flags = "--iter-decode-with-external-reranker --score-reference"
    ours = rows(generate(data, flags, f"{MODEL}:{rnn}"), "H")
    stock = rows(generate(data, "--score-reference", rnn), "H")
    assert [float(s) for s, _ in ours] == pytest.approx([float(s) for s, _ in stock], abs=1e-4)


@pytest.mark.parametrize(("model", "task"), [("transformer", "levt"), ("lstm", "translation")])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_fine_tunes_and_decodes(criterion, model, task, data, teacher, rnn, tmp_path, logged):
    base = teacher if model == "transformer" else rnn
    # Unlike Adam, plain SGD does not magnify differences in rounding.
    shared = f"--task {task} --finetune-from-model {base} --max-tokens 100 --optimizer sgd --lr 3"
    flags, model = f"--criterion {criterion}", f"{MODELS[model]} --label-smoothing 0.1"
    path = assert_changes_the_weights(data, tmp_path, flags, model, logged, shared)
    assert len(texts(generate(data, "--beam 1 --max-len-b 5", path))) == 21


@pytest.mark.parametrize("model", MODELS)
def test_with_no_sampling_each_mixed_criterion_is_cross_entropy(model, data, tmp_path):
    def weights(number, criterion):
        flags = f"--criterion {criterion} --label-smoothing 0.1 --optimizer sgd --lr 0.5"
        return torch.load(train(data, tmp_path / str(number), flags, MODELS[model]))["model"]

    expected = weights("stock", "label_smoothed_cross_entropy")
    for number, criterion in enumerate(
        [
            "scheduled_sampling --least-reference 1",
            "oracle_words --least-reference 1 --oracle-level sentence",
            "sequence_policy_gradient --least-reference 1",
            "reward_augmented --raml-temperature 0.001",
        ]
    ):
        torch.testing.assert_close(weights(number, criterion), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("task", ["levt", "translation"])
def test_the_schedule_and_the_critic_survive_a_resume(task, data, tmp_path, logged):
    flags = (
        "--criterion sequence_policy_gradient --action-value critic --reward distance "
        f"--decay linear --decay-updates 4 --max-tokens 60 --disable-validation --task {task}"
    )
    whole = torch.load(train(data, tmp_path / "whole", f"{flags} --max-update 4", TEACHER_FLAGS))
    for updates in (2, 4):
        path = train(data, tmp_path / "parts", f"{flags} --max-update {updates}", TEACHER_FLAGS)
    shares = [float(step["reference_share"]) for step in logged("train_inner")]
    assert shares == [1, 0.75, 0.5, 0.25] * 2
    assert whole["criterion"]["judge.head.weight"].any()
    torch.testing.assert_close(torch.load(path)["criterion"], whole["criterion"])


@pytest.mark.parametrize("model", MODELS)
def test_a_writer_takes_sources_in_any_order(model, data, teacher, rnn):
    task, loaded = load_model(teacher if model == "transformer" else rnn, data, CPU)
    sources = torch.tensor([[1, 1, 300, 2], [301, 302, 303, 2], [304, 305, 2, 1]])
    model, lengths = FairseqAutoregressive(loaded, sources, task.tgt_dict), torch.tensor([5, 2, 3])
    outputs = model.candidates(lengths, 2)
    assert outputs.ne(1).sum(1).tolist() == [5, 5, 2, 2, 3, 3]
    inputs, decoder = shifted(outputs[::2]), model.incremental_decoder()
    together = model.scores(inputs)
    stepped = torch.stack([decoder.next(inputs[:, : step + 1]) for step in range(5)], 1)
    torch.testing.assert_close(stepped[inputs != 1], together[inputs != 1], atol=1e-4, rtol=0)
    for row in range(3):
        alone = model.select(torch.tensor([row])).scores(inputs[row : row + 1, :1])
        torch.testing.assert_close(alone[0, 0], together[row, 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("scheduled_sampling --decay fast", "choose one of linear"),
        ("oracle_words --oracle-beam 2", "--oracle-beam does not apply"),
        ("sequence_policy_gradient --reward-samples 1", "--reward-samples is 1"),
    ],
)
def test_refuses(flags, message, data, tmp_path):
    with pytest.raises(LevtError, match=message):
        train(data, tmp_path, f"--criterion {flags}", TEACHER_FLAGS)
