"""Text to the tokens of one vocabulary, with the place of each token in that text."""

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

_LONGEST_WORD = 100  # Spelling a word in subwords takes the square of its length.


@dataclass(frozen=True)
class EncodedText:
    """A text and its tokens, which may have lost some of it: spacing, or unknown characters."""

    text: str
    tokens: Sequence[int]
    vocabulary: Vocabulary

    @classmethod
    def of_tokens(cls, tokens: Sequence[int], vocabulary: Vocabulary) -> "EncodedText":
        return cls(on_one_line("".join(vocabulary.surfaces(tokens))).strip(" "), tokens, vocabulary)

    @functools.cached_property
    def ends(self) -> list[int]:
        """The offset in the text after each token. White space goes with the token after it."""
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
            if surface.isspace() and passed < len(places):  # a token that is itself that space
                end = places[passed]
            ends.append(max(end, ends[-1]))
        return ends[1:]

    @functools.cached_property
    def chunks(self) -> list[str]:
        """The text of each token. Only white space at the very end belongs to none."""
        return [self.text[start:end] for start, end in itertools.pairwise([0, *self.ends])]

    def tokens_at(self, span: range) -> range:
        """The positions of the tokens that spell any of these characters, with a lone word mark."""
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
        """`encode` takes the tokenizer's place: it turns text into symbols, parted by spaces."""
        self.vocabulary, self.tokenizer, self.language = vocabulary, tokenizer, language
        self.encode = encode

    def __call__(self, text: str) -> EncodedText:
        return EncodedText(text, self._tokens(text, starts_word=True), self.vocabulary)

    def term(self, text: str) -> EncodedText:
        """As it would stand inside a sentence."""
        return EncodedText(
            text, self._tokens(text, starts_word=self.is_spaced(text)), self.vocabulary
        )

    def is_spaced(self, term: str) -> bool:
        """Whether a term has spaces around it. Its script tells, where the language is unknown."""
        if not writes_spaces(self.language):
            return False
        return not is_unspaced(term[:1]) or bool(english_name(self.language))

    def space_between(self, left: str, right: str) -> str:
        """What parts a term from the text beside it."""
        return (
            ""
            if is_unspaced(left[-1:]) and is_unspaced(right)
            else " " * writes_spaces(self.language)
        )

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
