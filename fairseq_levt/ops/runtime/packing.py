"""Weights in the layout that the kernels read. docs/deployment.md gives it."""

import math
from collections.abc import Mapping

import numpy as np

Arrays = Mapping[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
Layout = dict[str, tuple[str, tuple[int, ...]]]  # each array's type and shape
PANEL = 16  # columns of a matrix that are stored together
_QUAD = 4  # int8 values that the kernels multiply at once
# The limits of bounded int8 weights, which csrc/kernels/kernels.h explains.
_RUN, _RUN_NORM = 16, 181
BOUNDED = ".bounded"  # An array with this suffix says that its matrix keeps to them.
_MARK = np.ones(1, np.int8)
_TABLES = ("embedding", "encoder.embedding", "token_head")
_ROLES = "encoder.roles"


def pack(weights: Arrays, *, int8: bool) -> dict[str, np.ndarray]:
    """Pack a network's weights, which have each tied one under its first name alone."""
    packed = {}
    for key, weight in weights.items():
        name = key.removesuffix(".weight")
        if weight.ndim != 2 or name == key:
            packed[key] = weight
        elif name in (*_TABLES, _ROLES):
            packed |= _table(name, weight, int8=int8 and name != _ROLES)
        else:
            packed |= pack_linear(name, weight, weights.get(f"{name}.bias"), int8=int8)
    return packed


def output_layer(packed: Arrays) -> dict[str, np.ndarray]:
    """Lay the output embedding out as a linear layer. A file holds only its rows, to save space."""
    table = "token_head" if "token_head.rows" in packed else "embedding"
    layer = _panels("token_head", packed[f"{table}.rows"], packed.get(f"{table}.row_scales"), None)
    return layer | ({f"token_head{BOUNDED}": _MARK} if table + BOUNDED in packed else {})


def unpack(packed: Arrays, shapes: Shapes) -> dict[str, np.ndarray]:
    """Return the float32 weights that were packed. They have these `shapes`, without padding."""
    weights = {}
    for key, shape in shapes.items():
        name = key.removesuffix(".weight")
        if key in packed:
            weight = packed[key]
        elif f"{name}.rows" in packed:
            weight = _scaled(packed[f"{name}.rows"], packed.get(f"{name}.row_scales"))
        else:
            panels = packed[f"{name}.panels"]
            rows = panels.swapaxes(1, 2).reshape(len(panels) * PANEL, -1)
            weight = _scaled(rows, packed.get(f"{name}.scales"))
        weights[key] = weight[tuple(map(slice, shape))]
    return weights


def plain_layout(shapes: Shapes) -> Layout:
    return {name: ("float32", shape) for name, shape in shapes.items()}


def packed_layout(shapes: Shapes, *, int8: bool) -> Layout:
    """Describe the arrays that `pack` makes of weights with these `shapes`."""
    layout: Layout = {}
    for key, shape in shapes.items():
        name = key.removesuffix(".weight")
        if len(shape) != 2 or name == key:
            layout[key] = "float32", shape
        elif name in _TABLES and int8:
            layout[f"{name}.rows"] = "int8", (shape[0], _QUAD * math.ceil(shape[1] / _QUAD))
            layout[f"{name}.row_scales"] = "float32", shape[:1]
            layout[name + BOUNDED] = "int8", (1,)
        elif name in (*_TABLES, _ROLES):
            layout[f"{name}.rows"] = "float32", shape
        else:
            layout |= _linear_layout(name, *shape, int8=int8)
    return layout


def _linear_layout(name: str, outputs: int, inputs: int, *, int8: bool) -> Layout:
    panels = math.ceil(outputs / PANEL)
    layout: Layout = {f"{name}.bias": ("float32", (outputs,))}
    if not int8:
        return layout | {f"{name}.panels": ("float32", (panels, inputs, PANEL))}
    return layout | {
        f"{name}.panels": ("int8", (panels, math.ceil(inputs / _QUAD), PANEL, _QUAD)),
        f"{name}.scales": ("float32", (panels * PANEL,)),
        f"{name}.sums": ("int32", (panels * PANEL,)),
        name + BOUNDED: ("int8", (1,)),
    }


def _scaled(rows: np.ndarray, scales: np.ndarray | None) -> np.ndarray:
    return rows if scales is None else rows * scales[:, None]


def is_int8(packed: Arrays) -> bool:
    return "embedding.row_scales" in packed


def pack_linear(
    name: str, weight: np.ndarray, bias: np.ndarray | None, *, int8: bool
) -> dict[str, np.ndarray]:
    """Pack a `weight` `[outputs, inputs]` in the layout that the kernels read."""
    if not int8:
        return _panels(name, weight, None, bias)
    return _panels(name, *_quantised(weight), bias) | {name + BOUNDED: _MARK}


def _panels(
    name: str, rows: np.ndarray, scales: np.ndarray | None, bias: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Arrange a matrix in panels. Its `rows` are float32, or int8 with their `scales`."""
    bias = np.zeros(len(rows), np.float32) if bias is None else bias
    rows = padded(rows, PANEL)
    # Four int8 values move as one float would.
    panels = aligned(rows.view(np.int32).reshape(len(rows) // PANEL, PANEL, -1).swapaxes(1, 2))
    if scales is None:
        return {f"{name}.panels": panels.view(np.float32), f"{name}.bias": bias}
    return {
        f"{name}.panels": panels[..., None].view(np.int8),
        f"{name}.bias": bias,
        f"{name}.scales": padded(scales, PANEL),
        f"{name}.sums": rows.sum(1, dtype=np.int32),
    }


def padded(array: np.ndarray, multiple: int) -> np.ndarray:
    """Return the array with rows of zeros added at its end."""
    spare = np.zeros((-len(array) % multiple, *array.shape[1:]), array.dtype)
    return np.concatenate([array, spare]) if len(spare) else array


def aligned(array: np.ndarray) -> np.ndarray:
    """Return a copy that starts on a cache line."""
    block = np.empty(array.nbytes + 64, np.uint8)
    copy = block[-block.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _table(name: str, weight: np.ndarray, *, int8: bool) -> dict[str, np.ndarray]:
    if not int8:
        return {f"{name}.rows": weight}
    levels, scales = _quantised(weight)
    return {f"{name}.rows": levels, f"{name}.row_scales": scales, name + BOUNDED: _MARK}


def _quantised(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounded int8 rows, in whole quads, and each one's scale."""
    runs = padded(weight.T, _RUN * _QUAD).T.reshape(len(weight), -1, _RUN, 2, 2)
    first, second = runs[..., 0], runs[..., 1]
    largest = np.maximum(np.abs(weight).max(1), np.abs(first + second).max((1, 2, 3)))
    norms = np.sqrt((first**2 + second**2).sum(2).max((1, 2)))
    # Rounding adds at most a half to each value.
    scales = np.maximum(largest / 127, norms / (_RUN_NORM - math.sqrt(_RUN / 2)))
    scales = scales.clip(1e-20).astype(np.float32)
    levels = np.rint(weight / scales[:, None]).astype(np.int8)
    return np.ascontiguousarray(padded(levels.T, _QUAD).T), scales
