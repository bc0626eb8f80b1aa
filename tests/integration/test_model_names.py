"""Naming a model: by its path, as one that ships, or by its repository on a mock of the hub."""

import hashlib
import json
import pickle
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.translation import opening
from fairseq_levt.translation.exported.folder import FILE_NAMES
from fairseq_levt.translation.opening import check_writable, locate
from tests.commands import EXPORTED, levt, lines_of, train

FOLDER = EXPORTED.with_name("exported-v2") / "fast"
COMMIT = "a" * 40
REPOSITORY = "someone/numbers"


class Hub(BaseHTTPRequestHandler):
    """Serves the files of one repository, and records each request."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        path, files = self.path.partition("?")[0], self.server.files
        self.server.requests.append(path)
        name, status, headers = path.rpartition("/")[2], 200, {"X-Repo-Commit": COMMIT}
        if REPOSITORY not in path:
            body, status, headers = b"", 404, {"X-Error-Code": "RepoNotFound"}
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": digest(content)}
                for name, content in files.items()
            ]
            body = json.dumps(entries).encode()
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}).encode()
        elif name in files:
            body = files[name]
        else:
            body, status = b"", 404
            headers["X-Error-Code"] = "EntryNotFound"
        self.send_response(status)
        for key, value in (headers | {"ETag": digest(body), "Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


def digest(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The only server that `huggingface_hub` knows. The working folder is empty."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files = {path.name: path.read_bytes() for path in FOLDER.iterdir()}
    server.requests = []
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "SHIPPED", tmp_path / "shipped")
    return shutil.copytree(FOLDER, tmp_path / "shipped" / "en-de")


@pytest.fixture(params=["en-de", REPOSITORY])
def name(request, shipped, hub):
    return request.param


def test_every_command_takes_a_name(name, data, tmp_path):
    text, expected = EXPORTED / "input.en", lines_of(FOLDER.with_suffix(".de"))
    assert levt(f"translate {name} --input {text} --cpu").splitlines() == expected
    explained = levt(f"explain {name} --input {text} --json --cpu").splitlines()
    assert [json.loads(line)["text"] for line in explained] == expected
    model = pickle.loads(pickle.dumps(fairseq_levt.load(name, device="cpu")))
    assert [result.text for result in model.translate(lines_of(text))] == expected
    folder = Path(levt(f"path {name}").strip())
    assert (folder / "config.json").read_bytes() == (FOLDER / "config.json").read_bytes()
    criterion = "--criterion levt_loss"
    assert train(data, tmp_path / "run", f"--finetune-from-model {name}", model=criterion).exists()


def test_a_model_that_is_not_the_users_is_not_changed(name, tmp_path):
    for named in (name, locate(name)):
        with pytest.raises(LevtError, match="must not be changed; copy it with `cp -rL"):
            check_writable(named)
    check_writable(shutil.copytree(locate(name), tmp_path / "copy"))


def test_a_path_comes_first(name, hub):
    Path(name).mkdir(parents=True)
    assert locate(name) == Path(name)
    assert not hub.requests


@pytest.mark.parametrize(
    "typed",
    ["en-fi", "./a/b", "../a", "/a/b", "~/a", "a/b/c", "a/", "a/b.pt", "runs/b", Path("a/b")],
)
def test_a_mistyped_path_goes_to_no_server(typed, shipped, hub):
    Path("runs").mkdir()
    for open_it in (fairseq_levt.load, lambda typed: levt(f"translate ./{typed}")):
        with pytest.raises(LevtError, match=r"no checkpoint or exported model .*\(en-de\)"):
            open_it(typed)
    assert not hub.requests


def test_only_the_models_own_files_are_downloaded_and_they_serve_offline(hub, monkeypatch):
    own = set(hub.files)
    hub.files |= dict.fromkeys(["run.py", "checkpoint.pt", "old/model.safetensors"], b"other")
    folder = locate(REPOSITORY)
    assert {path.name for path in folder.iterdir()} == own <= set(FILE_NAMES)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert locate(REPOSITORY) == folder


def test_another_librarys_weights_are_not_downloaded(hub):
    hub.files["config.json"] = b'{"model_type": "t5"}'
    with pytest.raises(LevtError, match="another library's model"):
        locate(REPOSITORY)
    assert not any("safetensors" in request for request in hub.requests)


def test_a_missing_repository_is_one_line(hub):
    with pytest.raises(LevtError, match=r"\AThere is no .* someone/else; check the path.*\Z"):
        locate("someone/else")
    assert hub.requests


def test_the_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(
        LevtError, match=r"no checkpoint .* someone/numbers.*install 'huggingface_hub"
    ):
        locate(REPOSITORY)
