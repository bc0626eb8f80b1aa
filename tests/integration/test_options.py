"""Every interface to the decoding options follows from their declarations."""

import json
import pydoc
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.decoding.family import find_family
from fairseq_levt.decoding.options import DECODING_OPTIONS, DecodeOptions
from tests.commands import EXPORTED, MODEL, ROOT, STORED, finish, generate, levt, start, texts

PAGE = ROOT / "docs" / "decoding.md"
# All that a new rule of the review takes: its option, that option's name in C++, and its code.
NEW_RULE = [
    (
        "decoding/options/levenshtein.py",
        "    # The first pass\n",
        '    frozen: int = option(0, "keep 100% of so many", between=(0, 99), storable=True)\n',
    ),
    ("csrc/runtime/records.h", "min_length, beam_size;", "frozen, "),
    ("csrc/runtime/records.h", "rules, min_length, beam_size,", "frozen, "),
    (
        "csrc/runtime/review.h",
        "  if (s.mode != Mode::kWrite) return s.threshold;",
        "  if (int64_t(c.old_begin) <= options.frozen) return 1;\n",
    ),
]


def regenerated_page(folder):
    copy = shutil.copy(PAGE, folder)
    with mock.patch.object(sys, "argv", ["option-table", str(copy)]):
        runpy.run_path(str(ROOT / "scripts" / "option-table"), run_name="__main__")
    return Path(copy).read_text("utf-8")


def test_the_table_in_the_docs_is_up_to_date(tmp_path):
    assert regenerated_page(tmp_path) == PAGE.read_text("utf-8"), "Run scripts/option-table."


@pytest.mark.parametrize("kind", DecodeOptions.__subclasses__())
def test_a_family_shares_only_options_that_exist(kind):
    assert find_family(kind.family_name).options is kind
    assert kind.supported <= DECODING_OPTIONS.keys()


def test_the_beam_that_an_earlier_format_stores_still_applies(tmp_path):
    path = shutil.copytree(EXPORTED / "model", tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"decoding": {"candidates": 3}}))
    assert fairseq_levt.load(path.parent).options.beam_size == 3


def test_skipping_the_first_pass_ignores_the_stored_search():
    usual, skipping = (fairseq_levt.load("en-fr", skip_first_pass=skip) for skip in (False, True))
    assert usual.options.ngram_model and usual.options.beam_size > 1
    assert (skipping.options.ngram_model, skipping.options.beam_size) == (None, 1)
    assert skipping.options.edit_threshold == usual.options.edit_threshold
    assert skipping.translate(["The house is red."])[0].steps > 0
    with pytest.raises(LevtError, match=r"--blank-penalty needs .* no --skip-first-pass"):
        fairseq_levt.load("en-fr", skip_first_pass=True, blank_penalty=2)
    with pytest.raises(LevtError, match="--skip-first-pass needs a model with --first-pass ctc"):
        fairseq_levt.load(EXPORTED / "model", skip_first_pass=True)


@pytest.mark.slow
def test_a_rule_that_is_written_once_reaches_both_backends_and_every_interface(data, tmp_path):
    package = shutil.copytree(
        Path(fairseq_levt.__file__).parent,
        tmp_path / "fairseq_levt",
        ignore=shutil.ignore_patterns("shipped"),
    )
    for name, place, code in NEW_RULE:
        before, after = (package / name).read_text("utf-8").split(place)
        (package / name).write_text(before + code + place + after, "utf-8")
    environment = {"PYTHONPATH": str(ROOT)}  # The working folder, with the copy, comes first.
    finish(start(__name__, str(data), environment, cwd=tmp_path, stdin=subprocess.DEVNULL))


def check_the_new_option(data):
    """Runs in another process, with a copy of the package that has NEW_RULE."""
    source, draft, flag = "forty two", "sieben sieben zweiundvierzig", "--frozen 99"
    line = json.dumps({"source": source, "draft": draft}).encode()

    def in_python(model, **options):
        return fairseq_levt.load(model, **options).translate([source], [draft])[0].text

    for plain in (False, True):
        assert in_python(EXPORTED / "model", plain_decoder=plain) != draft
        assert in_python(EXPORTED / "model", plain_decoder=plain, frozen=99) == draft
    assert "frozen: keep 100% of so many" in pydoc.render_doc(fairseq_levt.load)
    assert levt(f"translate {EXPORTED / 'model'} --json-input {flag}", line) == f"{draft}\n"
    drafts, edited, kept = (
        texts(generate(data, f"--draft-lang mt {flags}"))
        for flags in ("--edit-threshold 1", "", flag)
    )
    assert edited != drafts == kept

    levt(f"export {MODEL} --data {data} --out exported {flag}")
    assert json.loads(Path("exported/config.json").read_text())["decoding"]["frozen"] == 99
    assert in_python("exported") == draft != in_python("exported", frozen=0)

    with pytest.raises(LevtError, match="--frozen is 200; give a value from 0 to 99"):
        generate(data, "--frozen 200")
    with pytest.raises(LevtError, match="--frozen does not apply to the Insertion Transformer"):
        generate(data, flag, STORED / "insertion.pt")
    assert "| `--frozen` | 0 | Keep 100% of so many" in regenerated_page(".")


if __name__ == "__main__":
    check_the_new_option(Path(sys.argv[1]))
