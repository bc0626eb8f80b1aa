"""Checksums of an exported model's binary files, which reveal an incomplete or mixed-up copy."""

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from fairseq_levt.errors import LevtError

_BLOCK_BYTES = 1 << 20


def compute_checksums(paths: Iterable[Path]) -> dict[str, str]:
    """Return each file's checksum, by its name. JSON files get none: Git may change line ends."""
    return {path.name: _checksum(path) for path in paths if path.suffix != ".json"}


def verify_checksums(paths: Iterable[Path], expected: Mapping[str, str]) -> None:
    """Refuse a file that differs from its `expected` checksum. The oldest exports have none."""
    for path in paths:
        try:
            if path.name in expected and _checksum(path) != expected[path.name]:
                raise LevtError(
                    f"{path} does not match its entry under `checksums` in config.json, so it is "
                    "damaged or belongs to another export; copy the whole folder again."
                )
        except OSError as error:
            raise LevtError(f"Cannot read {path} ({error.strerror}); copy it again.") from None


def _checksum(path: Path) -> str:
    """Compute a CRC-32. Every load reads the whole file, and SHA-256 would take longer."""
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return f"crc32:{checksum:08x}"
