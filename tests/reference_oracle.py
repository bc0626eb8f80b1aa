"""A slow and plain implementation of the edit oracle, for tests to compare with."""

from collections.abc import Sequence


def align_pair(hypothesis: Sequence[int], target: Sequence[int]) -> list[int]:
    """Compute `align` for one unpadded pair."""
    # longest[i][j] is the LCS length of hypothesis[i:] and target[j:].
    longest = [[0] * (len(target) + 1) for _ in range(len(hypothesis) + 1)]
    for i in reversed(range(len(hypothesis))):
        for j in reversed(range(len(target))):
            matched = longest[i + 1][j + 1] + (hypothesis[i] == target[j])
            longest[i][j] = max(matched, longest[i + 1][j], longest[i][j + 1])

    kept, cursor = [], 0
    for i, token in enumerate(hypothesis):
        optimal = (
            j
            for j in range(cursor, len(target))
            if target[j] == token and longest[i + 1][j + 1] + 1 == longest[i][cursor]
        )
        kept.append(next(optimal, -1))
        cursor = max(cursor, kept[-1] + 1)
    return kept
