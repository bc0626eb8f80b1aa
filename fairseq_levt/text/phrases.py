"""Finds a phrase in a text, matching whole words only."""

import unicodedata
from collections.abc import Callable, Iterator

from fairseq_levt.text.words import without_invisibles, word_spans

# Tests whether a word of a phrase matches a word of a text.
Same = Callable[[str, str], bool]


class Words:
    """A text split into words and punctuation, with Unicode and apostrophes normalised."""

    def __init__(self, text: str) -> None:
        self.spans = word_spans(text)
        self.words = [_normalised(text[span.start : span.stop]) for span in self.spans]

    def __len__(self) -> int:
        return len(self.words)

    def holds(self, phrase: "Words", at: int, same: Same | None = None) -> bool:
        """Tell if `phrase` starts at word `at`: exactly, capitalised, or according to `same`."""
        if not phrase or at + len(phrase) > len(self):
            return False
        for offset, wanted in enumerate(phrase.words):
            word = self.words[at + offset]
            is_capitalised = not offset and word == capitalised(wanted)
            if not (word == wanted or is_capitalised or (same and same(wanted, word))):
                return False
            if offset and self._is_apart(at + offset) != phrase._is_apart(offset):
                return False
        return True

    def find(self, phrase: "Words", same: Same | None = None) -> Iterator[range]:
        """Yield the character range of each occurrence of `phrase`."""
        return (
            self.span(at, len(phrase)) for at in range(len(self)) if self.holds(phrase, at, same)
        )

    def span(self, first: int, count: int) -> range:
        return range(self.spans[first].start, self.spans[first + count - 1].stop)

    def _is_apart(self, word: int) -> bool:
        return self.spans[word - 1].stop < self.spans[word].start


def _normalised(word: str) -> str:
    return unicodedata.normalize("NFC", without_invisibles(word)).replace("\u2019", "'")


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
