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

_NETWORK, _HALTING, _SHORTLIST = "network.", "halting.", "shortlist."


def write_weights(path: Path, model: LoadedModel, shortlist: Arrays, *, int8: bool) -> None:
    """Write the weights, in the native runtime's packed layout if it can run the model."""
    network = network_weights(model.network)
    if model.family.runs_without_torch and not model.halting:
        network = pack(network, int8=int8)
    elif int8 or shortlist:
        raise LevtError(
            "--int8 and --shortlist need a Levenshtein Transformer without a halting policy; "
            "drop them."
        )
    halting = network_weights(model.halting) if model.halting else {}
    arrays = _with_prefix(_NETWORK, network) | _with_prefix(_HALTING, halting) | dict(shortlist)
    # The arrays' shapes do not show every setting, such as the number of heads.
    settings = json.dumps(dataclasses.asdict(model.network.config))
    write_arrays(path, arrays, {"format": "pt", "network": settings})


class StoredWeights:
    """A memory-mapped file of weights that fits its config.

    `packed` and `modules` convert it on first use.
    """

    def __init__(
        self, path: Path, family: Family, config: NetworkConfig, device: Any, *, has_halting: bool
    ) -> None:
        self.path, self.family, self.config = path, family, config
        self.device, self.has_halting = device, has_halting
        arrays, about = map_arrays(path)
        self.network, self.halting = (_without_prefix(p, arrays) for p in (_NETWORK, _HALTING))
        self.shortlist = {k: v for k, v in arrays.items() if not k.startswith((_NETWORK, _HALTING))}
        self.is_packed = family.runs_without_torch and "embedding.rows" in self.network
        for part in ("panels", "bias", "scales", "sums") if self.is_packed else ():
            self.network.pop(f"token_head.{part}", None)  # Format 2 had this copy of its rows.
        self._check_settings(about)
        if family.runs_without_torch:  # `_build` checks the others, before anything reads them.
            shapes, int8 = weight_shapes(config), is_int8(self.network)
            layout = packed_layout(shapes, int8=int8) if self.is_packed else plain_layout(shapes)
            self._check_layout(self.network, layout)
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
        given = {**_dotted(dataclasses.asdict(self.config)), "halting": self.has_halting}
        for key, stored in {**recorded, "halting": bool(self.halting)}.items():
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

    def _build(self) -> tuple[Any, Any]:
        """Return the network and any halting policy as torch modules."""
        torch = import_torch("This model, or this way of decoding,")
        from fairseq_levt.models.layers.halting import Halting

        assert self.family.network
        # Initialising the modules must not change the calling program's random state.
        with torch.random.fork_rng(devices=[]):
            network = self.family.network(self.config)
            halting = Halting(self.config.decoder.width) if self.has_halting else None
        for module, arrays in ((network, self._unpacked()), (halting, self.halting)):
            if module is None:
                continue
            parameters = dict(module.named_parameters())
            shapes = {name: tuple(weight.shape) for name, weight in parameters.items()}
            self._check_layout(arrays, plain_layout(shapes))
            for name, weight in parameters.items():
                weight.detach().copy_(torch.tensor(arrays[name]))
            module.eval().to(self.device)
        return network, halting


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


def _with_prefix(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {prefix + name: array for name, array in arrays.items()}


def _without_prefix(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}
