"""Makes synthetic fuzzy matches, by changing a few phrases on both sides of a training pair.

A real match also differs from the reference wherever two translators chose differently. A synthetic
match differs only where the sources do, so the model learns to edit only there.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_levt.models.augmentation.aligner import Link, WordAligner
from fairseq_levt.models.augmentation.terms import replaced
from fairseq_levt.text.phrases import overlap

_CHANGES_IN_A_PAIR = (1, 1, 1, 2, 2, 3)
_LINKS_IN_A_PHRASE = (1, 1, 1, 1, 2, 2, 3, 5)
_CHANGES = {"replace": 6, "omit": 2, "add": 2}
_MAX_CHANGED = 0.5  # the largest share of a source's tokens that one phrase may have


class Pair(NamedTuple):
    source: Sequence[int]
    target: Sequence[int]


def synthetic_matches(
    pairs: Sequence[Pair], aligner: WordAligner, draw: random.Random
) -> list[Pair | None]:
    """Make a match for each pair with phrases from the others, or None if it has no links."""
    phrases = [_phrases(pair, aligner.links(*pair), draw) for pair in pairs]
    donors = [
        Pair(*(tokens[span.start : span.stop] for tokens, span in zip(pair, link, strict=True)))
        for pair, own in zip(pairs, phrases, strict=True)
        for link in own
    ]
    return [
        _changed(pair, own, donors, draw) if own else None
        for pair, own in zip(pairs, phrases, strict=True)
    ]


def _changed(pair: Pair, phrases: list[Link], donors: list[Pair], draw: random.Random) -> Pair:
    edits: tuple[list[tuple[range, Sequence[int]]], ...] = ([], [])
    for phrase in phrases:
        (change,) = draw.choices(list(_CHANGES), list(_CHANGES.values()))
        donor = Pair((), ()) if change == "omit" else draw.choice(donors)
        for side, span, tokens in zip(edits, phrase, donor, strict=True):
            side.append((span[:0] if change == "add" else span, tokens))
    return Pair(*map(replaced, pair, edits))


def _phrases(pair: Pair, links: list[Link], draw: random.Random) -> list[Link]:
    """Choose a few random phrase pairs that do not overlap, and that no other link crosses."""
    found: list[Link] = []
    for first in draw.sample(range(len(links)), min(len(links), draw.choice(_CHANGES_IN_A_PAIR))):
        run = links[first : first + draw.choice(_LINKS_IN_A_PHRASE)]
        phrase = Link(
            range(run[0].source.start, run[-1].source.stop),
            range(min(link.target.start for link in run), max(link.target.stop for link in run)),
        )
        others = [link for link in links if link not in run] + found
        is_apart = not any(any(map(overlap, phrase, other)) for other in others)
        if is_apart and len(phrase.source) <= _MAX_CHANGED * len(pair.source):
            found.append(phrase)
    return found
