"""Exported models in fairseq's own commands, and the options of its hub interface."""

import shutil

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError, LevtModel
from fairseq_levt.plugin.generator import LevtGenerator
from fairseq_levt.translation.exported.folder import read_model, store_decoding
from fairseq_levt.translation.opening import locate
from fairseq_levt.translation.pipeline.resources import ALL_OPTIONS
from tests.commands import (
    EXPORTED,
    MODEL,
    PLUGIN,
    fairseq,
    generate,
    levt,
    lines_of,
    rows,
    texts,
)

SOURCE, TARGET = "two hundred forty seven", "zwei hundert sieben und vierzig"
NEWS = ['He asked: "Does it cost $1,250, or 5% more?"', "GOOD MORNING 😀", "See www.a.org/b now."]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """An exported model whose stored settings all show in its output."""
    folder = shutil.copytree(EXPORTED / "first_pass", tmp_path_factory.mktemp("tuned") / "model")
    store_decoding(folder, {"beam_size": 3, "max_length_b": 4})
    return folder


@pytest.fixture(scope="module")
def hub(tuned):
    return LevtModel.from_pretrained(tuned)


def translated(model, sources, **options):
    return [each.text for each in fairseq_levt.load(model, **options).translate(sources)]


def test_an_exported_model_has_its_stored_settings_in_every_command(tuned, hub, data, corpus):
    sources = lines_of(corpus / "test.en")
    expected = translated(tuned, sources)
    assert expected != translated(tuned, sources, max_length=200)
    assert texts(generate(data, path=tuned)) == hub.translate(sources) == expected
    command = f"{tuned} {PLUGIN} --path {tuned} --cpu"
    assert texts(fairseq("interactive", command, "\n".join(sources).encode())) == expected
    assert len(rows(fairseq("interactive", f"{command} --nbest 2", SOURCE.encode()), "H")) == 2
    with pytest.raises(LevtError, match="--nbest needs"):
        fairseq("interactive", f"{command} --nbest 2 --iter-decode-with-beam 1")


def test_the_shipped_model_works_by_its_name(tmp_path):
    # fairseq's commands protect only the kinds that the model was trained with.
    kinds = read_model(locate("en-fr"), "cpu").protection.kinds
    expected = translated("en-fr", NEWS, device="cpu", split_sentences=False, protect=kinds)
    output = fairseq("interactive", f"en-fr {PLUGIN} --path en-fr --cpu", "\n".join(NEWS).encode())
    assert texts(output) == LevtModel.from_pretrained("en-fr").translate(NEWS) == expected
    for language in ("en", "fr"):
        (tmp_path / f"test.{language}").write_text(NEWS[0], "utf-8")
    levt(f"prepare -s en -t fr --test {tmp_path}/test --vocab-from en-fr --out {tmp_path}/data")
    command = f"{tmp_path}/data {PLUGIN} --path en-fr --cpu --num-workers 0"
    assert texts(fairseq("generate", f"{command} --remove-bpe")) == expected[:1]
    assert "▁?" in texts(fairseq("generate", command))[0]  # Pieces are scored as they are.


def test_an_exported_model_takes_a_teacher_as_reranker(tuned, data, teacher):
    output = generate(data, "--iter-decode-with-external-reranker", f"{tuned}:{teacher}")
    assert rows(output, "H") != rows(generate(data, path=tuned), "H")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate {tuned} --path {tuned}", "has no test split; prepare your text"),
        ("generate {data} --path en-fr", "prepare the text with --vocab-from en-fr"),
        ("generate {data} --path {tuned} --model-overrides {{1:2}}", "--model-overrides"),
        ("generate {data} --path {tuned} --num-shards 22", "exceeds the 21 sentences"),
        ("generate {data} --path {tuned} --memory a --memory=b", "--memory takes one file"),
        ("interactive {tuned} --path {tuned} -s de", "translates en to de"),
    ],
)
def test_mistakes_with_an_exported_model(command, message, tuned, data):
    name, flags = command.format(tuned=tuned, data=data).split(" ", 1)
    with pytest.raises(LevtError, match=message):
        fairseq(name, f"{flags} {PLUGIN} --cpu")


def test_fairseqs_documented_command_needs_only_other_names(data, corpus):
    flags = "--iter-decode-max-iter 9 --iter-decode-eos-penalty 0 --beam 1 --remove-bpe"
    flags += " --print-step --batch-size 400 --gen-subset test --cpu --num-workers 0"
    output = fairseq("generate", f"{data} {PLUGIN} --path {MODEL} {flags}")
    assert texts(output) == texts(generate(data)) and len(rows(output, "I")) == 21


@pytest.mark.parametrize("name", [name for name, each in ALL_OPTIONS.items() if each.keyword])
def test_every_option_works_as_in_load(name, hub, tuned, monkeypatch, tmp_path):
    option, seen = ALL_OPTIONS[name], []
    values = {"protect": "tags", "protect_pattern": "x+", "edit_threshold": 0.9}
    usual = {bool: True, int: 2, float: 0.25, str: (*option.choices, "unknown")[0]}
    value = values.get(name) or usual.get(option.type, "missing.file")
    generate = LevtGenerator.generate
    monkeypatch.setattr(
        LevtGenerator, "generate", lambda *a, **k: (seen.append(a[0]), generate(*a, **k))[1]
    )
    try:
        expected = fairseq_levt.load(tuned, device="cpu", **{option.keyword: value})
    except LevtError as error:
        with pytest.raises(type(error), match=f"{option.flag}|missing.file"):
            hub.translate(SOURCE, **{option.keyword: value})
        return
    (tmp_path / "memory.tsv").write_text("x\ty")  # Some options need drafts or terms.
    hub.translate(
        SOURCE, **{option.keyword: value}, memory=tmp_path / "memory.tsv", glossary={"x": "y"}
    )
    assert getattr(seen[0].options, name, None) == getattr(expected.options, name, None)
    assert seen[0].preprocessor.named == expected.preprocessor.named


def test_options_of_from_pretrained_last_until_a_call_replaces_them(data):
    place = str(MODEL.parent), MODEL.name, str(data)
    hub = LevtModel.from_pretrained(*place, max_length=2, glossary={"twelve": "Dutzend"}, beam=2)
    assert len(hub.translate(SOURCE).split()) == 2
    first, second = hub.translate([SOURCE, "twelve"], max_len_b=50)
    assert first == TARGET and "Dutzend" in second
    assert len(hub.generate(hub.encode(SOURCE), nbest=2)) == 2
    with pytest.raises(LevtError, match="'max_lenght' is not a setting"):
        LevtModel.from_pretrained(*place, max_lenght=2)
    with pytest.raises(LevtError, match="'max_lenght' is not a generation setting"):
        hub.translate(SOURCE, max_lenght=2)


def test_the_hub_scores_translations_as_generate_does(data, corpus):
    hub = LevtModel.from_pretrained(str(MODEL.parent), MODEL.name, str(data))
    scored = hub.score(lines_of(corpus / "test.en"), lines_of(corpus / "test.de"))
    expected = [float(score) for score, _ in rows(generate(data, "--score-reference"), "H")]
    assert [each["score"] * 1.442695 for each in scored] == pytest.approx(expected, abs=1e-4)
    assert hub.score(SOURCE, TARGET)["score"] > hub.score(SOURCE, "zwölf")["score"]
    with pytest.raises(LevtError, match="scores pairs"):
        hub.score(SOURCE)


def test_the_hub_decodes_with_weights_that_were_changed(tuned):
    hub = LevtModel.from_pretrained(str(tuned), max_tokens=50)
    assert hub.cfg.dataset.max_tokens == 50
    before = hub.translate(SOURCE)
    with torch.no_grad():
        for weight in hub.models[0].network.encoder.parameters():
            weight.normal_()
    assert hub.translate(SOURCE) != before
