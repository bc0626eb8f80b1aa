"""Turns the edits of one sentence, which are on tokens, into steps on the text that a user sees.

The model sees masks in place of protected spans, and does not see some tags and symbols at all. So
each token gets its text from the draft or from the finished output, and keeps it through the edits.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.text.diffs import Diff
from fairseq_levt.text.markup.spans import ANY_MASK
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import PLACEHOLDER
from fairseq_levt.translation.pipeline.sentence import Sentence


@dataclass(frozen=True)
class Span:
    action: Literal["keep", "delete", "insert"]
    text: str  # with the space before it
    # Of the change that it belongs to; a replacement's two spans have the same.
    probability: float | None = None
    tokens: int = 0  # how many the model deleted or inserted; 0 if it did neither
    gain: float | None = None  # by how much its edit raised the sentence's score

    @property
    def evidence(self) -> str:
        """The probability and the gain of its change, as far as they are known."""
        probability = [] if self.probability is None else [f"{self.probability:.0%}"]
        return ", ".join(probability + ([] if self.gain is None else [f"gain {self.gain:.1f}"]))

    @property
    def words(self) -> str:
        return self.text.lstrip(" ")

    @property
    def space(self) -> str:
        return self.text.removesuffix(self.words)


@dataclass(frozen=True)
class Step:
    spans: list[Span]  # Without the deleted ones, they spell the `text`.
    text: str


def steps_of(sentence: Sentence) -> list[Step]:
    """Return the steps from a sentence's draft, or from nothing, to its output."""
    outcome, vocabulary = sentence.outcomes[0], sentence.target_encoder.vocabulary
    if not (sentence.segment.source or outcome.hypothesis.tokens or sentence.draft):  # a blank
        return []
    first = list(sentence.draft.tokens) if sentence.draft else []
    edits = _all_edits(first, outcome.hypothesis)
    # The text of each token before each edit, and after the last.
    states = [token_texts(first, draft_text(sentence) if first else "", vocabulary)]
    states += [[*_surfaces(edit.before, vocabulary), ""] for edit in edits[1:]]
    states += [token_texts(edits[-1].after, outcome.text, vocabulary)]
    for number in reversed(range(1, len(edits))):
        for old, new in _kept(edits[number]):
            states[number][old] = states[number + 1][new]
    for number, edit in enumerate(edits[:-1]):
        for old, new in _kept(edit):
            states[number + 1][new] = states[number][old]
    for state in states[1:-1]:
        state[0] = state[0].lstrip(" ")
    return [
        Step(_spans(edit, before, after), "".join(after))
        for edit, (before, after) in zip(edits, itertools.pairwise(states), strict=True)
        if "".join(before) != "".join(after)
    ]


def draft_text(sentence: Sentence) -> str:
    if not sentence.draft:
        return sentence.replaced_draft
    return sentence.written_draft or sentence.masked.source


def token_texts(tokens: Sequence[int], text: str, vocabulary: Vocabulary) -> list[str]:
    """Divide a finished `text` among its tokens. An extra last piece has it if there are none."""
    if not tokens:
        return [text]
    surfaces = vocabulary.surfaces(tokens)
    diff = Diff(_lower("".join(surfaces)), _lower(f" {text}"))
    cuts = [0]
    for end in itertools.accumulate(map(len, surfaces[:-1])):
        cuts.append(max(cuts[-1], diff.moved(end, goes_with_next=True) - 1))
    return [text[start:end] for start, end in itertools.pairwise([*cuts, len(text)])] + [""]


def _lower(text: str) -> str:
    """Change a text to lower case, and keep its length."""
    return "".join(character.lower()[0] for character in text)


def _surfaces(tokens: Sequence[int], vocabulary: Vocabulary) -> list[str]:
    return [ANY_MASK.sub("…", surface) for surface in vocabulary.surfaces(tokens)]


def _all_edits(tokens: list[int], hypothesis: Hypothesis) -> list[Edit]:
    """Return at least one edit: the model's, and those between them, such as adding a term."""
    edits = []
    for edit in hypothesis.edits:
        if edit.before != tokens:
            edits.append(Edit.between(tokens, edit.before))
        if edit.before != edit.after:
            edits.append(edit)
        tokens = edit.after
    if tokens != hypothesis.tokens or not edits:
        edits.append(Edit.between(tokens, hypothesis.tokens))
    return edits


def _kept(edit: Edit) -> Iterator[tuple[int, int]]:
    """Pair the old and the new position of each token that an edit keeps."""
    old = (at for at, is_deleted in enumerate(edit.deleted) if not is_deleted)
    new = (at for at, token in enumerate(edit.opened) if token != PLACEHOLDER)
    return zip(old, new, strict=True)


def _spans(edit: Edit, before: list[str], after: list[str]) -> list[Span]:
    spans, old_done, new_done = list[Span](), 0, 0
    changes = itertools.zip_longest(edit.changes(), edit.probabilities, edit.gains)
    for (old, new), probability, gain in changes:
        spans += _compared(before[old_done : old.start], after[new_done : new.start])
        deleted, inserted = before[old.start : old.stop], after[new.start : new.stop]
        spans.append(Span("delete", "".join(deleted), probability, len(old), gain))
        spans.append(Span("insert", "".join(inserted), probability, len(new), gain))
        old_done, new_done = old.stop, new.stop
    spans += _compared(before[old_done:], after[new_done:])
    return [span for span in spans if span.text]


def _compared(before: list[str], after: list[str]) -> Iterator[Span]:
    """Describe tokens that the model kept. Restoring the spans may still have changed them."""
    diff = Diff("".join(before), "".join(after))
    for is_kept, run in itertools.groupby(diff.pairs, lambda pair: diff.is_kept(*pair)):
        old, new = zip(*run, strict=True)
        yield Span("keep" if is_kept else "delete", diff.old[old[0].start : old[-1].stop])
        if not is_kept:
            yield Span("insert", diff.new[new[0].start : new[-1].stop])
