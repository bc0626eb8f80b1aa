"""For each source token, the target tokens that a translation of it may need."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

Sentences = Sequence[Sequence[int]]
MOST_SENTENCES = 200_000
_FOR_EACH_SOURCE = 30
_UNLIKELY = 0.002  # A translation below this probability is left out, even from a short list.
_FOR_ALL = 150  # the commonest target tokens
_ROUNDS = 3
_SENTENCES_AT_ONCE = 4000


def learn_shortlist(
    sources: Sentences, targets: Sentences, sizes: tuple[int, int], *, is_joint: bool
) -> dict[str, np.ndarray]:
    """The `tokens` of all lists, and where each `starts`. The last list serves every sentence.

    They are the likeliest translations by IBM Model 1. `sizes` are the two vocabularies'.
    """

    def cells() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each pair of tokens that share a sentence, as one number, and its target's place."""
        for start in range(0, len(sources), _SENTENCES_AT_ONCE):
            part, keys, places, done = slice(start, start + _SENTENCES_AT_ONCE), [], [], 0
            for source, target in zip(sources[part], targets[part], strict=True):
                rows, columns = (np.array(side, np.int64) for side in (source, target))
                keys.append((rows[:, None] * sizes[1] + columns).ravel())
                places.append(np.tile(np.arange(done, done := done + len(target)), len(source)))
            yield np.concatenate(keys), np.concatenate(places)

    pairs = np.zeros(0, np.int64)
    for keys, _ in cells():
        pairs = np.sort(np.concatenate([pairs, keys]))
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    given, translations = np.divmod(pairs, sizes[1])
    probabilities = np.ones(len(pairs))
    for _ in range(_ROUNDS):
        counts = np.zeros(len(pairs))
        for keys, places in cells():
            weights = probabilities[entries := pairs.searchsorted(keys)]
            counts += np.bincount(
                entries, weights / np.bincount(places, weights)[places], len(pairs)
            )
        probabilities = counts / np.bincount(given, counts)[given]

    frequencies = np.bincount([token for target in targets for token in target], minlength=sizes[1])
    common = np.argsort(-frequencies, kind="stable")[:_FOR_ALL]
    order = np.lexsort((-probabilities, given))
    order = order[(probabilities[order] > _UNLIKELY) & ~np.isin(translations[order], common)]
    firsts = given[order].searchsorted(np.arange(sizes[0] + 1))
    lists = [
        [*translations[order[first:stop][:_FOR_EACH_SOURCE]], *[token] * is_joint]
        for token, (first, stop) in enumerate(itertools.pairwise(firsts))
    ]
    lists.append(list(common))
    return {
        "shortlist.tokens": np.array([token for own in lists for token in own], np.int32),
        "shortlist.starts": np.cumsum([0, *map(len, lists)], dtype=np.int32),
    }
