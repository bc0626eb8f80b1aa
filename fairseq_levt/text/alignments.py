"""Word alignments in the Pharaoh format, and the fertilities that follow from them."""

import re
from collections.abc import Sequence

from fairseq_levt.errors import LevtError
from fairseq_levt.text.subwords.pieces import WORD_MARK

Link = tuple[int, int]  # a source position and a target position, from 0
_LINK = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


def parse_links(line: str) -> list[Link]:
    links = []
    for field in line.split():
        if not (match := _LINK.fullmatch(field)):
            raise LevtError(f"{field[:20]!r} is not a link; write links as in '0-0 1-2'.")
        links.append((int(match[1]), int(match[2])))
    return links


def between_pieces(
    links: Sequence[Link], source: Sequence[str], target: Sequence[str]
) -> list[Link]:
    """Turn word links into subword links, spreading a target word's pieces over its source's."""
    source_words, target_words = _words(source), _words(target)
    found = []
    for i, j in links:
        if i >= len(source_words) or j >= len(target_words):
            raise LevtError(
                f"the link {i}-{j} does not fit {len(source_words)} source and "
                f"{len(target_words)} target words; align the same text, split at spaces, "
                "count from 0, and put the source first."
            )
        ours, theirs = source_words[i], target_words[j]
        found += [(ours[k * len(ours) // len(theirs)], piece) for k, piece in enumerate(theirs)]
    return found


def fertilities(links: Sequence[Link], source_length: int, target_length: int) -> list[int]:
    """Count the target tokens that each source token produces. The last count is for `</s>`.

    A target token counts for the first source token that it is linked to. An unlinked token goes
    with the token before it, or with the first linked token. Without any link, the tokens are
    spread evenly.
    """
    owners = {j: i for i, j in sorted(links, reverse=True)}
    owners = owners or {j: j * source_length // target_length for j in range(target_length)}
    counts = [0] * (source_length + 1)
    owner = owners[min(owners)] if owners else 0
    for j in range(target_length):
        owner = owners.get(j, owner)
        counts[owner] += 1
    return counts


def _words(pieces: Sequence[str]) -> list[range]:
    starts = [i for i, piece in enumerate(pieces) if piece.startswith(WORD_MARK)]
    return list(map(range, starts, [*starts[1:], len(pieces)]))
