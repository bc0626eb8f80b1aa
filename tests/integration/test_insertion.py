import json

import pytest

import fairseq_levt
from fairseq_levt import LevtError
from tests.commands import (
    SIZE_FLAGS,
    generate,
    interactive,
    levt,
    lines_of,
    rows,
    texts,
    train,
)
from tests.training_effects import assert_changes_the_weights

FLAGS = f"--arch insertion_tiny --criterion insertion_loss {SIZE_FLAGS}"


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("insertion"), "--max-update 100", FLAGS)


@pytest.mark.parametrize(
    ("flags", "shared"),
    [
        ("--tree-temperature 0.5", ""),
        ("--insertion-draws 3", ""),
        ("--insertion-subsets grown", "--insertion-draws 3"),
        ("--equal-slots", ""),
        ("--insertion-order uniform", ""),
        ("--insertion-order left_to_right", "--finalization sequence"),
        ("--finalization sequence", ""),
        ("--slot-distribution conditional", ""),
        ("--softmaxes 3", ""),
        ("--vocabulary-bias", "--softmaxes 3"),
        ("--no-share-embeddings", ""),
        ("--bf16", "--softmaxes 2 --slot-distribution conditional --finalization sequence"),
    ],
)
def test_trains_and_decodes_with(flags, shared, data, tmp_path, logged):
    path = assert_changes_the_weights(data, tmp_path, flags, FLAGS, logged, shared)
    assert len(texts(generate(data, "--max-len-b 12", path))) == 21


def test_validation_bleu_is_that_of_generate(data, model, tmp_path, logged):
    path = train(data, tmp_path, f"--eval-bleu --finetune-from-model {model}", FLAGS)
    bleu = float(logged("valid")[-1]["valid_bleu"])
    assert f"BLEU = {bleu:.2f}" in generate(data, "--gen-subset valid --scoring sacrebleu", path)


def test_both_commands_and_python_agree(data, corpus, model):
    sources = lines_of(corpus / "test.en")
    expected = texts(generate(data, path=model))
    assert texts(interactive(data, "\n".join(sources), path=model)) == expected
    translator = fairseq_levt.load(model, data, device="cpu")
    assert [result.text for result in translator.translate(sources)] == expected
    assert translator.translate([""])[0].text == ""


def test_sequential_decoding_takes_a_step_for_each_token_past_fairseqs_default(data, model):
    flags = "--insertion-decoding sequential --print-step --min-len 14 --max-len-b 14"
    assert rows(generate(data, flags, model), "I") == [["14"]] * 21
    assert rows(generate(data, f"{flags} --iter-decode-max-iter 10", model), "I") == [["10"]] * 21


def test_the_penalty_lengthens(data, model):
    short, long = (
        " ".join(texts(generate(data, f"--max-len-b 20 --iter-decode-eos-penalty {p}", model)))
        for p in (0, 3)
    )
    assert len(short) < len(long)


def test_history_shows_each_step(data, model):
    output = interactive(data, "four hundred twelve", "--print-step --retain-iter-history", model)
    ((steps,),) = rows(output, "I")
    lengths = [len(state.split()) for (state,) in rows(output, "E")]
    assert lengths[: int(steps) + 1] == sorted(set(lengths))


@pytest.mark.parametrize("order", ["ordered", "unordered"])
def test_terms_stay_whole_and_a_draft_is_only_added_to(order, data, model):
    line = "four hundred twelve ||| neun elf\tZürich HB\tsieben\nfour hundred\tZürich HB\tsieben"
    drafted, bare = texts(interactive(data, line, f"--draft-lang mt --constraints {order}", model))
    for text in (drafted, bare):
        assert " Zürich HB " in f" {text} " and "sieben" in text.split()
    assert [word for word in drafted.split() if word in ("neun", "elf")][:1] == ["neun"]
    assert "elf" in drafted


def test_explain_shows_only_insertions(data, model):
    line = b"four hundred twelve thousand three hundred sixty seven"
    report = json.loads(levt(f"explain {model} --data {data} --json --cpu", line))
    actions = {span["action"] for step in report["steps"] for span in step["spans"]}
    assert actions - {"keep"} == {"insert"}
    assert report["steps"][-1]["text"] == report["text"]


def test_samples_scores_and_ensembles(data, model, teacher):
    flags = "--sampling --nbest 3 --beam 3 --max-len-b 12"
    assert len(set(texts(generate(data, flags, model))[:9])) > 3
    reranked = generate(data, f"{flags} --iter-decode-with-external-reranker", f"{model}:{teacher}")
    assert len(texts(reranked)) == 63
    assert all(
        float(score) < 0 for score, _ in rows(generate(data, "--score-reference", model), "H")
    )
    assert texts(generate(data, path=f"{model}:{model}")) == texts(generate(data, path=model))


@pytest.mark.parametrize(
    "flags",
    [
        "--iter-decode-with-beam 2",
        "--int8",
        "--print-alignment",
        "--iter-decode-force-max-iter",
        "--fertility-decoding argmax",
        "--insertion-decoding both",
    ],
)
def test_refuses_at_decoding(flags, data, model):
    with pytest.raises(LevtError, match=flags.split()[0]):
        generate(data, flags, model)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--criterion levt_loss", "use --criterion insertion_loss"),
        ("--draft-lang mt", "drop --draft-lang"),
        ("--insertion-order uniform --tree-temperature 2", "--tree-temperature needs"),
        ("--insertion-order left_to_right --insertion-subsets grown", "drop --insertion-subsets"),
        ("--finalization never", "choose one of slot, sequence"),
    ],
)
def test_refuses_at_training(flags, message, data, tmp_path):
    with pytest.raises(LevtError, match=message):
        train(data, tmp_path, flags, FLAGS)
