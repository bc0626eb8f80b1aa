"""An export's checksums find damaged files, and leave its settings free to change."""

import json
import shutil

import pytest

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.translation.exported.folder import read_model, store_decoding, write_model
from tests.commands import EXPORTED

BINARY_FILES = ["model.safetensors", "spm.model", "ngram_model.safetensors"]


def store_ngrams(folder, order):
    path = folder.with_name("ngrams")
    Ngrams.count([[5, 6, 7], [6, 8]], order).write(path, read_model(folder, "cpu").target.digest())
    store_decoding(folder, {"ngram_model": path, "beam_size": 2})


def export(folder):
    folder.mkdir()
    write_model(read_model(EXPORTED / "first_pass", "cpu"), folder)
    store_ngrams(folder, 2)
    return folder


def zero_the_last_tenth(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 9 // 10].ljust(len(content), b"\0"))


def translates(folder):
    return fairseq_levt.load(folder, device="cpu").translate(["twelve"])[0].text == "zwölf"


@pytest.fixture
def folder(tmp_path):
    return export(tmp_path / "model")


@pytest.mark.parametrize("name", BINARY_FILES)
def test_a_file_that_an_interrupted_copy_left_is_refused(name, folder):
    zero_the_last_tenth(folder / name)
    with pytest.raises(LevtError, match=f"{name} does not match .*checksums"):
        fairseq_levt.load(folder)


def test_storing_settings_does_not_hide_damage(folder):
    zero_the_last_tenth(folder / "model.safetensors")
    store_decoding(folder, {"eos_penalty": 1.0})
    with pytest.raises(LevtError, match="checksums"):
        fairseq_levt.load(folder)


def test_settings_may_be_stored_or_edited(folder):
    store_ngrams(folder, 3)
    assert translates(folder)
    config = json.loads((folder / "config.json").read_text())
    config["decoding"] = {"max_iterations": 3}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "ngram_model.safetensors").unlink()
    assert translates(folder)


def test_a_folder_without_checksums_takes_an_ngram_model(tmp_path):
    folder = shutil.copytree(EXPORTED / "first_pass", tmp_path / "model")
    store_ngrams(folder, 2)
    assert translates(folder)


def test_two_exports_of_one_model_have_the_same_checksums(folder, tmp_path):
    configs = [(each / "config.json").read_text() for each in (folder, export(tmp_path / "again"))]
    assert configs[0] == configs[1]
    assert list(json.loads(configs[0])["checksums"]) == BINARY_FILES
