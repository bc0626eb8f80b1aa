"""Decoding at real sizes beside CTranslate2, both in int8, on untrained weights and fixed work."""

import argparse
import functools
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import ctranslate2

import fairseq_levt
from benchmarks import untrained
from benchmarks.common import describe_machine, print_table, timed
from benchmarks.decoding import REST
from benchmarks.untrained import LENGTH, Shape

SHAPES = {
    "toy": Shape(1, 1, 32, 2, words=500),
    "small": Shape(3, 3, 256, 4),
    "base": Shape(6, 6, 512, 8),
    "shallow": Shape(12, 1, 512, 8),  # the only one with a shortlist
}
Translate = Callable[[list[list[str]]], list[int]]  # to each output's length


def ours(folder: Path, threads: int) -> Translate:
    translator = fairseq_levt.load(folder, device="cpu", threads=threads)
    return lambda batch: [
        len(r.text.split()) for r in translator.translate(list(map(" ".join, batch)))
    ]


def theirs(folder: Path, threads: int, beam: int) -> Iterator[Translate]:
    """Its threads share each product, or share the batch."""

    def translate(translator, parts: int, batch: list[list[str]]) -> list[int]:
        results = translator.translate_batch(
            batch,
            max_batch_size=-(-len(batch) // parts),
            beam_size=beam,
            min_decoding_length=LENGTH,
            max_decoding_length=LENGTH,
            use_vmap=(folder / "vmap.txt").exists(),
        )
        return [len(result.hypotheses[0]) for result in results]

    for parts in {1, threads}:
        sharing = {"inter_threads": parts, "intra_threads": threads // parts}
        translator = ctranslate2.Translator(str(folder), compute_type="int8", **sharing)
        yield functools.partial(translate, translator, parts)


def milliseconds(systems: dict[str, list[Translate]], batch: list[list[str]], rounds: int) -> dict:
    """For each sentence: the median over interleaved rounds, with each system's best setting."""
    times = {name: [[] for _ in settings] for name, settings in systems.items()}
    for _ in range(rounds):
        for name, settings in systems.items():
            for own, translate in zip(times[name], settings, strict=True):
                time.sleep(REST)
                seconds, lengths = timed(functools.partial(translate, batch), "cpu")
                assert set(lengths) == {LENGTH}, (name, lengths)
                own.append(1000 * seconds / len(batch))
    return {name: min(map(statistics.median, each)) for name, each in times.items()}


def measure(name: str, folder: Path, rounds: int) -> Iterator[dict]:
    shape, draw = SHAPES[name], random.Random(0)
    shortlist = untrained.random_shortlist(shape.words) if name == "shallow" else None
    untrained.export_ours(shape, folder / "paper", ctc=False, shortlist=shortlist)
    untrained.export_ours(shape, folder / "ctc", ctc=True, shortlist=shortlist)
    untrained.export_ctranslate2(shape, folder / "peer")
    if shortlist:
        untrained.write_vocabulary_map(folder / "peer", shape.symbols(), shortlist)
    sentences = [draw.sample(shape.symbols()[4:], LENGTH) for _ in range(64)]
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        systems = {
            "ours": [ours(folder / "paper", threads)],
            "with a first pass": [ours(folder / "ctc", threads)],
            "greedy": list(theirs(folder / "peer", threads, 1)),
            "beam 5": list(theirs(folder / "peer", threads, 5)),
        }
        milliseconds(systems, sentences[:1], 1)
        for size, count in ((1, 2 * rounds + 1), (8, rounds), (64, rounds)):
            times = milliseconds(systems, sentences[:size], count)
            yield {"shape": name, "threads": threads, "batch": size} | times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES)[1:])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    rows = []
    for name in args.shapes:
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(name, Path(folder), args.rounds)
    print(describe_machine("cpu"))
    print_table(rows)


if __name__ == "__main__":
    main()
