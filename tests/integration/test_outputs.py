"""What the commands write: in place, compressed, and with the input's own JSON keys."""

import gzip
import json
import stat

import pytest

from fairseq_levt import LevtError
from fairseq_levt.cli.outputs import EXPORTED_MODEL, staged
from tests.commands import EXPORTED, levt, lines_of

FOLDER = EXPORTED / "model"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("output", ["text", "link", "drafts"])
@pytest.mark.parametrize("command", ["translate", "evaluate"])
def test_an_input_is_not_replaced_by_an_output_that_lacks_a_line(tmp_path, command, output):
    files = {"text": b"twelve\ncaf\xe9\n", "drafts": b"elf\ndrei\n", "reference": b"elf\ndrei\n"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to("text")
    flags = f"--input {tmp_path}/text --drafts {tmp_path}/drafts --output {tmp_path / output}"
    flags += f" --reference {tmp_path}/reference" * (command == "evaluate")
    with pytest.raises(LevtError, match=r"(?s)line 2 is not UTF-8.*is left unchanged"):
        levt(f"{command} {FOLDER} {flags} --overwrite")
    assert {name: (tmp_path / name).read_bytes() for name in files} == files
    assert len(list(tmp_path.iterdir())) == 4


def test_an_input_is_not_replaced_by_an_output_that_was_cut(tmp_path):
    (path := tmp_path / "text").write_text("nine hundred ninety nine thousand nine\n")
    with pytest.raises(LevtError, match="is left unchanged"):
        levt(f"translate {FOLDER} --max-length 3 --input {path} --output {path} --overwrite")
    assert lines_of(path) == ["nine hundred ninety nine thousand nine"]


@pytest.mark.parametrize("bits", [0o600, 0o664, 0o750])
def test_a_replaced_file_keeps_its_mode(tmp_path, bits):
    (path := tmp_path / "text").write_text("twelve\n")
    path.chmod(bits)
    levt(f"translate {FOLDER} --input {path} --output {path} --overwrite")
    assert (lines_of(path), mode(path)) == (["zwölf"], bits)


def test_a_replaced_folder_keeps_its_modes(tmp_path):
    (path := tmp_path / "model").mkdir(0o700)
    (path / "config.json").touch(0o600)
    with staged(path, overwrite=True, folder=EXPORTED_MODEL) as folder:
        (folder / "config.json").write_text("{}")
    assert (mode(path), mode(path / "config.json")) == (0o700, 0o600)


@pytest.mark.parametrize("name", ["out.de.gz", "OUT.GZ"])
def test_a_name_that_ends_in_gz_is_compressed(tmp_path, name):
    levt(f"translate {FOLDER} --output {tmp_path / name}", b"twelve\n")
    assert gzip.decompress((tmp_path / name).read_bytes()).decode() == "zwölf\n"
    levt(f"noise {tmp_path / name} -l de --out {tmp_path / 'noisy.gz'}")
    assert gzip.decompress((tmp_path / "noisy.gz").read_bytes()).count(b"\n") == 1


def test_other_compressions_are_refused(tmp_path):
    with pytest.raises(LevtError, match=r"Cannot write \.xz files"):
        levt(f"translate {FOLDER} --output {tmp_path / 'out.xz'}", b"twelve\n")


def test_other_json_keys_pass_through():
    given = [
        {"id": 7, "source": "twelve", "meta": {"page": [1, None], "half": "\ud800"}},
        {"source": "twelve", "text": "mine", "input_text": 1, "error": 2, "source_id": 3},
    ]
    output = levt(
        f"translate {FOLDER} --json-input --json", "\n".join(map(json.dumps, given)).encode()
    )
    first, second = map(json.loads, output.splitlines())
    assert (first["id"], first["meta"], first["text"]) == (7, given[0]["meta"], "zwölf")
    assert list(second.items())[:5] == [
        ("input_input_text", "mine"),
        ("input_text", 1),
        ("input_error", 2),
        ("source_id", 3),
        ("text", "zwölf"),
    ]


def test_a_misspelt_json_key_is_refused_and_the_line_keeps_its_keys(tmp_path):
    line = b'{"id": "a", "source": "twelve", "Drafts": "elf"}'
    with pytest.raises(LevtError, match="'Drafts' looks like a misspelling of 'draft'"):
        levt(f"translate {FOLDER} --json-input --json --output {tmp_path / 'out'}", line)
    assert json.loads((tmp_path / "out").read_text())["id"] == "a"
