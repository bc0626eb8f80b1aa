"""Writes an exported model's weights, and reads them for the native runtime or for torch."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_levt.decoding.family import Family
from fairseq_levt.errors import LevtError, import_torch
from fairseq_levt.files.arrays import map_arrays, write_arrays
from fairseq_levt.files.shortlist import is_shortlist
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.ops.runtime.packing import (
    BOUNDED,
    Arrays,
    Layout,
    is_int8,
    pack,
    packed_layout,
    plain_layout,
    unpack,
)
from fairseq_levt.translation.exported.schema import BadSetting, quoted
from fairseq_levt.translation.exported.shapes import weight_shapes
from fairseq_levt.translation.loaded_model import LoadedModel, check_finite

_NETWORK = "network."
_HALTING = "halting."  # Formats 1 and 2 could hold a halting policy, which is not read.


def write_weights(path: Path, model: LoadedModel, shortlist: Arrays, *, int8: bool) -> None:
    """Write the weights, in the native runtime's packed layout if it can run the model."""
    network = network_weights(model.network)
    if model.family.runs_without_torch:
        # A user's model may have more weights, which only its training needs.
        network = pack({name: network[name] for name in weight_shapes(model.config)}, int8=int8)
    elif int8 or shortlist:
        raise LevtError("--int8 and --shortlist need a Levenshtein Transformer; drop them.")
    arrays = {_NETWORK + name: array for name, array in network.items()} | dict(shortlist)
    # The arrays' shapes do not show every setting, such as the number of heads.
    settings = json.dumps(dataclasses.asdict(model.network.config))
    write_arrays(path, arrays, {"format": "pt", "network": settings})


class StoredWeights:
    """A memory-mapped file of weights that fits its config.

    `packed` and `modules` convert it on first use.
    """

    def __init__(self, path: Path, family: Family, config: NetworkConfig, device: Any) -> None:
        self.path, self.family, self.config, self.device = path, family, config, device
        arrays, about = map_arrays(path)
        self.network = _without_prefix(_NETWORK, arrays)
        self.shortlist = {k: v for k, v in arrays.items() if not k.startswith((_NETWORK, _HALTING))}
        self.is_packed = family.runs_without_torch and "embedding.rows" in self.network
        for part in ("panels", "bias", "scales", "sums") if self.is_packed else ():
            self.network.pop(f"token_head.{part}", None)  # Format 2 had this copy of its rows.
        self._check_settings(about)
        if family.runs_without_torch:  # `_build` checks the others, before anything reads them.
            shapes, int8 = weight_shapes(config), is_int8(self.network)
            layout = packed_layout(shapes, int8=int8) if self.is_packed else plain_layout(shapes)
            # Older int8 weights are not bounded, and take a slower kernel.
            wanted = {k: v for k, v in layout.items() if k in self.network or BOUNDED not in k}
            self._check_layout(self.network, wanted)
        sizes = config.source_vocabulary, config.target_vocabulary
        if self.shortlist and not (family.reads_shortlist and is_shortlist(self.shortlist, sizes)):
            raise self._mismatch_error("its shortlist is damaged")
        check_finite({k: v for k, v in arrays.items() if v.dtype.kind == "f"}, path)
        self.packed, self.modules = functools.cache(self._pack), functools.cache(self._build)

    def _check_settings(self, about: Mapping[str, str]) -> None:
        """Compare the config with the settings that the file records, so as to name a wrong one."""
        try:
            recorded = _dotted(json.loads(about.get("network", "{}")))
        except (ValueError, AttributeError):
            raise self._mismatch_error("its header is damaged") from None
        given = _dotted(dataclasses.asdict(self.config))
        for key, stored in recorded.items():
            value = given.get(key, stored)
            if value != (tuple(stored) if isinstance(stored, list) else stored):
                raise BadSetting(
                    f"`{key}` is {quoted(value)}, but {quoted(stored)} in {self.path.name}, which "
                    "does not fit the config; undo the change, or copy the whole folder."
                )

    def _check_layout(self, arrays: Arrays, expected: Layout) -> None:
        """Require exactly the `expected` arrays, each with its type and shape."""
        found = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
        for name in sorted(found.keys() | expected.keys()):
            if found.get(name) != expected.get(name):
                has, wants = (_described(layout.get(name)) for layout in (found, expected))
                raise self._mismatch_error(f"{quoted(name)} is {has}, and should be {wants}")

    def _mismatch_error(self, reason: str) -> LevtError:
        return LevtError(
            f"{self.path} does not fit the config.json beside it ({reason}); copy the whole folder."
        )

    def _pack(self, int8: bool) -> Arrays:
        """Return the weights for the native runtime.

        They are copied only if the file is of format 1, or if `int8` is asked of float32 weights.
        """
        if self.is_packed and (is_int8(self.network) or not int8):
            return self.network | self.shortlist
        return pack(self._unpacked(), int8=int8) | self.shortlist

    def _unpacked(self) -> Arrays:
        return unpack(self.network, weight_shapes(self.config)) if self.is_packed else self.network

    def _build(self) -> Any:
        """Return the network as torch modules."""
        torch = import_torch("This model, or this way of decoding,")
        assert self.family.network
        # Initialising the modules must not change the calling program's random state.
        with torch.random.fork_rng(devices=[]):
            network = self.family.network(self.config)
        parameters, arrays = dict(network.named_parameters()), self._unpacked()
        shapes = {name: tuple(weight.shape) for name, weight in parameters.items()}
        self._check_layout(arrays, plain_layout(shapes))
        for name, weight in parameters.items():
            weight.detach().copy_(torch.tensor(arrays[name]))
        return network.eval().to(self.device)


def _dotted(network: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a network's settings, so that their keys are like `network.encoder.layers`."""
    flat: dict[str, Any] = {}
    for key, value in network.items():
        if isinstance(value, Mapping):
            flat |= {f"network.{key}.{name}": each for name, each in value.items()}
        else:
            flat[f"network.{key}"] = value
    return flat


def _described(entry: tuple[str, tuple[int, ...]] | None) -> str:
    return f"{entry[0]} {list(entry[1])}" if entry else "absent"


def _without_prefix(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}
