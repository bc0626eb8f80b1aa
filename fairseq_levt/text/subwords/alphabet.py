"""Which characters a model can read, and how to show it those that only look different."""

import functools
import unicodedata

import regex

from fairseq_levt.text.languages import script_of
from fairseq_levt.text.subwords.pieces import BYTE_PIECE, WORD_MARK
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import UNK
from fairseq_levt.text.words import without_invisibles

PLAIN_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00a0\u202f", '\'\'"""  ')
_LOOKALIKES = {"\u2019": "'", "\u02bc": "'", "\u2010": "-", "\u2011": "-"}
_MAY_LOOK_DIFFERENT = regex.compile(
    rf"(?V1)(?<=\w)[{''.join(_LOOKALIKES)}](?=\w)|[\p{{L}}&&\p{{NFKC_QC=N}}]|[\u200b-\u200d]"
)
_EMOJI = regex.compile(r"\p{Emoji_Presentation}|\p{Extended_Pictographic}\ufe0f")
_USUALLY_IN_SUBWORDS = regex.compile(r"(?V1)[[\p{Lu}\p{Ll}\p{S}]--\p{ASCII}]")
_LARGE_VOCABULARY = 2000  # From this size on, a letter that is in no subword was hardly ever seen.
_LEAST_SHARE_OF_SCRIPT = 0.05  # of a vocabulary's symbols, if it was made for that script


class Alphabet:
    """The characters that a model met often enough in training to read and copy them."""

    def __init__(
        self, vocabulary: Vocabulary, language: str, *, folds_typography: bool = False
    ) -> None:
        """With `folds_typography`, unknown quotation marks and spaces are read as plain ones."""
        self.language = language
        self.symbols = [
            symbol if vocabulary.has_pieces else symbol.removesuffix("@@")
            for symbol in vocabulary.symbols[UNK + 1 :]
            if not BYTE_PIECE.fullmatch(symbol)
        ]
        self.has_bytes = "<0xC3>" in vocabulary.tokens
        self.known = set("".join(self.symbols).replace(WORD_MARK, ""))
        if len(self.symbols) >= _LARGE_VOCABULARY:
            common = set("".join(symbol for symbol in self.symbols if len(symbol) > 1).lower())
            rare = _USUALLY_IN_SUBWORDS.findall("".join(self.known))
            self.known -= {character for character in rare if character.lower() not in common}
        self.folded = {
            k: v
            for k, v in PLAIN_TYPOGRAPHY.items()
            if folds_typography and chr(k) not in self.known
        }
        self._spelled_in_bytes = functools.cache(self._script_without_subwords)

    def plain(self, text: str) -> str:
        """Remove invisible characters, and replace unknown ones such as `ﬁ` by their usual form."""
        if text.isascii():
            return text
        text = text.translate(self.folded) if self.folded else text
        return _MAY_LOOK_DIFFERENT.sub(self._usual_form, without_invisibles(text))

    def knows(self, text: str) -> bool:
        """Return whether the model can read every character of a text. No model can read emoji."""
        unknown = set(unicodedata.normalize("NFC", "".join(self.plain(text).split()))) - self.known
        if unknown and self.has_bytes and (script := self._spelled_in_bytes()):
            unknown = {character for character in unknown if not script.match(character)}
        return not unknown and (text.isascii() or not _EMOJI.search(text))

    def _usual_form(self, found: regex.Match[str]) -> str:
        character = found[0]
        if character in self.known:
            return character
        if unicodedata.category(character) == "Cf":
            return ""
        return _LOOKALIKES.get(character) or unicodedata.normalize("NFKC", character)

    def _script_without_subwords(self) -> regex.Pattern[str] | None:
        """Match the language's own letters, if the vocabulary was made for another script.

        A model that was adapted to such a language has learned to read them as bytes.
        """
        if not (letters := script_of(self.language)):
            return None
        own = sum(bool(letters.search(symbol)) for symbol in self.symbols)
        return letters if own < _LEAST_SHARE_OF_SCRIPT * len(self.symbols) else None


def in_writers_quotes(new: str, before: str, text: str) -> str:
    """Give a `new` piece the typographic marks that a `text` uses. It follows `before`."""
    if "\u2019" in text and "'" not in text:
        new = new.replace("'", "\u2019")
    if "\u201d" in text and '"' not in text:
        opened = regex.sub(r'(?<=[\s(\[])"', "\u201c", (before[-1:] or " ") + new)[1:]
        new = opened.replace('"', "\u201d")
    return new


def without_accents(word: str) -> str:
    return regex.sub(r"(?<=\p{Latin})\p{Mn}+", "", unicodedata.normalize("NFD", word))
