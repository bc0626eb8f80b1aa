"""The package inside other programs: with fairseq, without it, and in their child processes."""

import itertools
import re
import subprocess
import sys
import textwrap

import pytest

from fairseq_levt import cli
from fairseq_levt.cli import prepare
from tests.commands import EXPORTED, MODEL, PLUGIN, STORED, finish, start

FOLDER = EXPORTED / "first_pass"


def run(code, tmp_path, environment=()):
    (tmp_path / "host.py").write_text(textwrap.dedent(code))
    return finish(start("host", "", environment, cwd=tmp_path))


def test_all_below_the_plugin_works_with_fairseq_blocked(corpus, data, tmp_path):
    output = run(
        f"""
        import importlib, pathlib, sys
        sys.modules["fairseq"] = None
        import fairseq_levt
        assert "torch" not in sys.modules
        import torch
        from fairseq_levt import cli

        root = pathlib.Path(fairseq_levt.__path__[0])
        for path in root.rglob("*.py"):
            parts = path.relative_to(root).with_suffix("").parts
            if parts[0] not in ("plugin", "cli", "__main__"):
                name = ".".join(["fairseq_levt", *parts])
                importlib.import_module(name.removesuffix(".__init__"))
        kept = fairseq_levt.ops.align(torch.tensor([[5, 6]]), torch.tensor([[6]]), 1)
        assert kept.tolist() == [[-1, 0]]
        assert fairseq_levt.load("{FOLDER}").translate(["twelve"])[0].text == "zwölf"
        for command, status in [
            ("info", 0),
            ("translate {FOLDER} --input {corpus}/valid.en", 0),
            ("explain {FOLDER} --input {corpus}/valid.en", 0),
            ("tune {FOLDER} --data {data}", 0),
            ("translate {MODEL} --data {data}", 1),
            ("prepare", 1),
        ]:
            assert cli.main(command.split()) == status, command
        """,
        tmp_path,
    )
    assert output.count("needs fairseq, which is not installed") == 2


def test_an_exported_model_needs_no_torch(corpus, tmp_path):
    output = run(
        f"""
        import sys
        import fairseq_levt
        from fairseq_levt import cli

        model = fairseq_levt.load("{FOLDER}", device="cpu", threads=2, protect="all", int8=True)
        results = model.translate(
            ["twelve", "<b>seven</b> hundred", "seven"],
            [None, None, "acht"],
            [None, ["Łódź"], ["neun"]],
            glossary={{"hundred": "C"}},
        )
        assert results[0].text == "zwölf"
        assert all(part in results[1].text for part in ("<b>", "Łódź", "C"))
        assert cli.main("translate {FOLDER} --cpu --beam 4 --input {corpus}/valid.en".split()) == 0

        for folder in ("{FOLDER}", "{EXPORTED / "model"}"):
            model = fairseq_levt.load(folder, device="cpu", beam=4)
            given = ["twelve"] * 3, [None, "acht", None], [None, None, ["neun"]]
            for result in model.translate(*given, nbest=2, alignments=True, confidences=True):
                assert result.nbest and result.alignments and result.confidences
            assert model.estimate(["twelve"], ["zwölf"])[0].words[0].tag == "OK"
        with open("drafts", "w") as file:
            print("two hundred forty seven ||| zwei hundert drei und vierzig", file=file)
        flags = "--cpu --input drafts --check-meaning --edit-threshold 0.999999"
        assert cli.main(f"explain {FOLDER} {{flags}}".split()) == 0
        assert not {{"torch", "fairseq"}} & sys.modules.keys()

        sys.modules["torch"] = None
        assert cli.main("translate {FOLDER} --cpu --plain-decoder".split()) == 1
        """,
        tmp_path,
    )
    assert "[-drei-] {+sieben+}" in output
    assert output.count("needs torch, which is not installed") == 1


def test_ctrl_c_stops_the_native_code(tmp_path):
    """The call would run for hours."""
    output = run(
        f"""
        import os, signal, threading
        from pathlib import Path
        from fairseq_levt.translation.exported.folder import read_model
        from fairseq_levt.translation.pipeline.segment import Segment
        from fairseq_levt.translation.translator import Translator

        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = read_model(Path("{FOLDER}"), "cpu")
        settings = {{"max_iterations": 1000, "force_max_iterations": True}}
        endless = Translator(model, settings | {{"min_length": 1000, "max_length_b": 1000}})
        endless.decoder.backend.batch_tokens = 10**9
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            endless.translate_segments([Segment("twelve")] * 2000)
        except KeyboardInterrupt:
            print(Translator(model, {{}}).translate_segments([Segment("twelve")] * 200)[0].text)
        """,
        tmp_path,
    )
    assert output == "zwölf\n"


@pytest.mark.parametrize("order", ["fairseq_levt, fairseq", "fairseq, fairseq_levt"])
def test_a_host_opens_a_checkpoint_through_fairseq_and_stays_as_it_was(order, tmp_path):
    run(
        f"""
        import sys
        hook = sys.excepthook
        import {order}
        from fairseq import checkpoint_utils, file_io, tasks

        overrides = {{"data": "{STORED / "data"}", "user_dir": None}}
        (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(["{MODEL}"], overrides)
        assert type(model) is fairseq_levt.LevtModel
        fairseq_levt.load("{MODEL}", "{STORED / "data"}")

        assert sys.excepthook is hook
        for stock in (
            checkpoint_utils.load_checkpoint_to_cpu,
            file_io.PathManager.copy,
            tasks.FairseqTask.train_step,
        ):
            assert "fairseq_levt" not in stock.__code__.co_filename
        assert not any("fairseq_levt" in type(finder).__module__ for finder in sys.meta_path)
        """,
        tmp_path,
    )


def test_children_translate_and_their_errors_arrive(tmp_path):
    run(
        f"""
        import multiprocessing
        import fairseq_levt

        def translate(model, source):
            return (model or inherited).translate([source] * 40)[0].text

        if __name__ == "__main__":
            inherited = fairseq_levt.load("{FOLDER}", device="cpu")
            translate(None, "twelve")  # This starts the threads that a child lacks.
            for method, model in (("fork", None), ("spawn", inherited)):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply_async(translate, (model, "twelve")).get(120) == "zwölf"
                    try:
                        pool.apply_async(translate, (model, "one " * 2000)).get(120)
                    except fairseq_levt.LevtError as error:
                        assert "Sentence 1 is refused" in str(error)
                    else:
                        raise SystemExit("It was not refused.")
        """,
        tmp_path,
        {"OMP_NUM_THREADS": "2"},
    )


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("fairseq_levt", f"translate {FOLDER}"),
        ("fairseq_cli.interactive", f"{STORED / 'data'} {PLUGIN} --path {MODEL} --cpu"),
    ],
    ids=["ours", "fairseq's"],
)
def test_a_closed_pipe_is_silent(module, arguments, tmp_path):
    (tmp_path / "input").write_text("▁twelve\n" * 20000)
    command = f"{sys.executable} -m {module} {arguments} --input {tmp_path / 'input'} | head -1"
    result = subprocess.run(command, shell=True, capture_output=True, text=True, check=True)
    assert [line for line in result.stderr.splitlines() if not re.search("INFO|DEBUG", line)] == []


def test_ctrl_c_while_learning_a_vocabulary_is_one_line(corpus, tmp_path, monkeypatch, capfd):
    def interrupted(rows, description, total):
        """Ctrl-C arrives while SentencePiece is reading."""
        assert description == "vocabulary"
        yield from itertools.islice(rows, 10)
        raise KeyboardInterrupt

    monkeypatch.setattr(prepare, "progress", interrupted)
    arguments = f"prepare -s en -t de --train {corpus}/train --out {tmp_path}/out"
    assert cli.main(arguments.split()) == 130
    assert capfd.readouterr().err == "fairseq-levt: interrupted.\n"
    assert not list(tmp_path.iterdir())
