"""Weights in the layout that the kernels read. docs/deployment.md gives it."""

from collections.abc import Mapping

import numpy as np

Arrays = Mapping[str, np.ndarray]
PANEL = 16  # columns of a matrix that are stored together
_QUAD = 4  # int8 values that the kernels multiply at once
_TABLES = ("embedding", "encoder.embedding", "token_head")
_ROLES = "encoder.roles"


def pack(weights: Arrays, *, int8: bool) -> dict[str, np.ndarray]:
    """From a network's weights, with each tied one under its first name alone."""
    packed = {}
    for key, weight in weights.items():
        name = key.removesuffix(".weight")
        if weight.ndim != 2 or name == key:
            packed[key] = weight
        elif name in (*_TABLES, _ROLES):
            packed |= _table(name, weight, int8=int8 and name != _ROLES)
        else:
            packed |= pack_linear(name, weight, weights.get(f"{name}.bias"), int8=int8)
    head = weights.get("token_head.weight", weights["embedding.weight"])
    return packed | pack_linear("token_head", head, None, int8=int8)


def unpack(packed: Arrays) -> dict[str, np.ndarray]:
    """In float32. A matrix that was int8 keeps the columns that filled its last quad."""
    weights = {}
    for key, array in packed.items():
        name, _, part = key.rpartition(".")
        if part == "rows":
            weights[f"{name}.weight"] = _scaled(array, packed.get(f"{name}.row_scales"))
        elif part == "panels" and name != "token_head":
            rows = array.swapaxes(1, 2).reshape(len(array) * PANEL, -1)
            rows = _scaled(rows, packed.get(f"{name}.scales"))
            weights[f"{name}.weight"] = rows[: len(packed[f"{name}.bias"])]
        elif part not in ("panels", "scales", "row_scales", "sums") and name != "token_head":
            weights[key] = array
    return weights | {key: packed[key] for key in packed.keys() & {"token_head.weight"}}


def fits(unpacked: np.ndarray, shape: tuple[int, ...]) -> bool:
    return unpacked.shape in (shape, (*shape[:-1], shape[-1] + -shape[-1] % _QUAD))


def _scaled(rows: np.ndarray, scales: np.ndarray | None) -> np.ndarray:
    return rows if scales is None else rows * scales[:, None]


def is_int8(packed: Arrays) -> bool:
    return "token_head.scales" in packed


def pack_linear(
    name: str, weight: np.ndarray, bias: np.ndarray | None, *, int8: bool
) -> dict[str, np.ndarray]:
    """`weight` is `[outputs, inputs]`."""
    bias = np.zeros(len(weight), np.float32) if bias is None else bias
    weight = padded(weight, PANEL)
    if not int8:
        panels = weight.reshape(-1, PANEL, weight.shape[1]).swapaxes(1, 2)
        return {f"{name}.panels": aligned(panels), f"{name}.bias": bias}
    levels, scales = _quantised(weight)
    quads = levels.reshape(-1, PANEL, levels.shape[1] // _QUAD, _QUAD).swapaxes(1, 2)
    return {
        f"{name}.panels": aligned(quads),
        f"{name}.bias": bias,
        f"{name}.scales": scales,
        f"{name}.sums": levels.sum(1, dtype=np.int32),
    }


def padded(array: np.ndarray, multiple: int) -> np.ndarray:
    """With rows of zeros at its end."""
    spare = np.zeros((-len(array) % multiple, *array.shape[1:]), array.dtype)
    return np.concatenate([array, spare]) if len(spare) else array


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line."""
    block = np.empty(array.nbytes + 64, np.uint8)
    copy = block[-block.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _table(name: str, weight: np.ndarray, *, int8: bool) -> dict[str, np.ndarray]:
    if not int8:
        return {f"{name}.rows": weight}
    levels, scales = _quantised(weight)
    return {f"{name}.rows": levels, f"{name}.row_scales": scales}


def _quantised(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 rows, in whole quads, and each one's scale."""
    scales = (np.abs(weight).max(1).clip(1e-20) / 127).astype(np.float32)
    levels = np.rint(weight / scales[:, None]).astype(np.int8)
    return np.ascontiguousarray(padded(levels.T, _QUAD).T), scales
