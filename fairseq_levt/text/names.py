"""Completes a name that a model has copied without some of its subwords."""

from collections.abc import Callable, Sequence

import regex
from rapidfuzz.distance import LCSseq

_WORD = regex.compile(r"\p{L}{3,}|\p{Lu}{2}")


def with_whole_names(
    output: str, source: str, known: str, encode: Callable[[str], Sequence[int]]
) -> str:
    """Replace each word of an `output` that has only some subwords of a name in the `source`.

    A word stays if the `known` text has it.
    """
    lost = [name for name in _WORD.findall(source) if name[0].isupper() and name not in output]

    def whole(found: regex.Match[str]) -> str:
        word = found[0]
        for name in lost:
            if _is_part(word, name, encode) and not regex.search(
                rf"\b{word}\b", f"{source} {known}"
            ):
                return str(name)
        return word

    return _WORD.sub(whole, output) if lost else output


def _is_part(word: str, name: str, encode: Callable[[str], Sequence[int]]) -> bool:
    if LCSseq.similarity(word, name) < len(word) or name.isupper():
        return LCSseq.similarity(word, name) == len(word)
    # One token is a common word, and `Ferrari` only lacks the ending of `Ferraris`.
    tokens = encode(word)
    is_part = name.endswith(word) or LCSseq.similarity(tokens, encode(name)) == len(tokens)
    return is_part and len(tokens) > 1 and name.endswith(word[-2:])
