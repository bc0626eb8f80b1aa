"""Writes an exported model's weights, and reads them for the native runtime or for torch."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.family import Family
from fairseq_levt.errors import LevtError, import_torch
from fairseq_levt.files.arrays import map_arrays, write_arrays
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.ops.runtime.packing import Arrays, fits, is_int8, pack, unpack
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
    """A memory-mapped file of weights. `packed` and `modules` convert it on first use."""

    def __init__(
        self, path: Path, family: Family, config: NetworkConfig, device: Any, *, has_halting: bool
    ) -> None:
        self.path, self.family, self.config = path, family, config
        self.device, self.has_halting = device, has_halting
        self.arrays, _ = map_arrays(path)
        check_finite({k: v for k, v in self.arrays.items() if v.dtype.kind == "f"}, path)
        self.packed, self.modules = functools.cache(self._pack), functools.cache(self._build)

    def _mismatch_error(self) -> LevtError:
        return LevtError(
            f"{self.path} does not fit the config.json beside it; copy the whole folder."
        )

    def _pack(self, int8: bool) -> Arrays:
        """Return the weights for the native runtime.

        They are copied only if the file is of format 1, or if `int8` is asked of float32 weights.
        """
        network = _without_prefix(_NETWORK, self.arrays)
        try:
            if "token_head.panels" not in network:
                network = pack(network, int8=int8)
            elif int8 and not is_int8(network):
                network = pack(unpack(network), int8=True)
        except (LookupError, ValueError):
            raise self._mismatch_error() from None
        return network | _with_prefix(_SHORTLIST, _without_prefix(_SHORTLIST, self.arrays))

    def _build(self) -> tuple[Any, Any]:
        """Return the network and any halting policy as torch modules."""
        torch = import_torch("This model, or this way of decoding,")
        from fairseq_levt.models.layers.halting import Halting

        assert self.family.network
        # Initialising the modules must not change the calling program's random state.
        with torch.random.fork_rng(devices=[]):
            network = self.family.network(self.config)
            halting = Halting(self.config.decoder.width) if self.has_halting else None
        for prefix, module in ((_NETWORK, network), (_HALTING, halting)):
            parameters = dict(module.named_parameters()) if module else {}
            found = unpack(_without_prefix(prefix, self.arrays))
            for name, weight in parameters.items():
                if name not in found or not fits(found[name], tuple(weight.shape)):
                    raise self._mismatch_error()
                weight.detach().copy_(torch.tensor(found[name][..., : weight.size(-1)]))
            if module:
                module.eval().to(self.device)
        return network, halting


def _with_prefix(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}


def _without_prefix(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}
