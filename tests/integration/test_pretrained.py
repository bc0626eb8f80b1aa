"""A pretrained editor through every command. It learns to put back `und`, and to drop `Quark`."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.translation.pipeline.rendering import render
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.stages import prepare
from fairseq_levt.translation.tuning import Validation
from tests.commands import (
    PLUGIN,
    STORED_PRETRAINED,
    fairseq,
    generate,
    levt,
    lines_of,
    rows,
    texts,
    train,
)
from tests.hub_models import write_masked_lm

MODEL = "--arch levt_pretrained --criterion levt_loss --dropout 0"
SOURCE, RIGHT = "three hundred forty seven", "drei hundert sieben und vierzig"
LACKING, WRONG = RIGHT.replace(" und", ""), RIGHT.replace("und v", "oder v")


@pytest.fixture(scope="module")
def folder(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    spoilers = [(" und ", " "), (" und ", " oder "), (" hundert", " Quark hundert"), ("", "")]
    lines = []
    for split in ("train", "valid"):
        for side in ("en", "de"):
            lines += lines_of(shutil.copy(corpus / f"{split}.{side}", folder / f"{split}.{side}"))
        targets = enumerate(lines_of(corpus / f"{split}.de"))
        drafts = [line.replace(*spoilers[number % 4]) for number, line in targets]
        (folder / f"{split}.mt").write_text("".join(f"{line}\n" for line in drafts), "utf-8")
        lines += drafts
    name = write_masked_lm(folder / "hub", "roberta", lines, noise=0.1)
    splits = f"--train {folder / 'train'} --valid {folder / 'valid'}"
    levt(f"prepare -s en -t de --draft mt {splits} --pretrained {name} --out {folder / 'data'}")
    shutil.rmtree(name)
    return folder


@pytest.fixture(scope="module")
def checkpoint(folder):
    flags = "--draft-lang mt --max-update 300 --lr 0.003 --disable-validation --save-interval 999"
    return train(folder / "data", folder / "run", flags, MODEL)


@pytest.fixture(scope="module")
def exported(folder, checkpoint):
    levt(f"export {checkpoint} --data {folder / 'data'} --out {folder / 'model'}")
    return folder / "model"


def edit(exported, draft, terms=None, **settings):
    model = fairseq_levt.load(exported, **settings)
    return model.translate([SOURCE], [draft], terms and [terms])[0].text


def test_it_inserts_replaces_and_deletes_on_every_route(folder, checkpoint, exported, tmp_path):
    expected, data = lines_of(folder / "valid.de"), folder / "data"
    assert lines_of(folder / "valid.mt") != expected
    for flags in ("", "--plain-decoder", "--int8", "--bf16"):
        output = generate(data, f"--gen-subset valid --draft-lang mt {flags}", checkpoint)
        assert texts(output) == expected
    levt(f"export {checkpoint} --data {data} --int8 --out {tmp_path / 'int8'}")
    for model in (exported, tmp_path / "int8", f"{checkpoint} --data {data}"):
        files = f"--input {folder / 'valid.en'} --drafts {folder / 'valid.mt'}"
        assert levt(f"translate {model} {files}").splitlines() == expected
    flags = f"{data} {PLUGIN} --path {checkpoint} --draft-lang mt --cpu --print-alignment"
    output = fairseq("interactive", flags, f"{SOURCE} ||| {WRONG}\n".encode())
    assert texts(output) == [RIGHT]
    assert len(rows(output, "A")[0][0].split()) == len(rows(output, "H")[0][1].split())


def test_a_checkpoint_needs_only_the_dictionaries_and_the_tokeniser(folder, checkpoint, tmp_path):
    for name in ("dict.en.txt", "dict.de.txt", "tokenizer.json"):
        shutil.copy(folder / "data" / name, tmp_path)
    assert edit(checkpoint, LACKING, data_dir=tmp_path) == RIGHT


def test_untouched_text_comes_back_byte_for_byte(exported):
    draft = " drei\u00a0 hundert\tsieben oder vierzig  🙂 e\u0301 <mask>\n"
    assert edit(exported, draft, edit_threshold=1) == draft
    spaced = "  drei   hundert sieben oder vierzig "
    assert edit(exported, spaced) == spaced.replace("oder", "und")


def test_an_editor_of_its_source_keeps_the_space_between_sentences(folder, tmp_path):
    flags = "--draft-lang en --sentence-alone --pretrained-layers 1"
    path = train(folder / "data", tmp_path, flags, MODEL)
    model = fairseq_levt.load(path, folder / "data", edit_threshold=1, split_sentences=True)
    paragraph = "  It is one.  It is two!\n\nIt is one. "
    assert model.translate([paragraph])[0].text == paragraph
    assert [word.text for word in model.estimate([paragraph])[0].words] == paragraph.split()


@pytest.fixture(scope="module")
def proofreader(folder):
    """The same lesson, for a model that reads only the text to correct."""
    splits = f"--train {folder / 'train'} --valid {folder / 'valid'}"
    vocabulary, data = shutil.copytree(folder / "data", folder / "vocabulary"), folder / "own-data"
    (vocabulary / "dict.en.txt").rename(vocabulary / "dict.mt.txt")
    levt(f"prepare -s mt -t de --draft mt {splits} --vocab-from {vocabulary} --out {data}")
    flags = "--draft-lang mt --sentence-alone --max-update 200 --lr 0.003 --disable-validation"
    path = train(data, folder / "own-run", f"{flags} --save-interval 999", MODEL)
    terms = "--license other --data-terms 'For research only.'"
    levt(f"export {path} --data {data} {terms} --out {folder / 'proofreader'}")
    return folder / "proofreader"


def test_a_trained_model_proofreads(proofreader, tmp_path):
    model = fairseq_levt.load(proofreader)
    (found,), nothing = model.check([f"{RIGHT}\n\n{WRONG}", RIGHT])
    assert (found.original, found.replacement, nothing) == ("oder", "und", [])
    assert found.start == len(RIGHT) + 2 + WRONG.index("oder") and 0.5 < found.probability <= 1
    assert model.check([WRONG], ignore=["Oder"]) == [[]]
    (tmp_path / "a.md").write_text(f"# {WRONG}\n")
    with pytest.raises(LevtError):  # The status is 1.
        levt(f"check {proofreader} {tmp_path / 'a.md'} --fix")
    assert (tmp_path / "a.md").read_text() == f"# {RIGHT}\n"
    assert levt(f"check {proofreader} {tmp_path / 'a.md'}") == ""
    card = (proofreader / "README.md").read_text()
    assert 'language: ["de"]\nlicense: "other"\n---' in card
    assert card.endswith("## Terms\n\nFor research only.\n")


def test_typographic_quotes_and_spaces_are_read_as_plain_ones(proofreader):
    model = fairseq_levt.load(proofreader)
    typed, plain = "\u201cdrei\u201d \u2018vier\u2019s\u2019", "\"drei\" 'vier's'"
    assert model.preprocessor.target.tokens(typed) == model.preprocessor.target.tokens(plain)
    (result,) = model.translate([WRONG.replace(" oder ", " oder\u00a0")])
    assert result.text == RIGHT.replace(" und ", " und\u00a0")
    draft = model.preprocessor.target(typed)
    tokens = [*draft.tokens, *model.preprocessor.target.tokens('"eins\'s"')]
    origins = [*range(1, len(draft.tokens) + 1), *[0] * (len(tokens) - len(draft.tokens))]
    written = render(
        Hypothesis(tokens, [], 1, 1, origins=origins), model.preprocessor.target, draft, [], []
    )
    assert written == f"{typed} \u201ceins\u2019s\u201d"


def test_tune_keeps_false_alarms_within_the_limit(folder, proofreader, tmp_path):
    def tuned(clean, flags=""):
        (tmp_path / "clean").write_text(clean)
        flags = f"--valid {folder / 'valid'} --metric f0.5 --clean {tmp_path / 'clean'} {flags}"
        return levt(f"tune {proofreader} {flags}")

    assert tuned(f"{RIGHT}\n").endswith("--sentence-threshold 0.0\n")
    assert tuned(f"{RIGHT}\n{WRONG}\n", "--max-false-alarms 0.5").endswith(" 0.0\n")
    table = tuned(f"{RIGHT}\n{WRONG}\n")
    assert "0.000     50.0%" in table
    cautious = fairseq_levt.load(proofreader, sentence_threshold=float(table.split()[-1]))
    assert cautious.options.word_by_word and cautious.check([WRONG]) == [[]]
    with pytest.raises(LevtError, match="is empty"):
        tuned("\n")


def test_tune_decodes_again_only_what_a_threshold_changes(folder, proofreader, monkeypatch):
    translator, lines = fairseq_levt.load(proofreader), lines_of(folder / "train.mt")[:60]
    segments = prepare(map(Segment, lines), translator.preprocessor)
    validation = Validation(translator.model, segments, lines, metric="f0.5", tokenizer="none")
    decode, rows = validation._decode, []
    monkeypatch.setattr(validation, "_decode", lambda own, s: rows.extend(own) or decode(own, s))
    thresholds = translator.options.thresholds
    for value in thresholds:
        expected = fairseq_levt.load(proofreader, edit_threshold=value).translate(lines)
        assert validation.run({"edit_threshold": value}).outputs == [each.text for each in expected]
        expected = fairseq_levt.load(proofreader, sentence_threshold=value).translate(lines)
        assert validation.run({"sentence_threshold": value}).outputs == [e.text for e in expected]
    assert len(lines) < len(rows) < len(thresholds) * len(lines) / 3


def test_terms_and_limits_hold(exported):
    assert "oder" in edit(exported, WRONG, ["oder"]).split()
    assert edit(exported, WRONG, ["oder"], soft_terms=True) == RIGHT
    assert "Quark" in edit(exported, RIGHT, ["Quark"]).split()
    assert "Quark" in edit(exported, RIGHT, glossary={"seven": "Quark"}).split()
    assert edit(exported, LACKING, max_length=4) == LACKING
    assert edit(exported, LACKING, max_iterations=0) == LACKING


def test_explain_shows_the_edit_and_tags_words_and_gaps(exported):
    lines = f"{SOURCE} ||| {WRONG}\n{SOURCE} ||| {LACKING}\n".encode()
    wrong, lacking = map(json.loads, levt(f"explain {exported} --json", lines).splitlines())
    spans = [(span["action"], span["text"]) for span in wrong["steps"][0]["spans"]]
    assert spans[1:3] == [("delete", " oder"), ("insert", " und")]

    def bad(report, part):
        return [at for at, tag in enumerate(report["quality"][part]) if tag["tag"] == "BAD"]

    assert [word["text"] for word in wrong["quality"]["words"]] == WRONG.split()
    assert (bad(wrong, "words"), bad(wrong, "gaps")) == ([3], [])
    assert (bad(lacking, "words"), bad(lacking, "gaps")) == ([], [3])
    (estimate,) = fairseq_levt.load(exported).estimate([SOURCE], [LACKING])
    assert [vars(gap) for gap in estimate.gaps] == lacking["quality"]["gaps"]
    strict = json.loads(levt(f"explain {exported} --json --bad-threshold 0", lines).split("\n")[0])
    assert len(bad(strict, "words")) == 5


def test_tune_finds_a_threshold_by_f_half(folder, exported):
    table = levt(f"tune {exported} --valid {folder / 'valid'} --draft-lang mt --metric f0.5")
    scores = {line.split()[0]: line.split()[1] for line in table.splitlines()[1:-1]}
    best = f"{float(table.split()[-1]):.2f}"
    assert (scores["1.00"], scores[best], "0.15" in scores) == ("0.00", "100.00", True)


@pytest.mark.slow
def test_without_drafts_it_learns_to_translate(folder, tmp_path):
    flags = "--adapter-rank 0 --random-weights --max-update 900 --lr 0.003 --disable-validation"
    path = train(folder / "data", tmp_path, f"{flags} --save-interval 999", MODEL)
    outputs = texts(generate(folder / "data", "--gen-subset valid", path))
    assert sum(map(str.__eq__, outputs, lines_of(folder / "valid.de"))) >= 7


@pytest.mark.parametrize("flags", ["--freeze-layers 1", "--adapter-rank 0 --freeze-layers 1"])
def test_frozen_layers_stay_and_a_run_resumes_exactly(folder, tmp_path, flags):
    def weights(name, *updates):
        for count in updates:
            own = f"--draft-lang mt {flags} --max-update {count}"
            path = train(folder / "data", tmp_path / name, own, MODEL)
        return torch.load(path)["model"]

    early, whole, resumed = weights("early", 1), weights("whole", 4), weights("resumed", 2, 4)
    assert all(whole[name].equal(resumed[name]) for name in whole)
    moved = {name for name in whole if not whole[name].equal(early[name])}
    assert any("layers.1." in name for name in moved)
    assert not any("layers.0." in name or "embedding" in name for name in moved)


def test_what_does_not_apply_is_refused(folder, checkpoint, exported, data, tmp_path):
    own = folder / "data"
    for place, flags, message in [
        (data, "", "holds no pretrained model"),
        (own, "--sentence-alone", "add --draft-lang en"),
        (own, "--glancing 0.1", "--glancing does not apply"),
        (own, "--pretrained-layers 3", "--pretrained-layers"),
        (own, f"--pretrained-layers 1 --finetune-from-model {checkpoint}", "other settings"),
    ]:
        with pytest.raises(LevtError, match=message):
            train(place, tmp_path, flags, MODEL)
    with pytest.raises(LevtError, match="learned only to edit"):
        edit(exported, None)
    with pytest.raises(LevtError, match="--iter-decode-with-beam does not apply"):
        edit(exported, RIGHT, beam=2)
    with pytest.raises(LevtError, match="--shortlist does not apply"):
        levt(f"export {checkpoint} --data {own} --shortlist --out {tmp_path / 'out'}")


def test_stored_files_still_open_and_an_export_needs_no_torch(tmp_path):
    data, stored = STORED_PRETRAINED / "data", STORED_PRETRAINED / "model.pt"
    for draft in (WRONG, LACKING):
        assert edit(stored, draft, data_dir=data) == RIGHT
    assert train(data, tmp_path, f"--draft-lang mt --finetune-from-model {stored}", MODEL).exists()
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "fairseq", "transformers", "huggingface_hub"]))
import fairseq_levt
model = fairseq_levt.load({str(STORED_PRETRAINED / "exported")!r}, device="cpu")
assert model.translate([{SOURCE!r}], [{WRONG!r}])[0].text == {RIGHT!r}
assert model.estimate([{SOURCE!r}], [{WRONG!r}])[0].words[3].tag == "BAD"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
