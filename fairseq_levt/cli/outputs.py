"""Outputs that appear whole or not at all, and replace nothing unasked."""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.binary import DATA_FILE


def add_output(parser: argparse.ArgumentParser, metavar: str, description: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=description)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def check_free(path: Path, *, overwrite: bool, folder: bool) -> None:
    if not path.exists():
        return
    if path.is_dir() != folder:
        kind = "folder" if folder else "file"
        raise LevtError(f"{path} exists and is not a {kind}; choose another name.")
    names = sorted(entry.name for entry in path.iterdir()) if folder else []
    if foreign := [name for name in names if not DATA_FILE.fullmatch(name)]:
        raise LevtError(
            f"{path} holds {foreign[0]}, which is not prepared data; choose another folder."
        )
    if not overwrite and (names or not folder):
        raise LevtError(f"{path} exists; choose another name, or add --overwrite.")


@contextlib.contextmanager
def staged(path: Path, *, overwrite: bool, folder: bool = False) -> Iterator[Path]:
    """Yields a hidden place to write in, and renames it to `path` if all goes well."""
    check_free(path, overwrite=overwrite, folder=folder)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{path.name}.", suffix=".partial", dir=path.parent
    ) as stage:
        draft = Path(stage, "new")
        if folder:
            draft.mkdir()
        yield draft
        check_free(path, overwrite=overwrite, folder=folder)
        if folder and path.exists():
            path.rename(Path(stage, "old"))
        draft.replace(path)
