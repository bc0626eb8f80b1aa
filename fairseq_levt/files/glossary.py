"""Finds the phrases of a glossary in a source sentence, with their target terms."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_levt.errors import LevtError
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.phrases import Same, Words
from fairseq_levt.text.stems import are_forms, fold, stemmer

# For each source phrase: its term, several accepted ones, or None for "do not translate".
Entries = Mapping[str, str | Sequence[str] | None]
_NOT_PROSE = Protection.of("code,tags,urls,fields")
_LONGEST_ACRONYM = 2  # `IT` must not match `ITS`.


class Found(NamedTuple):
    """An occurrence of a glossary phrase in a source, with the accepted forms of its term."""

    span: range  # characters of the source
    forms: tuple[str, ...]  # the first is preferred
    is_inflected: bool


class _Entry(NamedTuple):
    phrase: Words
    forms: tuple[str, ...]  # none for "do not translate"


class _Node(NamedTuple):
    """A node of a trie of phrases, with a step for each word."""

    entries: list[_Entry]  # those that end here
    children: dict[str, "_Node"]


class Glossary:
    def __init__(
        self,
        entries: Entries | str | os.PathLike[str],
        languages: tuple[str, str],
        *,
        strict: bool = False,
    ) -> None:
        """Index a mapping or a file. If `strict`, other cases and inflections do not match."""
        self.name = "The glossary" if isinstance(entries, Mapping) else str(entries)
        self.languages, self.strict = languages, strict
        self.sentences = self.matches = 0
        self._source_stem, self._target_stem = (fold if strict else stemmer(x) for x in languages)
        self._root = _Node([], {})
        if not isinstance(entries, Mapping):
            from fairseq_levt.files.glossary_files import read_entries  # lxml is slow to start.

            entries = read_entries(Path(entries), languages)
        for source, target in entries.items():
            entry, node = _checked_entry(source, target), self._root
            for stem in map(self._source_stem, entry.phrase.words):
                node = node.children.get(stem) or node.children.setdefault(stem, _Node([], {}))
            node.entries.append(entry)

    @property
    def same_term(self) -> Same | None:
        """Return a test that matches a term's words in any case or inflection, unless strict."""
        return None if self.strict else lambda a, b: are_forms(a, b, self._target_stem)

    def find(self, sentence: str) -> list[Found]:
        """Find the phrases in a sentence, in order. Of overlapping ones, the longest wins."""
        words = Words(sentence)
        tests = [None] if self.strict else [None, _same_but_for_case, self._same_but_for_inflection]
        candidates, stems = [], list(map(self._source_stem, words.words))
        for at, word in enumerate(words.words):
            for phrase, forms in self._starting_at(stems, at):
                fits = (k for k, same in enumerate(tests) if words.holds(phrase, at, same))
                if (looseness := next(fits, None)) is not None:
                    span = words.span(at, len(phrase))
                    forms = forms or (sentence[span.start : span.stop],)
                    rank = (-len(phrase), looseness, word != phrase.words[0], at)
                    candidates.append((rank, Found(span, forms, looseness == 2)))
        # For each offset: 1 inside a URL or the like, where no phrase may start or end.
        inside, taken = bytearray(len(sentence) + 1), bytearray(len(sentence))
        for markup in _NOT_PROSE.spans(sentence) if candidates else ():
            inside[markup.start + 1 : markup.end] = [1] * (len(markup.text) - 1)
        chosen: list[Found] = []
        for _, found in sorted(candidates, key=lambda candidate: candidate[0]):
            start, end = found.span.start, found.span.stop
            if not (inside[start] or inside[end] or any(taken[start:end])):
                taken[start:end] = [1] * (end - start)
                chosen.append(found)
        self.sentences += bool(words)
        self.matches += len(chosen)
        return sorted(chosen, key=lambda found: found.span.start)

    def idle_warning(self) -> str | None:
        """Return a warning if the glossary has been used but has never matched."""
        if self.matches or not self.sentences:
            return None
        return (
            f"{self.name} matched nothing in the text; check that its source phrases are in "
            f"'{self.languages[0]}', and in the first column unless a header says otherwise."
        )

    def _starting_at(self, stems: Sequence[str], first: int) -> Iterator[_Entry]:
        """Yield the entries whose words have the stems that start at this one."""
        node = self._root
        for at in range(first, len(stems)):
            if stems[at] not in node.children:
                return
            node = node.children[stems[at]]
            yield from node.entries

    def _same_but_for_inflection(self, wanted: str, word: str) -> bool:
        may_inflect = not _is_acronym(wanted) and _has_its_capitals(wanted, word)
        return may_inflect and are_forms(wanted, word, self._source_stem)


def _same_but_for_case(wanted: str, word: str) -> bool:
    return _has_its_capitals(wanted, word) and fold(wanted) == fold(word)


def _has_its_capitals(wanted: str, word: str) -> bool:
    """Return whether a word has each capital of a phrase's word, since `May` is not `may`."""
    return not any(a.isupper() and b.islower() for a, b in zip(wanted, word, strict=False))


def _is_acronym(word: str) -> bool:
    return len(word) <= _LONGEST_ACRONYM and word.isupper()


def _checked_entry(source: object, target: object) -> _Entry:
    forms = [target] if isinstance(target, str) else [] if target is None else target
    texts = [source, *forms] if isinstance(forms, Sequence) else [None]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise LevtError(
            f"The glossary maps {source!r} to {target!r}; map a phrase to its term, to a list of "
            'accepted forms, or to None for "do not translate".'
        )
    phrase, *terms = (str(text).strip() for text in texts)
    return _Entry(Words(phrase), tuple(terms))
