"""The English to French model that comes with the package."""

import re
from pathlib import Path

import pytest

import fairseq_levt
from fairseq_levt.cli import demo
from fairseq_levt.translation.opening import SHIPPED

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
