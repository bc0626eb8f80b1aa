"""Chooses the best translations of a segment from the candidates of its sentences."""

from collections.abc import Sequence

from fairseq_levt.translation.pipeline.sentence import Outcome


def best_combinations(
    sentences: Sequence[Sequence[Outcome]], count: int
) -> list[tuple[float, list[Outcome]]]:
    """Return up to `count` ways to take one outcome from each sentence, with scores, best first.

    A combination's score is the mean of its sentences' scores. Each sentence is weighted by the
    length of its best outcome, so the best outcomes always make the best combination.
    """
    lengths = [len(outcomes[0].hypothesis.tokens) for outcomes in sentences]
    if not any(lengths):
        return [(sentences[0][0].hypothesis.score, [outcomes[0] for outcomes in sentences])]
    total = sum(lengths)
    best: list[tuple[float, list[Outcome]]] = [(0.0, [])]
    for outcomes, length in zip(sentences, lengths, strict=True):
        longer = [
            (score + (length / total * each.hypothesis.score if length else 0), [*chosen, each])
            for score, chosen in best
            for each in _distinct(outcomes)[:count]
        ]
        best = sorted(longer, key=lambda combination: -combination[0])[:count]
    return best


def _distinct(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Drop each alternative that is empty, or has the text of a better outcome."""
    found = {outcomes[0].text: outcomes[0]}
    for outcome in outcomes[1:]:
        if outcome.text:
            found.setdefault(outcome.text, outcome)
    return list(found.values())
