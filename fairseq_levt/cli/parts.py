"""Runs a long translation in parts, so that it can be resumed and shared among workers."""

import argparse
import fcntl
import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_levt.cli.outputs import staged

PART_SENTENCES = 2000


def in_parts(
    args: argparse.Namespace,
    digest: str,
    count: int,
    translate: Callable[[range, Any], Sequence[Any]],
    assemble: Callable[[Iterator[Any]], None],
) -> None:
    """Translate this worker's share of `count` rows. The last worker calls `assemble` on all.

    The parts' folder is named by `digest`, so parts made with other settings are never mixed in.
    """
    out = args.out.resolve()
    work = out.with_name(f"{out.name}.parts-{digest}")
    work.mkdir(parents=True, exist_ok=True)
    parts = {
        work / f"{part}.json": range(count)[part * PART_SENTENCES :][:PART_SENTENCES]
        for part in range(math.ceil(count / PART_SENTENCES))
    }
    folder = os.open(work, os.O_RDONLY)
    try:
        _translate_share(list(parts.items())[args.shard_id :: args.num_shards], translate)
        fcntl.flock(folder, fcntl.LOCK_EX)
        missing = sum(not path.exists() for path in parts)
        if not work.exists():
            print(f"Another worker wrote {args.out}.")
        elif missing:
            print(
                "This share is done. "
                f"The worker that finishes the other {missing} parts writes {args.out}."
            )
        else:
            assemble(output for path in parts for output in json.loads(path.read_bytes()))
            shutil.rmtree(work)
    finally:
        os.close(folder)


def run_digest(inputs: Sequence[Path], settings: object) -> str:
    """Return a short digest of a run's input files and settings."""
    digest = hashlib.sha256(repr(settings).encode())
    for path in inputs:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:12]


def _translate_share(
    share: list[tuple[Path, range]], translate: Callable[[range, Any], Sequence[Any]]
) -> None:
    left = [(path, rows) for path, rows in share if not path.exists()]
    total, to_do = (sum(len(rows) for _, rows in parts) for parts in (share, left))
    done = total - to_do
    with tqdm(desc="distill", total=total, initial=done, unit=" lines", disable=None) as progress:
        for path, rows in left:
            outputs = translate(rows, progress)
            with staged(path, overwrite=True) as file:
                file.write_text(json.dumps(outputs))
