"""French typography: no-break spaces in an output, and a writer's own habits in an edited draft.

French sets several marks off with a space, at which a line must not break. Writers differ in that
space, in their apostrophes and in their quotation marks, while a model knows only the forms of its
training text. So the model is shown each mark in its own form, and the result gets the writer's.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import regex
from rapidfuzz.distance import LCSseq

from fairseq_levt.text.corrections import Correction, apply_corrections
from fairseq_levt.text.phrases import overlap
from fairseq_levt.text.subwords.pieces import WORD_MARK
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.words import base_language, rough_words

_NO_BREAK_SPACE = "\u00a0"  # It is in more fonts and charsets than the narrow one.
_SPACES = " \u00a0\u202f\u2009"
_SPACE = regex.compile(f"[{_SPACES}]")
_IN_A_WORD = r"\w\p{Private_Use}"  # A mask is a private-use character.
_ENDS_A_CLAUSE = rf"(?![{_IN_A_WORD}/\\=])"  # unlike the signs in `16:9`, `http://` and `!=`
_KINDS = {
    "apostrophe": r"(?<=\p{L})['\u2019](?=\S)",
    "opening": f"[«“][{_SPACES}]?",
    "closing": rf"(?<=\S)[{_SPACES}]?[»”]",
    "colon": rf"(?<=[^\s(\[:])[{_SPACES}]?:{_ENDS_A_CLAUSE}(?!:)",
    "stop": rf"(?<=[^\s(\[])[{_SPACES}]?[;!?]++{_ENDS_A_CLAUSE}",
    "unit": rf"(?<=[\d\p{{Private_Use}}])[{_SPACES}]?[%‰€$£](?![{_IN_A_WORD}])",
    "thousands": rf"(?<=(?<![\w.,])\d{{1,3}})[{_SPACES}](?=\d{{3}}(?!\d))",
}
_MARK = regex.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
# Most sentences have none of these, and looking for them is much faster.
_MAY_HAVE_A_SPACED_MARK = re.compile(r'[:;!?«»“”"%‰€$£]|\d \d')
_HAVE_SEVERAL_SIGNS = ("apostrophe", "opening", "closing")  # The others differ only in their space.
# A few words are never elided before, as in `le onze`, `la une` and `de a à z`.
_HIATUS = re.compile(
    r"(?<![\w'\u2019-])(?!(?:l[ae] une?|[dl]e \w)\b)([dDjJlLmnNsSt]|[qQ]u)(?:e|(?<=[lL])a) "
    r"(?!onz|oui\b|ouate)(?=([aàâeéèêiîoôœuû]\w*|y\b))"
)


class _Mark(NamedTuple):
    """A sign whose form depends on the writer, with the space that sets it off."""

    kind: str
    place: range
    text: str

    @property
    def sign(self) -> str:
        return self.text.strip(_SPACES)

    def written_like(self, other: "_Mark") -> str:
        """Return this mark in the form of another of its kind."""
        if self.kind in _HAVE_SEVERAL_SIGNS:
            return other.text
        return other.text.removesuffix(other.sign) + self.sign


class FrenchTypography:
    """Converts French text to the typography that a model was trained on.

    The vocabulary shows what that is: it has the piece `▁?` if the training text often had an
    ordinary space before a question mark, and it lists the commoner apostrophe first.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        tokens = vocabulary.tokens
        self._spaced_signs = {sign for sign in "»:;!?%‰€$£" if WORD_MARK + sign in tokens}
        self._apostrophe = min("'\u2019", key=lambda sign: tokens.get(sign, len(tokens)))

    @classmethod
    def of(cls, vocabulary: Vocabulary, language: str) -> "FrenchTypography | None":
        """Return None for another language, and for a vocabulary of tokenised words."""
        is_french = base_language(language) == "fr" and vocabulary.has_pieces
        return cls(vocabulary) if is_french else None

    def for_the_model(self, text: str) -> str:
        """Return a text with each mark in the model's own form."""
        text = _rewritten(text, [(mark, self._usual_form(mark)) for mark in _find_marks(text)])[0]
        return _SPACE.sub(" ", text) if self._spaced_signs else text

    def elide(
        self, text: str, given: str, fixed: Sequence[range], places: Sequence[range]
    ) -> tuple[str, list[range]]:
        """Make the elisions that a model has missed, such as `ne impose` to `n'impose`.

        Two words stay apart if the user has `given` them so, or if either is `fixed`. Returns the
        new text, and where the `places` are in it.
        """
        forms = [
            (_Mark("elision", range(*found.span()), found[0]), found[1] + self._apostrophe)
            for found in _HIATUS.finditer(text)
            if found[0] + found[2] not in given
            and not any(overlap(range(found.start(), found.end(2)), other) for other in fixed)
        ]
        return _rewritten(text, forms, places)

    def _usual_form(self, mark: _Mark) -> str:
        if mark.kind == "apostrophe":
            return self._apostrophe
        if mark.kind in ("opening", "closing") and "»" in self._spaced_signs:
            return "« " if mark.kind == "opening" else " »"
        return f" {mark.sign}" if mark.sign[:1] in self._spaced_signs else mark.text


def typeset(
    text: str, draft: str, fixed: Sequence[range], places: Sequence[range]
) -> tuple[str, list[range]]:
    """Give the marks of a French output their final form.

    A mark that the draft has too is written as it was there, and a new one like the draft's first
    of its kind. Any other keeps the model's form, with a no-break space for an ordinary one.

    Args:
        text: the output.
        draft: what a person wrote, if the output is an edited draft or match; otherwise empty.
        fixed: the characters of the output that must not change, such as code and terms.
        places: any ranges of the output.

    Returns:
        The new text, and where the `places` are in it.
    """
    may_change = text != draft if draft else _MAY_HAVE_A_SPACED_MARK.search(text)
    if not (may_change and (marks := _find_marks(text))):
        return text, list(places)
    drafted = _find_marks(draft)
    kept = _kept_marks(draft, drafted, text, marks) if drafted else {}
    habits = {mark.kind: mark for mark in reversed(drafted)}
    spaces = (space for mark in drafted for space in mark.text if space in _SPACES)
    space = next(spaces, _NO_BREAK_SPACE)

    def final_form(mark: _Mark) -> str:
        example = kept.get(mark) or habits.get(mark.kind)
        return mark.written_like(example) if example else mark.text.replace(" ", space)

    free = (mark for mark in marks if not any(overlap(mark.place, other) for other in fixed))
    return _rewritten(text, [(mark, final_form(mark)) for mark in free], places)


def _find_marks(text: str) -> list[_Mark]:
    return [
        _Mark(str(found.lastgroup), range(*found.span()), text[found.start() : found.end()])
        for found in _MARK.finditer(_with_directed_quotes(text))
    ]


def _with_directed_quotes(text: str) -> str:
    """Make each straight quotation mark open or close, by its neighbours or else by its turn."""
    directed, *pieces = text.split('"')
    opens = False
    for after in pieces:
        may_open = directed[-1:] in f"{_SPACES}\n(['\u2019"
        may_close = after[:1] in f"{_SPACES}\n)].,:;!?"
        opens = not opens if may_open == may_close else may_open
        directed += ("“" if opens else "”") + after
    return directed


def _kept_marks(
    draft: str, drafted: Sequence[_Mark], text: str, marks: Sequence[_Mark]
) -> dict[_Mark, _Mark]:
    """Map each mark of an output to the draft's mark that it stems from, if there is one."""
    old, new = _units(draft, drafted), _units(text, marks)
    keys = ([f" {u.kind}" if isinstance(u, _Mark) else u for u in side] for side in (old, new))
    pairs = itertools.chain.from_iterable(
        zip(new[block.b : block.b + block.size], old[block.a : block.a + block.size], strict=True)
        for block in LCSseq.editops(*keys).as_matching_blocks()
    )
    return {a: b for a, b in pairs if isinstance(a, _Mark) and isinstance(b, _Mark)}


def _units(text: str, marks: Sequence[_Mark]) -> list[str | _Mark]:
    """Split a text into its marks and the words between them."""
    units, done = list[str | _Mark](), 0
    for mark in marks:
        units += [*rough_words(text[done : mark.place.start]), mark]
        done = mark.place.stop
    return [*units, *rough_words(text[done:])]


def _rewritten(
    text: str, forms: Sequence[tuple[_Mark, str]], places: Sequence[range] = ()
) -> tuple[str, list[range]]:
    """Give marks new forms. Return the text, and the `places`, which move with it."""
    changes = [Correction(mark.place.start, mark.place.stop, form) for mark, form in forms]

    def moved(at: int) -> int:
        return at + sum(len(form) - (end - start) for start, end, form in changes if end <= at)

    return apply_corrections(text, changes), [range(moved(p.start), moved(p.stop)) for p in places]
