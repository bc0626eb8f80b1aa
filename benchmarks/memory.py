"""Lookup in a large translation memory: time, memory, and agreement with a full scan.

The memory is grown from a real one: each new segment joins the start of one real segment to the end
of another, and has a word replaced. Half of the queries are held-out segments, and half are
segments of the memory with a few words replaced.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import resource
import statistics
import tempfile
import time
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from benchmarks.common import describe_machine, print_table
from fairseq_levt.files.bilingual import read_pairs
from fairseq_levt.files.memory import MATCH_THRESHOLD, Memory, sequence_of
from fairseq_levt.text.markup.spans import Protection

PROTECTION = Protection.of("all")


def with_words_replaced(words: list[str], count: int, real: list, draw: random.Random) -> str:
    for _ in range(count):
        words[draw.randrange(len(words))] = draw.choice(draw.choice(real)[0])
    return " ".join(words)


def grow(path: Path, real: list, size: int, wanted: int) -> list[str]:
    """Writes the memory, and returns `wanted` queries near its segments."""
    draw, queries = random.Random(1), []
    with path.open("w", encoding="utf-8") as file:
        for number in range(size):
            first, second = draw.choices(real, k=2)
            source, target = (
                start[: (len(start) + 1) // 2] + end[len(end) // 2 :]
                for start, end in zip(first, second, strict=True)
            )
            file.write(f"{with_words_replaced(source, 1, real, draw)}\t{' '.join(target)}\n")
            if number % max(1, size // wanted) == 0:
                queries.append(with_words_replaced(source, 1 + len(source) // 6, real, draw))
    return queries


def measure(path: Path, languages: tuple[str, str], queries: list[str], scans: bool) -> dict:
    started = time.perf_counter()
    memory = Memory.read([path], languages, PROTECTION)
    opened, seconds, found = time.perf_counter() - started, [], []
    for query in queries:
        started = time.perf_counter()
        found.append(memory.exact(query) or memory.nearest(query, MATCH_THRESHOLD))
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row = {
        "seconds to open": opened,
        "peak MB": peak,
        "median ms": 1000 * statistics.median(seconds),
    }
    return row | against_a_full_scan(memory, queries, found) if scans else row


def against_a_full_scan(memory: Memory, queries: list[str], found: list) -> dict:
    starts = memory.index.starts.tolist()
    everything = [memory.index.text[a:b] for a, b in itertools.pairwise(starts)]
    agreed, scans = [], []
    for query, match in zip(queries, found, strict=True):
        started = time.perf_counter()
        best = process.extractOne(
            sequence_of(query, PROTECTION),
            everything,
            scorer=Levenshtein.normalized_similarity,
            score_cutoff=MATCH_THRESHOLD - 1e-6,
        )
        scans.append(time.perf_counter() - started)
        agreed += [bool(match) and abs(match.similarity - best[1]) < 1e-5] if best else []
    return {
        "a full scan's": 1000 * statistics.median(scans),
        "queries with a match": len(agreed),
        "best found, %": 100 * statistics.fmean(agreed or [1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--memory", "--queries"):
        parser.add_argument(name, type=Path, required=True, help="PO, TMX or XLIFF")
    parser.add_argument("--languages", nargs=2, default=("en", "fr"))
    parser.add_argument("--size", type=int, default=1_000_000)
    args = parser.parse_args()
    languages = tuple(args.languages)
    real = [[side.split() for side in pair] for pair in read_pairs(args.memory, languages)]
    queries = [source for source, _ in read_pairs(args.queries, languages)][:300]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"], path, rows = folder, Path(folder, "memory.tsv"), []
        queries += grow(path, real, args.size, len(queries))
        for name in ("first", "cached"):  # A process each, for its own peak.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                rows.append(
                    {"run": name} | pool.apply(measure, (path, languages, queries, bool(rows)))
                )
    print(describe_machine("cpu"))
    print_table(rows)


if __name__ == "__main__":
    main()
