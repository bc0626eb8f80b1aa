"""Latency, throughput, memory and BLEU of several systems, interleaved."""

import time
from typing import Any

import numpy as np
import sacrebleu

from benchmarks.systems import Pieces, Worker
from fairseq_levt.text.subwords.pieces import join_pieces

BATCH = 128
TURN = 25  # sentences that a system translates one by one before the next system's turn
REST = 0.05  # seconds for the last system's threads to stop spinning


def take_turns(systems: dict[str, Worker], turns: list[list[Any]]) -> dict[str, dict[str, Any]]:
    """Gives each system each turn's batches, after a warm-up, and joins their results."""
    results: dict[str, dict[str, Any]] = {
        name: {"seconds": [], "outputs": [], "passes": []} for name in systems
    }
    for worker in systems.values():
        worker.run(turns[0])
    for turn in turns:
        for name, worker in systems.items():
            time.sleep(REST)
            result = worker.run(turn)
            results[name] = result | {
                key: results[name][key] + result[key] for key in ("seconds", "outputs", "passes")
            }
    return results


def one_by_one(sources: list[Pieces], terms: list[list[Pieces]] | None = None) -> list[list[Any]]:
    batches = [([source], terms and [terms[row]]) for row, source in enumerate(sources)]
    return [batches[start : start + TURN] for start in range(0, len(batches), TURN)]


def in_batches(
    sources: list[Pieces], terms: list[list[Pieces]] | None = None
) -> tuple[list[list[Any]], list[int]]:
    """Sorted by length, as fairseq-generate does. Also gives each sentence's new place."""
    order = sorted(range(len(sources)), key=lambda row: len(sources[row]))
    parts = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
    turns = [
        [([sources[row] for row in part], terms and [terms[row] for row in part])] for part in parts
    ]
    return turns, np.argsort(order).tolist()


def measure(
    systems: dict[str, Worker], sources: list[Pieces], references: list[str], latency_sentences: int
) -> list[dict[str, Any]]:
    alone = take_turns(systems, one_by_one(sources[:latency_sentences]))
    turns, places = in_batches(sources)
    batched = take_turns(systems, turns)
    rows = []
    for name in systems:
        outputs = [join_pieces(batched[name]["outputs"][place]) for place in places]
        median, tail = 1000 * np.percentile(alone[name]["seconds"], [50, 95])
        rows.append(
            {
                "system": name,
                "BLEU": sacrebleu.corpus_bleu(outputs, [references]).score,
                "median ms": float(median),
                "p95 ms": float(tail),
                "sentences/s": round(len(sources) / sum(batched[name]["seconds"])),
                "passes": float(np.mean(alone[name]["passes"])),
                "peak MB": round(batched[name]["megabytes"]),
            }
        )
    return rows


def memory_growth(worker: Worker, sources: list[Pieces]) -> dict[str, int]:
    """Peak memory after one more pass over the sentences, and after ten."""
    batches = [batch for turn in in_batches(sources)[0] for batch in turn]
    peaks = [worker.run(batches)["megabytes"] for _ in range(10)]
    return {"peak MB, once": round(peaks[0]), "peak MB, ten times": round(peaks[-1])}
