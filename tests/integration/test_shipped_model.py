"""The English to French model that comes with the package."""

import re
from pathlib import Path

import pytest

import fairseq_levt
from fairseq_levt.cli import demo
from fairseq_levt.translation.opening import SHIPPED
from tests.commands import levt

README = Path(__file__).parents[2] / "README.md"


@pytest.fixture(scope="module")
def model():
    return fairseq_levt.load("en-fr", device="cpu")


def test_fits_its_size_limit():
    assert sum(path.stat().st_size for path in (SHIPPED / "en-fr").iterdir()) <= 35_000_000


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
    flags = "--ngram-weight 0.2 --length-bonus 1 --max-false-alarms 0"
    output = levt(f"tune en-fr --valid {tmp_path / 'valid.tsv'} {flags}")
    assert output.endswith("--edit-threshold 0.995\n")
