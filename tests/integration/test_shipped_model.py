"""The English to French model that comes with the package."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import fairseq_levt
from fairseq_levt.cli import demo
from fairseq_levt.plugin import task_decoding
from fairseq_levt.translation.opening import SHIPPED
from fairseq_levt.translation.pipeline.segment import Previous, Segment
from tests.commands import PLUGIN, fairseq, levt, texts
from tests.servers import serving

README = Path(__file__).parents[2] / "README.md"


@pytest.fixture(scope="module")
def model():
    return fairseq_levt.load("en-fr", device="cpu")


def test_fits_its_size_limit():
    assert sum(path.stat().st_size for path in (SHIPPED / "en-fr").iterdir()) <= 40_000_000


@pytest.mark.parametrize("beam", [1, None])
def test_translates_a_plain_sentence(beam):
    (result,) = fairseq_levt.load("en-fr", device="cpu", beam=beam).translate(
        ["The vote will take place tomorrow."]
    )
    assert result.text == "Le vote aura lieu demain."


def test_the_readme_shows_what_the_demo_prints(capsys):
    demo.show_real_text()
    printed = capsys.readouterr().out
    (paragraph,) = re.findall(rf"{re.escape(demo.PARAGRAPH)}\n  (.*)", printed)
    corrected, constrained = re.findall(r"(?:edited|with): +(.*)", printed)
    assert corrected != demo.DRAFT
    assert demo.TERM in constrained
    assert demo.TERM not in re.findall(r"without: (.*)", printed)[0]
    for text in (demo.PARAGRAPH, demo.DRAFT, paragraph, corrected, constrained):
        assert text in README.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("source", "draft", "expected"),
    [
        ("The house is red.", "La maison est bleue.", "La maison est rouge."),
        (
            "This feature is not supported on Windows.",
            "Cette fonction est prise en charge sous Windows.",
            "Cette fonction n'est pas prise en charge sous Windows.",
        ),
        ("It is a serious problem.", "C'est un grave problème grave.", "C'est un grave problème."),
        ("That will not happen.", "Cela arrivera.", "Cela n'arrivera pas."),
        ("The shops are open.", "Les magasins ne sont pas ouverts.", "Les magasins sont ouverts."),
        ("The shop is open.", "Le magasin n'est pas ouvert.", "Le magasin est ouvert."),
        ("The car is very fast.", "L'automobile est très rapide.", "L'automobile est très rapide."),
        ("Settings", "Préférences", "Préférences"),
    ],
)
def test_mends_a_drafts_meaning_and_leaves_its_style(model, source, draft, expected):
    (result,) = model.translate([source], [draft])
    assert (result.text, result.replaced) == (expected, False)


def test_replaces_a_draft_that_is_no_translation(model):
    source = "The vote will take place tomorrow."
    for result in model.translate([source] * 2, ["Nous devons trouver une solution.", source]):
        assert (result.text, result.replaced) == ("Le vote aura lieu demain.", True)


def test_fairseqs_commands_mend_drafts_and_report_a_replaced_one(tmp_path, monkeypatch, caplog):
    sources, expected = ["The house is red."] * 2, ["La maison est rouge."] * 2
    drafts = ["La maison est bleue.", "Nous devons trouver une solution."]
    for suffix, lines in {"en": sources, "mt": drafts, "fr": expected}.items():
        (tmp_path / f"test.{suffix}").write_text("\n".join(lines), "utf-8")
    data, at_exit = tmp_path / "data", []
    levt(f"prepare -s en -t fr --draft mt --test {tmp_path}/test --vocab-from en-fr --out {data}")
    monkeypatch.setattr(task_decoding, "atexit", SimpleNamespace(register=at_exit.append))
    flags = f"{PLUGIN} --path en-fr --cpu --draft-lang mt"
    typed = "".join(f"{sources[0]} ||| {draft}\n" for draft in drafts).encode()
    assert texts(fairseq("interactive", f"en-fr {flags}", typed)) == expected
    monkeypatch.setattr(task_decoding.patches, "running_command", lambda: "generate")
    monkeypatch.setattr(task_decoding.patches, "install", lambda: None)  # It would patch pytest.
    assert texts(fairseq("generate", f"{data} {flags} --num-workers 0 --remove-bpe")) == expected
    for warn in at_exit:
        warn()
    assert len(re.findall("1 of the drafts were replaced.* line 2", caplog.text)) == 2


def test_the_papers_model_is_made_from_its_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["papers_model.py", "en-fr", str(tmp_path / "paper")])
    runpy.run_path(README.parent / "examples/en-fr/papers_model.py", run_name="__main__")
    paper = fairseq_levt.load(tmp_path / "paper", device="cpu")
    assert not (paper.decoder.backend.has_first_pass or paper.decoder.backend.has_scorer)
    (result,) = paper.translate(["The vote will take place tomorrow."])
    assert result.text == "Le vote aura lieu demain."


def test_the_server_reports_a_replaced_draft(model, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    drafts = ["La maison est rouge.", "Nous devons trouver une solution."]
    with serving(model) as server:
        answer = server.translate(["The house is red."] * 2, target="fr", draft=drafts)
    assert answer.body["replaced"] == [False, True]


def test_terms_take_the_places_of_their_words(model):
    sources = ["We must protect the personal data of users."] * 3
    plain = "Nous devons protéger les données personnelles des utilisateurs."
    terms = [["utilisateurs", "données"], ["usagers", "usagers"], ["usagers"]]
    found = [result.text for result in model.translate(sources, [None, None, plain], terms)]
    assert found == [plain, *[plain.replace("utilisateurs", "usagers")] * 2]
    (label,) = model.translate(["Password"], glossary={"password": "mot de passe"})
    assert label.text == "Mot de passe"


def test_a_match_follows_a_negation(model):
    previous = Previous("Do not press the button.", "Ne pas appuyer sur le bouton.")
    (result,) = model.translate_segments([Segment("Do press the button.", previous=previous)])
    assert re.fullmatch(r"Appuye[rz] sur le bouton\.", result.text)


def test_keeps_what_it_must_not_translate(model):
    (result,) = model.translate(
        ["The <b>report</b> is at https://example.org/a_b and costs 25 euros."]
    )
    for kept in ("<b>rapport</b>", "https://example.org/a_b", "25"):
        assert kept in result.text


def test_tune_takes_a_match_into_which_the_sources_spans_do_not_fit(tmp_path):
    (tmp_path / "memory.tsv").write_text("A.M. Kuchling\tA.M. Kuchling\nYes\tOui\n")
    address = "A.M. Kuchling <amk@amk.ca>"
    (tmp_path / "valid.tsv").write_text(f"{address}\t{address}\nYes\tOui\n")
    flags = f"--valid {tmp_path / 'valid.tsv'} --memory {tmp_path / 'memory.tsv'}"
    assert ": --edit-threshold" in levt(f"tune en-fr {flags}")


def test_tune_does_not_count_a_references_typography_as_a_change(tmp_path):
    (tmp_path / "valid.tsv").write_text(
        "Is the water cold?\tL\u2019eau est-elle froide?\n", "utf-8"
    )
    flags = "--ngram-weight 0.2 --length-bonus 1 --scorer-weight 1 --scorer-bonus 1"
    flags += " --max-false-alarms 0"
    output = levt(f"tune en-fr --valid {tmp_path / 'valid.tsv'} {flags}")
    assert output.endswith("--edit-threshold 0.75\n")
