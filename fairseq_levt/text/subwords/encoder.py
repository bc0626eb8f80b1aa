"""Encodes text as tokens, and finds the characters of the text that each token covers."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import LCSseq

from fairseq_levt.text.caching import cached
from fairseq_levt.text.languages import english_name
from fairseq_levt.text.lines import clean
from fairseq_levt.text.subwords.alphabet import Alphabet
from fairseq_levt.text.subwords.pieces import on_one_line
from fairseq_levt.text.subwords.pretrained_tokenizer import PretrainedTokenizer
from fairseq_levt.text.subwords.tokenizer import BaseTokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import UNK
from fairseq_levt.text.typography import FrenchTypography
from fairseq_levt.text.words import is_unspaced, writes_spaces

_LONGEST_WORD = 100  # The time to split a word into subwords grows with the square of this.
_CACHED_WORDS = 1 << 15


@dataclass(frozen=True)
class EncodedText:
    """A text with its tokens. The tokens alone may lose its spacing and unknown characters."""

    text: str
    tokens: Sequence[int]
    vocabulary: Vocabulary

    @classmethod
    def of_tokens(cls, tokens: Sequence[int], vocabulary: Vocabulary) -> "EncodedText":
        return cls(on_one_line("".join(vocabulary.surfaces(tokens))).strip(" "), tokens, vocabulary)

    @cached
    def ends(self) -> list[int]:
        """Return the character offset at which each token ends. Spaces go with the next token."""
        spaced = self.vocabulary.surfaces(self.tokens)
        written, wanted = "".join(spaced).split(), self.text.split()
        if len(written) != len(wanted):
            written, wanted = ["".join(written)], ["".join(wanted)]
        moved = [0]  # how many characters of the text the first n of the tokens' characters cover
        for ours, theirs in zip(written, wanted, strict=True):
            start = moved[-1]
            moved += [start + count for count in _covered(ours, theirs)]
        places = [at for at, character in enumerate(self.text) if not character.isspace()]
        counts = itertools.accumulate(len("".join(surface.split())) for surface in spaced)
        ends = [0]
        for surface, count in zip(spaced, counts, strict=True):
            passed = moved[count]
            end = places[passed - 1] + 1 if passed else 0
            if surface.isspace() and passed < len(places):  # This token is the space itself.
                end = places[passed]
            ends.append(max(end, ends[-1]))
        return ends[1:]

    @cached
    def chunks(self) -> list[str]:
        """Return the part of the text that each token covers. Trailing spaces are left out."""
        return [self.text[start:end] for start, end in itertools.pairwise([0, *self.ends])]

    def tokens_at(self, span: range) -> range:
        """Return the positions of the tokens that cover `span`, with any lone `▁` before them."""
        first = bisect.bisect_right(self.ends, span.start)
        while first and not self.chunks[first - 1].strip():
            first -= 1
        return range(first, min(bisect.bisect_left(self.ends, span.stop) + 1, len(self.tokens)))


def _covered(written: str, wanted: str) -> list[int]:
    """Say how many characters of a `wanted` word are covered by each prefix of its tokens' text.

    What the tokens do not spell belongs to the unknown token among them, or to the one before.
    """
    if written == wanted:
        return list(range(1, len(written) + 1))
    covered, done, passed = [0], 0, 0
    sides = ([character.lower() for character in word] for word in (written, wanted))
    for start, other, size in LCSseq.editops(*sides).as_matching_blocks():
        covered += [min(passed + step, other) for step in range(1, start - done + 1)]
        covered[-1] = other if start else 0
        covered += range(other + 1, other + size + 1)
        done, passed = start + size, other + size
    return covered[1:]


class TextEncoder:
    """Turns one language's text into tokens."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        tokenizer: BaseTokenizer | None,
        language: str,
        encode: Callable[[str], str] | None = None,
        typography: FrenchTypography | None = None,
    ) -> None:
        """Set up one language's encoding.

        `encode` replaces the tokenizer. With a `typography`, the tokens spell each apostrophe,
        quotation mark and space as the model's training text did, whatever the text has.
        """
        self.vocabulary, self.tokenizer, self.language = vocabulary, tokenizer, language
        self.encode, self.typography = encode, typography
        self._can_read_word = functools.lru_cache(_CACHED_WORDS)(self._is_readable)

    @cached
    def alphabet(self) -> Alphabet:
        # A pretrained editor keeps a writer's marks, so it only needs to understand them.
        folds_typography = isinstance(self.tokenizer, PretrainedTokenizer)
        return Alphabet(self.vocabulary, self.language, folds_typography=folds_typography)

    def can_read(self, text: str) -> bool:
        """Return whether the model knows every character and subword of a text."""
        return all(map(self._can_read_word, text.split()))

    def __call__(self, text: str) -> EncodedText:
        return EncodedText(text, self.tokens(text), self.vocabulary)

    def tokens(self, text: str) -> list[int]:
        return self.literal_tokens(self._in_models_typography(text))

    def term(self, text: str) -> EncodedText:
        """Encode a term in the form that it has inside a sentence."""
        shown = self._in_models_typography(text)
        tokens = self.literal_tokens(shown, starts_word=self.is_spaced(text))
        return EncodedText(text, tokens, self.vocabulary)

    def is_spaced(self, term: str) -> bool:
        """Tell if a term needs spaces around it. For an unknown language, its script decides."""
        if not writes_spaces(self.language):
            return False
        return not is_unspaced(term[:1]) or bool(english_name(self.language))

    def space_between(self, left: str, right: str) -> str:
        """Return the space, if any, that separates a term from the text next to it."""
        if is_unspaced(left[-1:]) and is_unspaced(right):
            return ""
        return " " if writes_spaces(self.language) else ""

    def _is_readable(self, word: str) -> bool:
        return self.alphabet.knows(word) and UNK not in self.tokens(word)

    def _in_models_typography(self, text: str) -> str:
        return self.typography.for_the_model(text) if self.typography else text

    def literal_tokens(self, text: str, *, starts_word: bool = True) -> list[int]:
        """Encode a text with its own typography."""
        vocabulary = self.vocabulary
        text = text if text.isascii() else self.alphabet.plain(text)
        if self.encode:
            symbols = [symbol for symbol in self.encode(clean(text)).split(" ") if symbol]
        elif self.tokenizer:
            symbols = self.tokenizer.pieces(text, starts_word=starts_word)
        else:
            return [token for word in clean(text).split() for token in self._subwords(word)]
        return vocabulary.indices(symbols)

    def _subwords(self, word: str) -> list[int]:
        token = self.vocabulary.index(word)
        stays_whole = token != UNK or len(word) > _LONGEST_WORD
        return [token] if stays_whole else self.vocabulary.subwords(word)
