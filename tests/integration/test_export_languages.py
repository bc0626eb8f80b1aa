"""Exporting a checkpoint that names no languages, with a folder that holds only dictionaries."""

import shutil

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from tests.commands import MODEL, STORED, levt


@pytest.fixture
def export(tmp_path):
    state = torch.load(MODEL, weights_only=False)
    state["task_state"].pop("languages")
    torch.save(state, tmp_path / "model.pt")
    shutil.copytree(STORED / "data", tmp_path / "data", ignore=shutil.ignore_patterns("test.*"))
    return f"export {tmp_path}/model.pt --data {tmp_path}/data --out {tmp_path}/model"


def test_the_advice_to_name_the_languages_works(export, tmp_path):
    with pytest.raises(LevtError, match="`fairseq-levt export` with -s and -t"):
        levt(export)
    levt(f"{export} -s en -t de")
    translator = fairseq_levt.load(tmp_path / "model", device="cpu")
    assert translator.model.languages == ("en", "de")
    assert translator.translate(["twelve"])[0].text == "zwölf"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-s en", "give both"),
        ("-s en -t fr", r"has no dict\.fr\.txt"),
    ],
)
def test_wrong_languages_are_refused(flags, message, export):
    with pytest.raises(LevtError, match=message):
        levt(f"{export} {flags}")


def test_languages_that_the_data_contradicts_are_refused(export, tmp_path):
    command = export.replace(f"{tmp_path}/data", str(STORED / "data"))
    with pytest.raises(LevtError, match="translates en to de"):
        levt(f"{command} -s en -t fr")
