import json
import re

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.multipass import MultipassBackend
from fairseq_levt.decoding.options.multipass import MultipassOptions
from fairseq_levt.decoding.start import Request
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.criteria.multipass import MultipassLoss, MultipassLossFlags, own_states
from tests.commands import (
    SIZE_FLAGS,
    TEACHER_FLAGS,
    generate,
    interactive,
    levt,
    lines_of,
    rows,
    texts,
    train,
)
from tests.networks import decode
from tests.training_effects import assert_changes_the_weights

FLAGS = f"--arch multipass_tiny --criterion multipass_loss {SIZE_FLAGS}"
HALTING = "--halting --criterion halting_loss --max-update 8 --lr 0.05 --disable-validation"
POST_NORM = "--encoder-normalize-after --decoder-normalize-after"
SHORT = "--max-len-b 16"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return train(
        data, tmp_path_factory.mktemp("multipass"), "--max-update 50 --disable-validation", FLAGS
    )


def batch(task, size=12):
    task.load_dataset("valid")
    return task.dataset("valid").collater([task.dataset("valid")[row] for row in range(size)])


@pytest.mark.parametrize(
    "flags",
    ["--passes 1", "--draft-lang mt", "--draft-temperature 1", "--no-share-embeddings", "--bf16"],
)
def test_trains_and_decodes_with(flags, data, tmp_path, logged):
    path = assert_changes_the_weights(data, tmp_path, flags, FLAGS, logged)
    assert len(texts(generate(data, "--max-len-b 5 --beam 2", path))) == 21


def test_validation_bleu_follows_its_arguments(data, model, tmp_path, logged):
    search = """--eval-bleu --eval-bleu-args '{"beam": 2, "max_len_b": 5}'"""
    path = train(data, tmp_path, f"{search} --finetune-from-model {model}", FLAGS)
    bleu = float(logged("valid")[-1]["valid_bleu"])
    flags = "--gen-subset valid --scoring sacrebleu --beam 2 --max-len-b 5"
    assert f"BLEU = {bleu:.2f}" in generate(data, flags, path)


@pytest.fixture(scope="module")
def transformer(data, tmp_path_factory):
    flags = "--max-update 30 --disable-validation"
    return train(data, tmp_path_factory.mktemp("transformer"), flags, TEACHER_FLAGS)


def test_every_pass_starts_as_the_transformer_that_it_is_given(data, transformer, tmp_path):
    start = f"--finetune-from-model {transformer} {POST_NORM} --passes 2 --lr 1e-9"
    ours = rows(generate(data, f"{SHORT} --beam 2", train(data, tmp_path, start, FLAGS)), "H")
    theirs = rows(generate(data, f"{SHORT} --beam 2", transformer), "H")
    assert [text for _, text in ours] == [text for _, text in theirs]
    assert [float(s) for s, _ in ours] == pytest.approx([float(s) for s, _ in theirs], abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--encoder-normalize-after is set there and not set here"),
        (f"{POST_NORM} --decoder-attention-heads 4", "heads is 2 there and 4 here"),
    ],
)
def test_a_start_of_another_shape_is_refused(flags, message, data, transformer, tmp_path):
    with pytest.raises(LevtError, match=message):
        train(data, tmp_path, f"--finetune-from-model {transformer} {flags}", FLAGS)


def test_the_reference_does_not_leak(data, model):
    """Change each reference from its fourth token on: no state up to there may change."""
    task, loaded = load_model(model, data, CPU)
    sample, seen = batch(task), []
    states = loaded.states
    loaded.states = lambda *given: seen.append((given[1], states(*given))) or seen[-1][1]
    outcomes = []
    for shift in (0, 1):
        targets = sample["target"].clone()
        targets[:, 3:] += shift * (targets[:, 3:] > 3)
        torch.manual_seed(0)
        MultipassLoss(MultipassLossFlags(sentence_avg=False), task)(
            loaded, sample | {"target": targets}
        )
        outcomes.append(seen[-1])
    (previous, trained), (other_previous, other_trained) = outcomes
    assert previous.present.sum(1).gt(4).any(), "some sentence trains a later pass"
    assert previous.states.equal(other_previous.states)
    assert trained[:, :4].equal(other_trained[:, :4])
    assert not trained[:, 4].equal(other_trained[:, 4])


@pytest.mark.parametrize(("temperature", "repeats"), [(0, True), (1, False)])
def test_drafts_are_sampled_at_a_temperature(temperature, repeats, data, model):
    task, loaded = load_model(model, data, CPU)
    sources = batch(task)["net_input"]["src_tokens"]
    given = (loaded, sources, [[]] * 12, [1] * 12, temperature)
    assert own_states(*given).states.equal(own_states(*given).states) == repeats


def test_one_pass_has_no_drafts_to_sample(data, tmp_path):
    with pytest.raises(LevtError, match="--draft-temperature needs --passes 2"):
        train(data, tmp_path, "--passes 1 --draft-temperature 0.5", FLAGS)


def test_a_pass_hands_on_the_states_of_its_own_search(data, model):
    task, loaded = load_model(model, data, CPU)
    backend = MultipassBackend(loaded, MultipassOptions(beam_size=2, max_length_b=40))
    sources, scores = batch(task)["net_input"]["src_tokens"], []
    with torch.no_grad():
        for each in backend.passes(sources, [[]] * len(sources)):
            words = loaded.decoder.output_layer(each.pass_states.states).log_softmax(2)
            for row, (best, *_) in enumerate(each.ranked):
                again = words[row, range(len(best.tokens)), best.tokens]
                assert again.tolist() == pytest.approx(best.token_scores[:-1], abs=1e-4)
            scores.append(each.pass_states.confidence)
    assert len(scores) == 3 and not scores[0].allclose(scores[1])


@pytest.mark.parametrize("beam", [1, 3])
def test_both_commands_and_python_agree(beam, data, corpus, model):
    sources, flags = lines_of(corpus / "test.en")[:4], f"{SHORT} --beam {beam}"
    expected = texts(generate(data, flags, model))[:4]
    assert texts(interactive(data, "\n".join([*sources, " "]), flags, model)) == [*expected, ""]
    translator = fairseq_levt.load(model, data, device="cpu", beam=beam, max_length=16)
    assert [result.text for result in translator.translate(sources)] == expected


def test_steps_and_history_show_the_passes(data, model):
    flags = (
        f"{SHORT} --beam 2 --nbest 2 --print-step --retain-iter-history --iter-decode-max-iter 2"
    )
    output = interactive(data, "four hundred twelve", flags, model)
    assert rows(output, "I") == [["2"]]
    assert len(rows(output, "E")) == 3 and rows(output, "E")[-1] == rows(output, "H")[0][1:]
    assert len(set(texts(output))) == 2


def test_a_draft_is_the_first_pass(data, model):
    lines = "four hundred ||| elf elf neun\nfour hundred ||| eins"
    flags = f"{SHORT} --draft-lang mt --iter-decode-max-iter"
    assert texts(interactive(data, lines, f"{flags} 1", model)) == ["elf elf neun", "eins"]
    one, other = rows(interactive(data, lines, f"{flags} 2", model), "H")
    assert one[0] != other[0]
    report = json.loads(
        levt(f"explain {model} --data {data} --json --cpu {SHORT}", lines.split("\n")[0].encode())
    )
    assert report["steps"][-1]["text"] == report["text"]
    assert "delete" in {span["action"] for span in report["steps"][0]["spans"]}


def test_it_teaches(data, model, tmp_path):
    levt(f"distill {data} --teacher {model} --beam 1 {SHORT} --cpu --out {tmp_path / 'out'}")
    flags = f"--gen-subset train --beam 1 {SHORT} --max-tokens 4000"
    output = generate(tmp_path / "out", flags, model)
    # An output that reaches the length limit is not distilled, and its reference is kept.
    found = zip(rows(output, "T"), texts(output), rows(output, "P"), strict=True)
    whole = [(target, text) for (target,), text, (scores,) in found if len(scores.split()) <= 16]
    assert len(whole) > 300
    assert [target for target, _ in whole] == [text for _, text in whole]


def test_the_cost_of_a_pass_decides_where_the_policy_halts(data, model, tmp_path):
    path = train(data, tmp_path, f"{HALTING} --pass-cost 50 --finetune-from-model {model}", FLAGS)
    before, after = (torch.load(each)["model"] for each in (model, path))
    # The official fairseq fills some idle weights whenever it loads.
    trained = [name for name in before if not re.search(r"(proj|fc\d)_(weight|bias)$", name)]
    assert all(before[name].equal(after[name]) for name in trained)
    shown = f"{SHORT} --print-step"
    assert rows(generate(data, shown, path), "I") == [["1"]] * 21
    forced = f"{shown} --iter-decode-force-max-iter"
    assert rows(generate(data, forced, path), "I") != [["1"]] * 21
    assert texts(generate(data, forced, path)) == texts(generate(data, forced, model))


def test_each_sentence_halts_by_itself(data, model):
    task, loaded = load_model(model, data, CPU)

    def by_length(pass_states, hidden):
        seen = 1 + (torch.zeros(len(pass_states.present)) if hidden is None else hidden)
        return seen - pass_states.present.sum(1) % 3 - 0.5, seen

    loaded.halting = by_length
    backend = MultipassBackend(loaded, MultipassOptions(max_length_b=16))
    decoder = Decoder(backend, task.tgt_dict.subword_info)
    sources = batch(task)["net_input"]["src_tokens"]
    together = [best for (best,) in decode(decoder, sources, [Request()] * len(sources))]
    alone = [decode(decoder, source[None], [Request()])[0][0] for source in sources]
    assert [(h.tokens, h.steps) for h in together] == [(h.tokens, h.steps) for h in alone]
    assert len({h.steps for h in together}) > 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--halting", "use --criterion halting_loss"),
        ("--criterion halting_loss", "or add --halting"),
        (HALTING, "add --finetune-from-model"),
        ("--criterion scheduled_sampling", "use --criterion multipass_loss"),
    ],
)
def test_refuses_at_training(flags, message, data, tmp_path):
    with pytest.raises(LevtError, match=message):
        train(data, tmp_path, flags, FLAGS)


@pytest.mark.parametrize(
    "flags", ["--iter-decode-with-beam 2", "--int8", "--constraints", "--iter-decode-max-iter 0"]
)
def test_refuses_at_decoding(flags, data, model):
    with pytest.raises(LevtError, match=flags.split()[0]):
        generate(data, flags, model)
