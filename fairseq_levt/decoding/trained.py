"""A trained network, in the forms that the backends take: torch modules, or packed weights."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.errors import LevtError, import_torch
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.ops.runtime.packing import Arrays, pack
from fairseq_levt.ops.threads import set_torch_threads

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork:
    """One model of an ensemble. Each form is built only when a backend asks for it."""

    config: Any  # the family's `NetworkConfig`, or None for a network of fairseq's layers
    modules: Callable[[], Any]  # returns the network in torch
    # Returns the weights for the native runtime, in int8 if asked. None if that cannot run them.
    packed: Callable[[bool], Arrays] | None = None
    changed_part: str | None = None  # what a user has replaced in the network, if anything

    @property
    def network(self) -> Any:
        return self.modules()


def from_modules(network: Any) -> TrainedNetwork:
    """Wrap torch modules. The packed weights are a copy, which does not follow later training."""
    weight = next(network.parameters())
    config, changed = getattr(network, "config", None), None
    if isinstance(config, LevenshteinConfig):
        from fairseq_levt.models.levenshtein.changes import changed_part

        changed = changed_part(network)
    can_pack = weight.is_cpu and weight.element_size() == 4 and not changed

    @functools.cache
    def packed(int8: bool) -> Arrays:
        return pack(network_weights(network), int8=int8)

    return TrainedNetwork(
        config=config,
        modules=lambda: network,
        packed=packed if can_pack else None,
        changed_part=changed,
    )


def with_shortlist(model: TrainedNetwork, shortlist: Arrays) -> TrainedNetwork:
    """Add a shortlist to a model's packed weights, if it has those."""
    packed = model.packed
    return replace(model, packed=lambda int8: {**packed(int8), **shortlist}) if packed else model


def native_weights(
    models: Sequence[TrainedNetwork], options: DecodeOptions, needs_torch: str | None = None
) -> Arrays | None:
    """Return the weights for the native runtime, or None if decoding must run in torch. Log which.

    `needs_torch` names a choice of the user's that the family's native code cannot serve.
    """
    packed = models[0].packed
    if len(models) > 1:
        needs_torch = "an ensemble"
    elif options.plain:
        needs_torch = "--plain-decoder"
    elif models[0].changed_part:
        needs_torch = f"the changed {models[0].changed_part}"
    elif not packed:
        needs_torch = "a GPU or half precision"
    elif not needs_torch:
        logger.info("Decoding with the native backend.")
        return packed(options.int8)
    if options.int8:
        raise LevtError(f"--int8 does not work with {needs_torch}; drop one of them.")
    logger.info(f"Decoding with the torch backend, because of {needs_torch}.")
    return None


def torch_networks(models: Sequence[TrainedNetwork], threads: int | None) -> list[Any]:
    """Return the models as torch modules. Call this before importing a torch backend."""
    import_torch("This model, or this way of decoding,")
    set_torch_threads(threads)
    return [model.network for model in models]
