"""Encodes text as tokens, and finds the characters of the text that each token covers."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from fairseq_levt.text.languages import english_name
from fairseq_levt.text.lines import clean
from fairseq_levt.text.pieces import on_one_line
from fairseq_levt.text.symbols import UNK
from fairseq_levt.text.tokenizer import BaseTokenizer
from fairseq_levt.text.vocabulary import Vocabulary
from fairseq_levt.text.words import is_unspaced, writes_spaces

_LONGEST_WORD = 100  # The time to split a word into subwords grows with the square of this.


@dataclass(frozen=True)
class EncodedText:
    """A text with its tokens. The tokens alone may lose its spacing and unknown characters."""

    text: str
    tokens: Sequence[int]
    vocabulary: Vocabulary

    @classmethod
    def of_tokens(cls, tokens: Sequence[int], vocabulary: Vocabulary) -> "EncodedText":
        return cls(on_one_line("".join(vocabulary.surfaces(tokens))).strip(" "), tokens, vocabulary)

    @functools.cached_property
    def ends(self) -> list[int]:
        """Return the character offset at which each token ends. Spaces go with the next token."""
        spaced = self.vocabulary.surfaces(self.tokens)
        surfaces = ["".join(surface.split()) for surface in spaced]
        written, wanted = "".join(surfaces), "".join(self.text.split())
        moved = list(range(len(written) + 1))
        for block in Levenshtein.opcodes(written, wanted) if written != wanted else ():
            for at in range(block.src_start + 1, block.src_end):
                moved[at] = min(block.dest_start + at - block.src_start, block.dest_end)
            moved[block.src_end] = block.dest_end
        moved[0], moved[-1] = 0, len(wanted)
        places = [at for at, character in enumerate(self.text) if not character.isspace()]
        ends = [0]
        for surface, count in zip(spaced, itertools.accumulate(map(len, surfaces)), strict=True):
            passed = moved[count]
            end = places[passed - 1] + 1 if passed else 0
            if surface.isspace() and passed < len(places):  # This token is the space itself.
                end = places[passed]
            ends.append(max(end, ends[-1]))
        return ends[1:]

    @functools.cached_property
    def chunks(self) -> list[str]:
        """Return the part of the text that each token covers. Trailing spaces are left out."""
        return [self.text[start:end] for start, end in itertools.pairwise([0, *self.ends])]

    def tokens_at(self, span: range) -> range:
        """Return the positions of the tokens that cover `span`, with any lone `▁` before them."""
        first = bisect.bisect_right(self.ends, span.start)
        while first and not self.chunks[first - 1].strip():
            first -= 1
        return range(first, min(bisect.bisect_left(self.ends, span.stop) + 1, len(self.tokens)))


class TextEncoder:
    def __init__(
        self,
        vocabulary: Vocabulary,
        tokenizer: BaseTokenizer | None,
        language: str,
        encode: Callable[[str], str] | None = None,
    ) -> None:
        """Set up one language's encoding. `encode` replaces the tokenizer, if it is given."""
        self.vocabulary, self.tokenizer, self.language = vocabulary, tokenizer, language
        self.encode = encode

    def __call__(self, text: str) -> EncodedText:
        return EncodedText(text, self._tokens(text, starts_word=True), self.vocabulary)

    def term(self, text: str) -> EncodedText:
        """Encode a term in the form that it has inside a sentence."""
        tokens = self._tokens(text, starts_word=self.is_spaced(text))
        return EncodedText(text, tokens, self.vocabulary)

    def is_spaced(self, term: str) -> bool:
        """Whether a term needs spaces around it. For an unknown language, its script decides."""
        if not writes_spaces(self.language):
            return False
        return not is_unspaced(term[:1]) or bool(english_name(self.language))

    def space_between(self, left: str, right: str) -> str:
        """Return the space, if any, that separates a term from the text next to it."""
        if is_unspaced(left[-1:]) and is_unspaced(right):
            return ""
        return " " if writes_spaces(self.language) else ""

    def _tokens(self, text: str, *, starts_word: bool) -> list[int]:
        vocabulary = self.vocabulary
        if self.encode:
            symbols = [symbol for symbol in self.encode(clean(text)).split(" ") if symbol]
        elif self.tokenizer:
            symbols = self.tokenizer.pieces(text, starts_word=starts_word)
        else:
            return [token for word in clean(text).split() for token in self._subwords(word)]
        return list(map(vocabulary.index, symbols))

    def _subwords(self, word: str) -> list[int]:
        token = self.vocabulary.index(word)
        stays_whole = token != UNK or len(word) > _LONGEST_WORD
        return [token] if stays_whole else self.vocabulary.subwords(word)
