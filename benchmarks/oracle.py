"""Our oracle beside fairseq's built-in one, from tensors to deletion labels."""

import argparse
import functools
import statistics
from typing import Any

import torch
from fairseq.models.nat import levenshtein_utils

from benchmarks.common import describe_machine, print_table, settle_built_in_oracle, timed
from fairseq_levt.ops import align
from fairseq_levt.text.symbols import PAD

SHAPES = [(256, 32), (128, 64), (64, 128), (32, 256), (8, 1024)]


def our_labels(hypotheses: torch.Tensor, targets: torch.Tensor, pad: int) -> torch.Tensor:
    return ((align(hypotheses, targets, pad) < 0) & (hypotheses != pad)).long()


def measure(device: str, rounds: int) -> list[dict[str, Any]]:
    """fairseq's oracle for the CPU also serves a GPU, by copying. No release has its CUDA one."""
    has_peer = settle_built_in_oracle() in ("cpu", device)
    if not has_peer:
        print(f"Skipped fairseq's oracle: it is not built for {device}.")
    torch.manual_seed(1)
    rows = []
    for shape in SHAPES:
        targets, others = torch.randint(4, 8000, (2, *shape), device=device)
        hypotheses = torch.where(torch.rand(shape, device=device) < 0.3, others, targets)
        oracles = [
            functools.partial(labels, hypotheses, targets, PAD)
            for labels in (our_labels, levenshtein_utils._get_del_targets)
        ]
        oracles = oracles[: 1 + has_peer]
        assert oracles[0]().sum(1).equal(oracles[-1]().sum(1)), "the oracles disagree"
        seconds: list[list[float]] = [[] for _ in oracles]
        for _ in range(rounds):
            for times, oracle in zip(seconds, oracles, strict=True):
                times += [timed(oracle, device)[0] for _ in range(5)]
        ours, *theirs = (1000 * statistics.median(times) for times in seconds)
        rows.append({"batch x length": f"{shape[0]} x {shape[1]}", "ours, ms": ours})
        if theirs:
            rows[-1] |= {"built-in, ms": theirs[0], "ratio": round(theirs[0] / ours)}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    rows = measure(args.device, args.rounds)
    print(describe_machine(args.device))
    print_table([row | {"ours, ms": f"{row['ours, ms']:.3f}"} for row in rows])


if __name__ == "__main__":
    main()
