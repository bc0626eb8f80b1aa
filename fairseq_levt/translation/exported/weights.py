"""An exported folder's weights, as the native runtime or as torch wants them."""

import functools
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
    """They are packed if the light decoder can serve the model."""
    network = network_weights(model.network)
    if model.family.light_decoder and not model.halting:
        network = pack(network, int8=int8)
    elif int8 or shortlist:
        raise LevtError(
            "--int8 and --shortlist need a Levenshtein Transformer without a halting policy; "
            "drop them."
        )
    halting = network_weights(model.halting) if model.halting else {}
    arrays = _prefixed(_NETWORK, network) | _prefixed(_HALTING, halting) | dict(shortlist)
    write_arrays(path, arrays, {"format": "pt"})


class StoredWeights:
    def __init__(
        self, path: Path, family: Family, config: NetworkConfig, device: Any, *, has_halting: bool
    ) -> None:
        self.path, self.family, self.config = path, family, config
        self.device, self.has_halting = device, has_halting
        self.arrays, _ = map_arrays(path)
        check_finite({k: v for k, v in self.arrays.items() if v.dtype.kind == "f"}, path)
        self.packed, self.modules = functools.cache(self._pack), functools.cache(self._build)

    def misfit(self) -> LevtError:
        return LevtError(
            f"{self.path} does not fit the config.json beside it; copy the whole folder."
        )

    def _pack(self, int8: bool) -> Arrays:
        """The mapped arrays themselves, unless they are of format 1, or float32 for `int8`."""
        network = _under(_NETWORK, self.arrays)
        try:
            if "token_head.panels" not in network:
                network = pack(network, int8=int8)
            elif int8 and not is_int8(network):
                network = pack(unpack(network), int8=True)
        except (LookupError, ValueError):
            raise self.misfit() from None
        return network | _prefixed(_SHORTLIST, _under(_SHORTLIST, self.arrays))

    def _build(self) -> tuple[Any, Any]:
        torch = import_torch("This model, or this way of decoding,")
        from fairseq_levt.models.layers.halting import Halting

        assert self.family.network
        # Initialisation would use up the host's randomness.
        with torch.random.fork_rng(devices=[]):
            network = self.family.network(self.config)
            halting = Halting(self.config.decoder.width) if self.has_halting else None
        for prefix, module in ((_NETWORK, network), (_HALTING, halting)):
            parameters = dict(module.named_parameters()) if module else {}
            found = unpack(_under(prefix, self.arrays))
            for name, weight in parameters.items():
                if name not in found or not fits(found[name], tuple(weight.shape)):
                    raise self.misfit()
                weight.detach().copy_(torch.tensor(found[name][..., : weight.size(-1)]))
            if module:
                module.eval().to(self.device)
        return network, halting


def _prefixed(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}


def _under(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}
