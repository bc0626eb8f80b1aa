"""Stores an output together with its record, so that a killed run leaves the two in step.

Both are first written under other names. Renaming the output is the one step that counts: before
it, the old record is the right one, and after it the new one is.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.cli.outputs import copy_permissions
from fairseq_levt.errors import LevtError

RECORDS = ".levt"  # Site generators and Android's tools ignore a hidden folder.


class RecordedOutput:
    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), Path(os.path.realpath(path))
        folder = self.path.parent / RECORDS
        self.record_path = folder / f"{self.path.name}.xlf"
        self._new_output, self._new_record, self._partial = (
            folder / f"{self.path.name}.{ending}" for ending in ("new", "new-record", "partial")
        )

    def read_record(self) -> bytes | None:
        return read_if_there(self._new_record if self._is_half_done() else self.record_path)

    def write(self, content: bytes | Path | None, record: bytes, expected: str) -> None:
        """Replace the record, and the output too unless there is no new `content`.

        Args:
            content: the new output, or a file to copy.
            record: the new record.
            expected: the digest that the output had when it was read.
        """
        self.record_path.parent.mkdir(parents=True, exist_ok=True)
        with self._locked():
            self._tidy()
            if isinstance(content, Path):
                shutil.copy(content, self._new_output)
            elif content is not None:
                self._new_output.write_bytes(content)
            self._partial.write_bytes(record)
            if digest(self.path) != expected:
                self._tidy()
                raise LevtError(f"{self.name} changed during this run, and is left; run it again.")
            self._partial.replace(self._new_record)
            if content is not None:
                if expected:
                    copy_permissions(self.path, self._new_output)
                self._new_output.replace(self.path)
            self._new_record.replace(self.record_path)

    def recover(self) -> None:
        """Complete or undo what a killed run has left."""
        if any(map(os.path.lexists, (self._new_record, self._new_output, self._partial))):
            with self._locked():
                self._tidy()

    def _tidy(self) -> None:
        if self._is_half_done():
            self._new_record.replace(self.record_path)
        for path in (self._new_record, self._new_output, self._partial):  # in this order
            path.unlink(missing_ok=True)

    def _is_half_done(self) -> bool:
        return self._new_record.exists() and not os.path.lexists(self._new_output)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        folder = os.open(self.record_path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


def recorded_outputs(folder: Path) -> Iterator[Path]:
    """Yield the outputs under a folder that have a record."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name == RECORDS or name[0] != ".")
        for name in sorted(names) if os.path.basename(parent) == RECORDS else ():
            if name.endswith(".xlf"):
                yield Path(parent).parent / name.removesuffix(".xlf")


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def digest(content: bytes | Path | None) -> str:
    """Return a digest of some bytes or of a file, or an empty string if there is none."""
    if not isinstance(content, Path):
        return "" if content is None else hashlib.sha256(content).hexdigest()[:24]
    own = hashlib.sha256()
    with contextlib.suppress(FileNotFoundError), content.open("rb") as file:
        while block := file.read(1 << 20):
            own.update(block)
        return own.hexdigest()[:24]
    return ""
