"""Detects the language of a text, with py3langid."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from fairseq_levt.text.languages import is_like

_SAMPLE = 5000  # characters
# A few words fit many languages. Those that the server has are taken to be so much more likely.
_ODDS_OF_EXPECTED = 30
_NO_LANGUAGE = "zxx"  # numbers, markup and code
_loading = threading.Lock()


class Detected(NamedTuple):
    language: str
    probability: float


def detect(text: str, expected: Sequence[str]) -> Detected:
    """Return a text's likeliest language. One of the `expected` keeps its own code.

    A text without words gets the first of those, with a probability of 0. So does any text, if the
    detector knows none of them.
    """
    with _loading:
        identifier = _identifier()
    sample, codes = text.strip()[:_SAMPLE], _codes(tuple(expected))
    ranked = identifier.rank(sample)
    if not (codes and any(map(str.isalpha, sample))) or ranked[0][0] == _NO_LANGUAGE:
        return Detected(expected[0], 0.0)
    odds = {label: p * (_ODDS_OF_EXPECTED if label in codes else 1) for label, p in ranked}
    best = max(odds, key=odds.__getitem__)
    return Detected(codes.get(best, best), float(odds[best] / sum(odds.values())))


@functools.cache
def _codes(languages: tuple[str, ...]) -> dict[str, str]:
    """Map the detector's labels to these languages."""
    labels = _identifier().labels
    return {label: code for code in reversed(languages) for label in labels if is_like(label, code)}


@functools.cache
def _identifier() -> Any:
    """Load the detector when it is first needed, since it takes half as much memory as `en-fr`."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
