"""Writes outputs atomically, and overwrites existing ones only with --overwrite."""

import argparse
import contextlib
import errno
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from fairseq_levt.errors import LevtError
from fairseq_levt.files.prepared import DATA_FILE
from fairseq_levt.text.lines import is_gzip
from fairseq_levt.translation.exported.folder import MODEL_FILES


class FolderKind(NamedTuple):
    name: str
    files: re.Pattern[str]  # matches every file that such a folder may hold


PREPARED_DATA = FolderKind("prepared data", DATA_FILE)
EXPORTED_MODEL = FolderKind("part of an exported model", MODEL_FILES)
_OTHER_COMPRESSIONS = (".7z", ".bz2", ".lz4", ".lzma", ".xz", ".zip", ".zst")


def add_output(parser: argparse.ArgumentParser, metavar: str, description: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=description)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")


def check_free(
    path: Path, *, overwrite: bool, folder: FolderKind | None = None, is_a_copy: bool = False
) -> None:
    """Raise an error if writing to `path` would replace something that it must not."""
    if not (folder or is_a_copy) and path.suffix.lower() in _OTHER_COMPRESSIONS:
        raise LevtError(f"Cannot write {path.suffix} files; end the name in .gz to compress it.")
    if not path.exists():
        return
    if path.is_dir() != bool(folder):
        kind = "folder" if folder else "file"
        raise LevtError(f"{path} exists and is not a {kind}; choose another name.")
    names = sorted(entry.name for entry in path.iterdir()) if folder else []
    if folder and (foreign := [name for name in names if not folder.files.fullmatch(name)]):
        raise LevtError(
            f"{path} holds {foreign[0]}, which is not {folder.name}; choose another folder."
        )
    if not overwrite and (names or not folder):
        raise LevtError(f"{path} exists; choose another name, or add --overwrite.")


def check_output(name: str | Path | None, *, overwrite: bool, flag: str = "--output") -> None:
    """Check an optional output before the work starts. `-` is standard output."""
    if not name or name == "-":
        if overwrite:
            raise LevtError(f"--overwrite needs {flag}; add that, or drop it.")
    elif not is_stream(name):
        check_free(Path(name), overwrite=overwrite)


@contextlib.contextmanager
def staged(
    path: Path, *, overwrite: bool, folder: FolderKind | None = None, is_a_copy: bool = False
) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if no error occurs."""
    check_free(path, overwrite=overwrite, folder=folder, is_a_copy=is_a_copy)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{path.name}.", suffix=".partial", dir=path.parent
    ) as stage:
        draft = Path(stage, "new")
        if folder:
            draft.mkdir()
        try:
            yield draft
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise LevtError(f"Cannot write {path}: {error.strerror}; free some space.") from None
        check_free(path, overwrite=overwrite, folder=folder, is_a_copy=is_a_copy)
        if path.exists():
            copy_permissions(path, draft)
            if folder:
                path.rename(Path(stage, "old"))
        draft.replace(path)


def copy_permissions(old: Path, new: Path) -> None:
    """Give a replacement the mode of what it replaces, and its owner and group where allowed."""
    for child in new.iterdir() if new.is_dir() else ():
        if (old / child.name).exists():
            copy_permissions(old / child.name, child)
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(new, owner, group)
    shutil.copymode(old, new)


def check_not_input(output: str, inputs: Iterable[str | Path | None]) -> None:
    """Refuse to replace an input file, under any name, by an output that lacks some of its text."""
    for name in () if is_stream(output) else filter(None, inputs):
        with contextlib.suppress(OSError):
            if os.path.samefile(sys.stdin.fileno() if name == "-" else name, output):
                raise LevtError(
                    f"{output} is left unchanged, because some of its text was refused or may be "
                    "cut, and would be lost; give --output another file."
                )


def is_stream(name: str | Path) -> bool:
    """Return whether it is a pipe or a device, which can be neither read twice nor replaced."""
    is_special = os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))
    return name == "-" or is_special or str(name).startswith("/dev/std")


@contextlib.contextmanager
def open_output(name: str, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Open a stream, or a file that appears once it is whole.

    `-` is standard output, and a name that ends in `.gz` is compressed.
    """
    if name == "-":
        yield sys.stdout.buffer
        return
    with contextlib.ExitStack() as stack:
        path = Path(name)
        if not is_stream(name):
            path = stack.enter_context(staged(path, overwrite=overwrite))
        file: BinaryIO = stack.enter_context(path.open("wb"))
        if is_gzip(name):
            # Without a name or a time in the header, equal texts give equal files.
            packed = gzip.GzipFile("", "wb", fileobj=file, mtime=0)
            file = cast(BinaryIO, stack.enter_context(packed))
        yield file


def save_checkpoint(state: Any, path: Path) -> None:
    """Save through a buffer, because torch's own writer gives an unclear error on a full disk."""
    import torch

    torch.save(state, buffer := io.BytesIO())
    path.write_bytes(buffer.getbuffer())
