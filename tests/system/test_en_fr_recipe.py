"""The recipe for en-fr in miniature, with real public models as the writer and the teacher."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fairseq_levt
from tests.commands import ROOT, SIZE_FLAGS, lines_of

SUBJECTS = {"The council": "Le conseil", "The mayor": "Le maire", "Mr Brok": "M. Brok"}
VERBS = {"has read": "a lu", "will write": "écrira", "refuses": "refuse", "signs": "signe"}
OBJECTS = {"the letter": "la lettre", "the report": "le rapport", "25 pages": "25 pages"}


def write_text(folder):
    parts = itertools.product(SUBJECTS.items(), VERBS.items(), OBJECTS.items())
    pairs = [[" ".join(side) + "." for side in zip(*each, strict=True)] for each in parts]
    for split, own in {"train": pairs, "valid": pairs[:4], "test": pairs[4:6]}.items():
        for language, side in zip(("en", "fr"), zip(*own, strict=True), strict=True):
            (folder / f"{split}.{language}").write_text("\n".join(side) + "\n", "utf-8")
    (folder / "labels.tsv").write_text("Open file\tOuvrir le fichier\n")
    (folder / "wordnet.txt").write_text("The dog sleeps in the garden.\n")
    (folder / "topics.txt").write_text("The dog\n")


@pytest.mark.slow
def test_the_recipe_leaves_a_tuned_model_and_resumes(tmp_path):
    pytest.importorskip("ctranslate2")
    write_text(tmp_path)
    tools, out = Path(sys.executable).parent, tmp_path / "out"
    # Later flags win, so this shrinks the network.
    (wrapper := tmp_path / "fairseq-train").write_text(
        f'#!/bin/sh\nexec {tools}/fairseq-train "$@" {SIZE_FLAGS} --num-workers 0\n'
    )
    wrapper.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}:{tools}:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "0",
        "VARIED": str(tmp_path),
        "WRITER": "distilbert/distilgpt2",
        "SAMPLED": "5",
        "UPDATES": "3",
    }

    def run():
        command = [ROOT / "examples/en-fr/run.sh", out, tmp_path]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    assert "BLEU" in run()
    sides = (lines_of(out / f"distilled/train.{side}") for side in ("en", "fr"))
    trained = dict(zip(*sides, strict=True))
    assert trained["The dog sleeps in the garden."].startswith("Le chien")
    assert len(trained) > 30
    assert not {*lines_of(tmp_path / "valid.en"), *lines_of(tmp_path / "test.en")} & trained.keys()
    assert "Within the limit" in (out / "thresholds.txt").read_text()
    assert fairseq_levt.load(out / "model").translate(["The mayor signs."])[0].text

    written = (out / "model/model.safetensors").stat().st_mtime_ns
    run()
    assert (out / "model/model.safetensors").stat().st_mtime_ns == written
