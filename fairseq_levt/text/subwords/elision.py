"""Tables for edits at an apostrophe, as from `ne est` to `n'est`, for csrc/runtime/elision.h."""

from collections.abc import Mapping, Sequence

import numpy as np

_VOWELS = frozenset("aàâeéèêiîoôœuùûyh")  # An `h` may be mute.
_MOST_PIECES = 3


def elision_tables(surfaces: Sequence[str]) -> dict[str, np.ndarray]:
    """Describe the tokens with these texts, in which a word starts with a space.

    Returns:
        is_apostrophe `[V]`: whether the token ends in one.
        elided `[V, 2]`: for a short word such as `ne`, the tokens `n` and `'`.
        respaced `[V, 3]`: for a token that starts with a vowel, the same letters without its
            space, or with one if it has none. Both tables are padded with zeros.
    """
    tokens = {text: token for token, text in enumerate(surfaces)}
    elided = np.zeros((len(surfaces), 2), np.int64)
    respaced = np.zeros((len(surfaces), _MOST_PIECES), np.int64)
    for text, token in tokens.items() if "'" in tokens else ():
        letters = text.removeprefix(" ")
        if letters[:1].lower() in _VOWELS:
            respaced[token] = _spelled(f" {text}" if letters == text else letters, tokens)
        elif letters != text and len(letters) <= 3 and letters.endswith(("e", "a")):
            elided[token] = tokens.get(text[:-1], 0), tokens["'"]
    is_apostrophe = np.array([text.endswith("'") for text in surfaces])
    return {"is_apostrophe": is_apostrophe, "elided": elided, "respaced": respaced}


def _spelled(text: str, tokens: Mapping[str, int]) -> list[int]:
    """Split a text into the longest tokens that fit. Return only zeros if it needs too many."""
    pieces = []
    for _ in range(_MOST_PIECES):
        head = text
        while head and head not in tokens:
            head = head[:-1]
        pieces.append(tokens[head] if head else 0)
        text = text[len(head) :]
    return [0] * _MOST_PIECES if text else pieces
