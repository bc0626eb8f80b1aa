"""Turns a hypothesis into text. Tokens from a draft or a term keep the user's spelling."""

from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.text.subwords.alphabet import in_writers_quotes
from fairseq_levt.text.subwords.encoder import EncodedText, TextEncoder
from fairseq_levt.text.subwords.pieces import on_one_line
from fairseq_levt.text.subwords.vocabulary import UNKNOWN
from fairseq_levt.text.symbols import UNK
from fairseq_levt.text.words import is_unspaced, word_edges


class _Given(NamedTuple):
    """One token of a draft or of a term."""

    token: int
    text: str
    is_first: bool  # of its draft or term
    edges: list[int]  # offsets in its text at which a term starts or ends


def render(
    hypothesis: Hypothesis,
    text_encoder: TextEncoder,
    draft: EncodedText | None,
    held: Sequence[range],
    terms: Sequence[EncodedText],
) -> str:
    """Return the text of a hypothesis.

    `held` are the character ranges of the terms that the `draft` already has. `terms` are the rest.
    """
    tokens, vocabulary = hypothesis.tokens, text_encoder.vocabulary
    if draft and tokens == list(draft.tokens):
        return _set_apart(draft.text, [edge for term in held for edge in (term.start, term.stop)])
    if not (draft or terms):
        return vocabulary.text(tokens)
    given = _given(draft, held) if draft else []
    drafted = len(given)
    given += [each for term in terms for each in _given(term, [range(len(term.text))])]
    origins = [
        origin if origin and given[origin - 1].token == token else 0
        for token, origin in zip(tokens, hypothesis.origins or _aligned(tokens, draft), strict=True)
    ]
    text, edges, kept = "", [], set(origins)
    carried = ""  # a deleted word's line break or wide space; it goes to the next word
    for token, surface, origin, earlier in zip(
        tokens, vocabulary.surfaces(tokens), origins, [0, *origins], strict=False
    ):
        own = given[origin - 1] if origin else None
        written = surface.replace(UNKNOWN, "<unk>") if token == UNK else on_one_line(surface)
        if draft and not (own or draft.text.isascii()) and text_encoder.alphabet.folded:
            written = in_writers_quotes(written, text, draft.text)
        piece = own.text if own else written
        if not (own and origin == earlier + 1 and not own.is_first):
            body = piece.lstrip()
            space = piece[: len(piece) - len(body)] if not (own and own.is_first) else ""
            is_spaced = surface[:1].isspace() and text and not text[-1].isspace()
            is_at_term = earlier > drafted or origin > drafted
            usual = text_encoder.space_between(text, body) if is_at_term else " "
            space = usual if space in ("", " ") and (not own or own.is_first) else space or " "
            piece = (carried or space) + body if is_spaced else body
            carried = "" if is_spaced else carried
        text += piece
        edges += [len(text) - len(own.text) + edge for edge in own.edges] if own else []
        if 0 < origin < drafted:
            carried = _deleted_space(given[:drafted], origin, kept)
    text = _set_apart(text, edges).strip()
    if not (draft and text):
        return text
    start, end = len(draft.text) - len(draft.text.lstrip()), len(draft.text.rstrip())
    return draft.text[:start] + text + draft.text[end:]


def _given(encoded: EncodedText, terms: Sequence[range]) -> list[_Given]:
    given = []
    for at, (token, text, end) in enumerate(
        zip(encoded.tokens, encoded.chunks, encoded.ends, strict=True)
    ):
        start = end - len(text)
        edges = [term.start - start for term in terms if start <= term.start < end]
        edges += [term.stop - start for term in terms if start < term.stop <= end]
        given.append(_Given(token, text, not at, edges))
    return given


def _aligned(tokens: list[int], draft: EncodedText | None) -> list[int]:
    """Find each token's origin by aligning with the draft, for a family that does not track it."""
    origins = [0] * len(tokens)
    for block in LCSseq.opcodes(draft.tokens if draft else [], tokens):
        if block.tag == "equal":
            origins[block.dest_start : block.dest_end] = range(
                block.src_start + 1, block.src_end + 1
            )
    return origins


def _deleted_space(draft: list[_Given], after: int, kept: set[int]) -> str:
    """Return the first line break or wide space of the deleted tokens after number `after`."""
    spaces = []
    for origin, given in enumerate(draft[after:], after + 1):
        if origin in kept:
            break
        spaces.append(given.text[: len(given.text) - len(given.text.lstrip())])
    breaks = [space for space in spaces if "\n" in space]
    return next(iter(breaks or [space for space in spaces[:1] if space[1:] or space == "\t"]), "")


def _set_apart(text: str, offsets: list[int]) -> str:
    """Insert a space at each of the `offsets` that is inside a word, so that terms stay whole.

    The decoder checks one token at a time, and so misses that `.` and `x` together extend a word.
    """
    edges = word_edges(text) if offsets else set()
    for at in sorted(set(offsets) - edges, reverse=True):
        around = text[max(at - 1, 0) : at + 1]
        if not any(is_unspaced(character) or character.isspace() for character in around):
            text = f"{text[:at]} {text[at:]}"
    return text
