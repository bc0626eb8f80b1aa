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
# The declaration of a new option, and the code that uses it: it shortens the length limit.
NEW_OPTION = """
    brevity: int = option(
        0, "take 100% of this off the limit", between=(0, 199), storable=True
    )

    def __getattribute__(self, name):
        value = super().__getattribute__(name)
        return min(value or 200, 200 - self.brevity) if name == "max_length_b" else value

"""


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


def test_a_new_option_needs_only_its_declaration_and_its_use(data, tmp_path):
    package = shutil.copytree(
        Path(fairseq_levt.__file__).parent,
        tmp_path / "fairseq_levt",
        ignore=shutil.ignore_patterns("shipped"),
    )
    source = package / "decoding" / "options" / "levenshtein.py"
    before, heading, after = source.read_text("utf-8").partition("    # The first pass\n")
    source.write_text(before + NEW_OPTION + heading + after, "utf-8")
    environment = {"PYTHONPATH": str(ROOT)}  # The working folder, with the copy, comes first.
    finish(start(__name__, str(data), environment, cwd=tmp_path, stdin=subprocess.DEVNULL))


def check_the_new_option(data):
    """Runs in another process, with a copy of the package that has NEW_OPTION."""
    source, flag = "three hundred forty two", "--brevity 198"

    def in_python(model, **options):
        return fairseq_levt.load(model, **options).translate([source])[0].text

    short = in_python(EXPORTED / "model", max_length=2)
    assert in_python(EXPORTED / "model") != in_python(EXPORTED / "model", brevity=198) == short
    assert "brevity: take 100% of this" in pydoc.render_doc(fairseq_levt.load)
    assert levt(f"translate {EXPORTED / 'model'} {flag}", source.encode()) == f"{short}\n"
    explained = levt(f"explain {EXPORTED / 'model'} --json {flag}", source.encode())
    assert json.loads(explained)["text"] == short
    assert max(len(text.split()) for text in texts(generate(data, flag))) == 2

    levt(f"export {MODEL} --data {data} --out exported {flag}")
    assert json.loads(Path("exported/config.json").read_text())["decoding"]["brevity"] == 198
    assert len(in_python("exported").split()) == 2 < len(in_python("exported", brevity=0).split())

    with pytest.raises(LevtError, match="--brevity is 200; give a value from 0 to 199"):
        generate(data, "--brevity 200")
    with pytest.raises(LevtError, match="--brevity does not apply to the Insertion Transformer"):
        generate(data, flag, STORED / "insertion.pt")
    assert "| `--brevity` | 0 | Take 100% of this" in regenerated_page(".")


if __name__ == "__main__":
    check_the_new_option(Path(sys.argv[1]))
