"""Lets a user replace the choices of an iteration, by a subclass of `LevenshteinStep`."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.state import State
from fairseq_levt.errors import LevtError

logger = logging.getLogger(__name__)

Step = TypeVar("Step", bound=type[LevenshteinStep])
_REGISTERED: dict[str, type[LevenshteinStep]] = {}


def register_decoding_step(name: str) -> Callable[[Step], Step]:
    """Return a decorator that offers a subclass of `LevenshteinStep` as `--decoding-step NAME`."""

    def register(step: Step) -> Step:
        if not issubclass(step, LevenshteinStep):
            raise TypeError(f"The decoding step '{name}' must be a subclass of LevenshteinStep.")
        _REGISTERED[name] = step
        return step

    return register


def find_step(name: str | None) -> type[LevenshteinStep]:
    """Return the class of the registered step with this name, or the usual one for None."""
    if name is None:
        return LevenshteinStep
    if name not in _REGISTERED:
        known = f", or choose one of {', '.join(_REGISTERED)}" if _REGISTERED else ""
        raise LevtError(
            f"--decoding-step is '{name}', which is not registered; give the --user-dir that "
            f"registers it{known}."
        )
    if _REGISTERED[name].reviews:
        logger.info(f"The review may undo the edits of '{name}', unless it sets reviews = False.")
    return type(_REGISTERED[name].__name__, (_Checked, _REGISTERED[name]), {})


class _Checked(LevenshteinStep):
    """Checks a user's choices, and holds them to the terms, the prefix and the vocabulary."""

    def choose_deletions(self, probabilities: Tensor, state: State) -> Tensor:
        chosen = super().choose_deletions(probabilities, state)
        return self._checked("choose_deletions", chosen, probabilities.shape, torch.bool)

    def choose_counts(self, scores: Tensor, state: State) -> Tensor:
        chosen = super().choose_counts(scores, state)
        counts = self._checked("choose_counts", chosen, scores.shape[:2], torch.int64)
        return counts.clamp(min=0) * self.open_gaps(state)

    def choose_tokens(self, scores: Tensor, at: Tensor, state: State) -> Tensor:
        is_ruled_out = scores.isneginf()  # Read first, since the user may change the scores.
        chosen = super().choose_tokens(scores, at, state)
        tokens = self._checked("choose_tokens", chosen, at.shape, torch.int64)
        is_known = ((tokens >= 0) & (tokens < scores.size(1))).all()
        if not is_known or is_ruled_out.gather(1, tokens[:, None]).any():
            raise LevtError(
                f"{type(self).__name__}.choose_tokens chose a token that may not stand there; "
                "choose among those with a finite score."
            )
        return tokens

    def _checked(self, method: str, result: Any, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        if isinstance(result, Tensor) and (result.shape, result.dtype) == (shape, dtype):
            return result
        found = f"{result.dtype} {list(result.shape)}" if isinstance(result, Tensor) else result
        raise LevtError(
            f"{type(self).__name__}.{method} returned {found}; return a tensor of {dtype} with "
            f"the shape {list(shape)}."
        )
