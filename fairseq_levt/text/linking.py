"""Finds what became of each passage in a later version of a text, also if it moved."""

import bisect
import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz import fuzz, process

from fairseq_levt.text.merging import equal_items
from fairseq_levt.text.sentence_alignment import align_sentences

_MOVED_AND_CHANGED = 70  # the least similarity, in per cent, of two passages in different places
_FOR_A_NEIGHBOUR = 10  # the similarity that a link gives up so that its neighbour finds a partner
_MOST_COMPARISONS = 50_000
_MOST_UNEQUAL_LENGTHS = 2.5  # of two passages that only their position links


class Link(NamedTuple):
    """The positions of some old passages, and of the new ones that they became."""

    old: list[int]
    new: list[int]
    is_alike: bool = True  # They share words. If not, one stands in the other's place.


def link_passages(old: Sequence[str], new: Sequence[str]) -> list[Link]:
    """Link two lists of passages in one language. A passage that came or went is in no link."""
    anchors = equal_items(old, new)
    links = [Link([at], [to]) for at, to in anchors]
    waiting = collections.defaultdict[str, collections.deque[int]](collections.deque)
    gone, come = _unlinked(links, len(old), len(new))
    for at in gone:
        waiting[old[at]].append(at)
    links += [Link([waiting[new[to]].popleft()], [to]) for to in come if waiting[new[to]]]
    free = list(map(set, _unlinked(links, len(old), len(new))))
    nearby = [
        link
        for first, last in itertools.pairwise([(-1, -1), *anchors, (len(old), len(new))])
        for link in _aligned(
            old, new, *([k for k in range(first[s], last[s]) if k in free[s]] for s in (0, 1))
        )
    ]
    links += [link for link in nearby if link.is_alike]
    further = _aligned(old, new, *_unlinked(links, len(old), len(new)))
    links += [link for link in further if similarity(old, new, link) >= _MOVED_AND_CHANGED]
    gone, come = _unlinked(links, len(old), len(new))
    choices = {to: new[to] for to in come}
    for at in gone:
        best = process.extractOne(
            old[at], choices, scorer=fuzz.ratio, score_cutoff=_MOVED_AND_CHANGED
        )
        if best:
            links.append(Link([at], [best[2]]))
            del choices[best[2]]
    free = list(map(set, _unlinked(links, len(old), len(new))))
    links += [each for each in nearby if each.old[0] in free[0] and each.new[0] in free[1]]
    _add_contained(links, old, new)
    return links


def similarity(old: Sequence[str], new: Sequence[str], link: Link) -> float:
    """Return the share of characters that a link's two sides have in common, in per cent."""
    return fuzz.ratio(" ".join(old[at] for at in link.old), " ".join(new[at] for at in link.new))


def _add_contained(links: list[Link], old: Sequence[str], new: Sequence[str]) -> None:
    """Add each unlinked passage to a changed link whose other side now holds its words."""
    texts = old, new
    changed = [link for link in links if old[link.old[0]] != new[link.new[0]]]
    for side, unlinked in enumerate(_unlinked(links, len(old), len(new))):
        sides = [(link.old, link.new) if side == 0 else (link.new, link.old) for link in changed]
        hosts = [" ".join(texts[1 - side][at] for at in other) for _, other in sides]
        for at in unlinked if len(unlinked) * len(hosts) <= _MOST_COMPARISONS else ():
            text = texts[side][at]
            for (own, _), host in zip(sides, hosts, strict=True):
                room = len(host) - sum(len(texts[side][k]) for k in own)
                if 20 < len(text) < 2 * room and fuzz.partial_ratio(text, host, score_cutoff=90):
                    bisect.insort(own, at)
                    break


def _unlinked(links: Sequence[Link], old: int, new: int) -> tuple[list[int], list[int]]:
    gone = set(range(old)).difference(*(link.old for link in links))
    come = set(range(new)).difference(*(link.new for link in links))
    return sorted(gone), sorted(come)


def _aligned(
    old: Sequence[str], new: Sequence[str], gone: list[int], come: list[int]
) -> Iterator[Link]:
    """Link the changed passages between two that did not change."""
    if not (gone and come):
        return
    ours, theirs = [old[at] for at in gone], [new[to] for to in come]
    beads = align_sentences(ours, theirs)
    matches = [Link([*bead.left], [*bead.right]) for bead in beads if bead.is_match]
    spare = list(map(set, _unlinked(matches, len(ours), len(theirs))))
    matches = [_trimmed(ours, theirs, link, spare) for link in matches]
    ends = Link([-1], [-1]), Link([len(gone)], [len(come)])
    for before, after in itertools.pairwise([ends[0], *matches, ends[1]]):
        left, right = (
            range(before.old[-1] + 1, after.old[0]),
            range(before.new[-1] + 1, after.new[0]),
        )
        for at, to in _by_position(ours, theirs, left, right):
            yield Link([gone[at]], [come[to]], is_alike=False)
    yield from (Link([gone[k] for k in m.old], [come[k] for k in m.new]) for m in matches)


def _trimmed(old: Sequence[str], new: Sequence[str], link: Link, spare: list[set[int]]) -> Link:
    """Take from a link a first or last passage, such as a heading, that does not belong in it.

    That is so if the link is better without it, or if a `spare` passage stands opposite to it.
    """
    best, score = link, similarity(old, new, link) if len(link.old + link.new) > 2 else 100
    for cut, edge, step in ((slice(1, None), 0, -1), (slice(-1), -1, 1)):
        for option, has_partner in (
            (Link(link.old[cut], link.new), link.new[edge] + step in spare[1]),
            (Link(link.old, link.new[cut]), link.old[edge] + step in spare[0]),
        ):
            if option.old and option.new:
                own = similarity(old, new, option) + _FOR_A_NEIGHBOUR * has_partner
                best, score = (option, own) if own > score else (best, score)
    return link if best is link else _trimmed(old, new, best, spare)


def _by_position(
    old: Sequence[str], new: Sequence[str], left: range, right: range
) -> Iterator[tuple[int, int]]:
    """Pair passages that share no words in their order, as far as their lengths allow."""
    for at in left:
        for to in right:
            # A few characters are added to each, since short passages vary the most.
            sizes = sorted((len(old[at]) + 10, len(new[to]) + 10))
            if sizes[1] < _MOST_UNEQUAL_LENGTHS * sizes[0]:
                yield at, to
                right = range(to + 1, right.stop)
                break
