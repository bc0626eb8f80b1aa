"""`fairseq-levt check`, with a scripted proofreader."""

import gzip
import json
import subprocess

import pytest

from fairseq_levt import cli
from fairseq_levt.cli import check as command
from tests.scripted_models import proofreader

MARKDOWN = (
    "# See teh hat\n\n- Now **teh** `teh`\n  dogs runs, see [teh man](http://a.org/teh).\n\n"
    "```\nteh\n```\n"
)
HTML = '<p title="teh">Fish &amp; teh\n<b>man</b></p><pre>teh</pre>'


@pytest.fixture
def check(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command.arguments, "chosen_model", lambda args: None)
    monkeypatch.setattr(command, "Translator", lambda *args, **options: proofreader())

    def run(flags, **files):
        for name, content in files.items():
            content = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name.replace("_", ".")).write_bytes(content)
        return cli.main(["check", "model", *flags.split()]), *capfd.readouterr()

    return run


def test_it_names_places_in_the_file_and_leaves_code_alone(check):
    assert check("a.md b.html c.txt", a_md=MARKDOWN, b_html=HTML, c_txt="All is well.\n") == (
        1,
        'a.md:1:7: "teh" -> "the" (80%)\n'
        'a.md:3:9: "teh" -> "the" (80%)\n'
        'a.md:4:8: "runs" -> "run" (90%)\n'
        'a.md:4:19: "teh" -> "the" (80%)\n'
        'b.html:1:11: "teh" -> "the" (80%)\n'
        'b.html:1:27: "teh" -> "the" (80%)\n',
        "",
    )
    assert check("c.txt") == (0, "", "")


def test_json_has_offsets_into_the_file(check):
    found = list(map(json.loads, check("a.md --json", a_md=MARKDOWN)[1].splitlines()))
    assert [MARKDOWN[each["start"] : each["end"]] for each in found] == "teh teh runs teh".split()
    assert found[2] == {
        "file": "a.md",
        "line": 4,
        "column": 8,
        "end_line": 4,
        "end_column": 12,
        "start": 42,
        "end": 46,
        "original": "runs",
        "replacement": "run",
        "probability": 0.9,
    }


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "a.txt",
            "\ufeffSee  teh\r\nhat. \r\n\r\n\tIt is is.",
            "\ufeffSee  the\r\nhat. \r\n\r\n\tIt is.",
        ),
        ("a.md", "> See teh\n> *dogs runs* `teh`\n", "> See the\n> *dogs run* `teh`\n"),
        ("a.html", HTML, HTML.replace("teh", "the", 2)),
        ("a.html", "<p><i>teh</i> hat and <b>teh</b>", "<p><i>the</i> hat and <b>the</b>"),
    ],
)
def test_fix_and_diff_change_only_the_suggested_words(check, tmp_path, name, before, after):
    path = tmp_path / name
    path.write_bytes(before.encode())
    status, diff, _ = check(f"{name} --diff")
    assert (status, path.read_bytes()) == (1, before.encode())
    subprocess.run(["git", "apply", "-p0", "--whitespace=nowarn"], input=diff.encode(), check=True)
    assert path.read_bytes() == after.encode()
    path.write_bytes(before.encode())
    path.chmod(0o640)
    assert check(f"{name} --fix")[0] == 1
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (after.encode(), 0o640)
    assert check(f"{name} --fix") == (0, "", "")


def test_a_compressed_file_stays_compressed(check, tmp_path):
    check("a.txt.gz --fix", a_txt_gz=gzip.compress(b"See teh hat.\n"))
    assert gzip.decompress((tmp_path / "a.txt.gz").read_bytes()) == b"See the hat.\n"


def test_a_file_that_changes_meanwhile_is_not_replaced(check, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_write", lambda _: (tmp_path / "a.txt").write_text("New."))
    status, _, errors = check("a.txt --fix", a_txt="See teh hat.")
    assert (status, (tmp_path / "a.txt").read_text()) == (2, "New.") and "changed while" in errors


def test_the_ignore_list(check):
    status, output, _ = check("a.txt --ignore words", a_txt="Teh teh hat.", words="\ufeffTEH\r\n\n")
    assert (status, output) == (0, "")


def test_an_error_has_status_2_and_costs_only_its_own_part(check):
    long = "See teh hat.\n\n" + "dog " * 300
    status, output, errors = check("none.txt bad.txt long.txt", bad_txt=b"\xff", long_txt=long)
    assert (status, output) == (2, 'long.txt:1:5: "teh" -> "the" (80%)\n')
    for message in ("Cannot read none.txt", "bad.txt is not UTF-8", "line 3 is not checked"):
        assert message in errors
    assert check("- --fix")[0] == check("long.txt --ignore none.txt")[0] == 2


def test_a_bug_does_not_look_like_a_suggestion(check, monkeypatch):
    monkeypatch.setattr(command, "_check", lambda *args: 1 / 0)
    status, _, errors = check("a.txt")
    assert status == 2 and "ZeroDivisionError" in errors


def test_a_translation_model_is_refused(capfd):
    assert cli.main(["check", "en-fr", "-"]) == 2
    assert "cannot proofread" in capfd.readouterr().err
