"""Our linear layer beside the libraries inside torch, in billions of operations a second."""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.common import describe_machine, print_table
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import pack_linear

# Rows, inputs and outputs: one sentence and a group of eight, at the tiny and the base size.
SHAPES = [
    (30, 128, 512),
    *((rows, *layer) for rows in (30, 240) for layer in ((512, 2048), (2048, 512))),
    (30, 512, 32000),
]
Repeated = Callable[[int], object]


def ours(x: torch.Tensor, layer: torch.nn.Linear, *, int8: bool) -> Repeated:
    """Each call has a cost in Python, which a call without repeats measures."""
    arrays = pack_linear("layer", layer.weight.numpy(), layer.bias.numpy(), int8=int8)
    sizes = {"inputs": np.float64(layer.in_features), "outputs": np.float64(layer.out_features)}
    engine = Engine("linear", arrays | sizes, threads=1)
    y = x.new_empty(len(x), layer.out_features)
    return lambda repeats: engine("project", x=x, y=y, repeats=repeats)


def repeated(layer: Callable, x: torch.Tensor) -> Repeated:
    return lambda repeats: [layer(x).shape for _ in range(repeats)]


def peers(x: torch.Tensor, layer: torch.nn.Linear) -> dict[str, Repeated]:
    """Each has packed its weights beforehand, where it can. int8 includes quantising the input."""
    found = {"float, torch's BLAS": repeated(layer, x)}
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, len(x))
        linear = torch.ops.mkldnn._linear_pointwise
        found["float, oneDNN"] = repeated(
            lambda x: linear(x, packed, layer.bias, "none", [], ""), x
        )
    for engine, name in (("fbgemm", "FBGEMM"), ("onednn", "oneDNN")):
        if engine in torch.backends.quantized.supported_engines:
            torch.backends.quantized.engine = engine
            quantised = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer))
            weights = quantised[0]._packed_params._packed_params
            dynamic = torch.ops.quantized.linear_dynamic
            found[f"int8, {name}"] = repeated(lambda x, w=weights, f=dynamic: f(x, w, True), x)
    return found


def seconds(work: Repeated, repeats: int) -> float:
    start = time.perf_counter()
    work(repeats)
    return time.perf_counter() - start


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # torch's dynamic quantisation is deprecated.
    table = []
    for rows, inputs, outputs in SHAPES:
        x, layer = torch.randn(rows, inputs), torch.nn.Linear(inputs, outputs).requires_grad_(False)
        systems = {
            f"{kind}, ours": ours(x, layer, int8=kind == "int8") for kind in ("float", "int8")
        }
        systems = dict(sorted((systems | peers(x, layer)).items()))
        operations = 2 * rows * inputs * outputs
        repeats = 4 + 2_000_000_000 // operations
        times = [
            [(seconds(work, 1), seconds(work, 1 + repeats)) for work in systems.values()]
            for _ in range(args.rounds)
        ]
        once, more = np.min(times, 0).T
        rates = np.rint(operations * repeats / (more - once) / 1e9).astype(int).tolist()
        table.append(
            {"shape": f"{rows} x {inputs} x {outputs}"} | dict(zip(systems, rates, strict=True))
        )
    print(describe_machine("cpu"))
    print_table(table)


if __name__ == "__main__":
    main()
