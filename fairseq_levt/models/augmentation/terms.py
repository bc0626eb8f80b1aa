"""Training pairs that teach a model to use terms, and to copy names and numbers."""

import functools
import random
import string
from collections import defaultdict
from collections.abc import Sequence

from fairseq_levt.models.augmentation.aligner import Link, Word, WordAligner
from fairseq_levt.text.source_factors import Factor, TermAnnotation, with_terms
from fairseq_levt.text.stems import are_forms, stemmer
from fairseq_levt.text.subwords.encoder import TextEncoder
from fairseq_levt.text.words import is_word

# The ways to augment an aligned word, with their relative frequencies.
_KINDS = {
    "true": 15,  # The term is the word's own translation.
    "other source": 25,  # The same, but the source word is replaced, so only the term helps.
    "invented": 30,  # A random string is both the term and the translation.
    "lemma": 10,  # The term is the most frequent form of the translation.
    "name": 20,  # A random name or number replaces the word on both sides, without a term.
}
_WORDS_IN_A_PAIR = (1, 1, 2, 2, 3)
_NAME_AS_SUBJECT = 0.15  # the share of pairs whose first words are replaced by a name
_LONGEST_SUBJECT = 3  # tokens
_PREFERENCE_FOR_RARE = 0.4  # A word's weight is its count to the power of minus this.


class TermAugmentation:
    def __init__(self, aligner: WordAligner, text_encoder: TextEncoder) -> None:
        """Take the target's `text_encoder`, whose vocabulary the source must share."""
        self.aligner, self.text_encoder = aligner, text_encoder
        self.text = functools.lru_cache(1 << 16)(text_encoder.vocabulary.text)
        self.source_words = [word for word in aligner.source_counts if self.text(word).isalpha()]
        texts = (self.text(word) for word, _ in aligner.target_counts.most_common())
        self.target_words = [text for text in dict.fromkeys(texts) if text.isalpha()]
        self.stem = stemmer(text_encoder.language)
        self.forms: dict[str, list[str]] = defaultdict(list)  # for each stem, commonest first
        for text in self.target_words:
            self.forms[self.stem(text)].append(text)
        tokens = range(len(text_encoder.vocabulary))
        self.pieces = [text for token in tokens if (text := self.text((token,))).isalpha()]
        self.short_pieces = sorted(self.pieces, key=len)[: len(self.pieces) // 3 + 1]

    def __call__(
        self, source: Sequence[int], target: Sequence[int], draw: random.Random
    ) -> tuple[list[int], list[int]]:
        """Return the pair with a few of its words annotated with terms or replaced by names."""
        source, target = list(source), list(target)
        chosen = self._choose(source, target, draw)
        annotations, source_edits, target_edits = [], [], []
        for link, kind in chosen:
            linked = _at(source, link.source), _at(target, link.target)
            word, translation, term, factor = self._augment(kind, *linked, draw)
            source_edits.append((link.source, word))
            target_edits.append((link.target, translation))
            end = link.source.stop + sum(len(new) - len(old) for old, new in source_edits)
            if term:
                annotations.append(TermAnnotation(range(end - len(word), end), term, factor))
        annotated = with_terms(replaced(source, source_edits), annotations)
        return annotated, replaced(target, target_edits)

    def _choose(
        self, source: list[int], target: list[int], draw: random.Random
    ) -> list[tuple[Link, str]]:
        """Choose the links to augment, in source order, each with its kind of augmentation."""

        def priority(link: Link) -> float:
            count = self.aligner.source_counts[_at(source, link.source)] or 1
            return draw.expovariate(count**-_PREFERENCE_FOR_RARE)

        links = [
            link
            for link in self.aligner.links(source, target)
            if is_word(self.text(_at(source, link.source)))
            and is_word(self.text(_at(target, link.target)))
        ]
        early = [k for k in links if max(k.source.stop, k.target.stop) <= _LONGEST_SUBJECT][:2]
        if early and draw.random() < _NAME_AS_SUBJECT:
            return [(Link(range(early[-1].source.stop), range(early[-1].target.stop)), "name")]
        chosen = sorted(links, key=priority)[: draw.choice(_WORDS_IN_A_PAIR)]
        kinds = draw.choices(list(_KINDS), list(_KINDS.values()), k=len(chosen))
        return list(zip(sorted(chosen, key=lambda link: link.source.start), kinds, strict=True))

    def _augment(
        self, kind: str, word: Word, translation: Word, draw: random.Random
    ) -> tuple[Sequence[int], Sequence[int], Sequence[int], Factor]:
        """Return the new source word, its translation, its term, and the term's factor."""
        text = self.text(translation)
        term = self.text_encoder.term(text).tokens
        # A word after a hyphen or an apostrophe has different tokens, so it cannot be replaced.
        is_replaceable = tuple(term) == translation and self.source_words and self.target_words
        if kind == "lemma":
            forms = (
                f for f in self.forms.get(self.stem(text), ()) if are_forms(f, text, self.stem)
            )
            return word, translation, self.text_encoder.term(next(forms, text)).tokens, Factor.LEMMA
        if kind == "other source" and is_replaceable:
            word = draw.choice(self.source_words)
        elif kind == "invented" and is_replaceable:
            invented = self._invent(draw)
            invented = invented.capitalize() if text.istitle() else invented
            term = self.text_encoder.term(invented).tokens
            return word, term, term, Factor.TERM
        elif kind == "name" and is_replaceable and self.text_encoder.is_spaced(text):
            name = self.text_encoder.term(self._name(draw)).tokens
            if len(name) > 1:  # A name of one token would be a word that has a translation.
                return name, name, (), Factor.PLAIN
        return word, translation, term, Factor.TERM

    def _invent(self, draw: random.Random) -> str:
        if draw.random() < 0.5:  # This gives rare pieces the same chance as frequent ones.
            return "".join(draw.choices(self.pieces, k=draw.randint(1, 2))).lower()
        first, second = draw.choices(self.target_words, k=2)
        return _spliced(first, second, draw).lower()

    def _name(self, draw: random.Random) -> str:
        if draw.random() < 0.2:
            number = str(draw.randrange(10 ** draw.randint(2, 5)))
            return f"{number}.{draw.randrange(100)}" if draw.random() < 0.15 else number
        if draw.random() < 0.5:  # A name's pieces are often words themselves.
            return "".join(draw.choices(self.short_pieces, k=draw.randint(2, 3))).capitalize()
        first, second = map(self.text, draw.choices(self.source_words, k=2))
        letters = "".join(draw.choices(string.ascii_lowercase + "aeiou" * 2, k=draw.randint(0, 3)))
        return _spliced(first + letters, letters + second, draw)[:12].capitalize()


def replaced(tokens: Sequence[int], edits: Sequence[tuple[range, Sequence[int]]]) -> list[int]:
    """Apply `edits` to tokens. Each is a span and its replacement, and they do not overlap."""
    result = list(tokens)
    for span, new in sorted(edits, key=lambda edit: (-edit[0].start, -edit[0].stop)):
        result[span.start : span.stop] = new
    return result


def _at(tokens: Sequence[int], span: range) -> Word:
    return tuple(tokens[span.start : span.stop])


def _spliced(first: str, second: str, draw: random.Random) -> str:
    return first[: draw.randint(1, len(first))] + second[draw.randrange(len(second)) :]
