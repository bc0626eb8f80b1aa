"""What the Python API and the commands share: text to tokens, batches, and back."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_levt.decoding.batching import by_length
from fairseq_levt.decoding.cut import may_be_cut
from fairseq_levt.decoding.options import Settings
from fairseq_levt.decoding.start import Request, RequestCompleter
from fairseq_levt.decoding.state import Hypothesis
from fairseq_levt.edits.symbols import EOS, PAD
from fairseq_levt.errors import LevtError, SentenceError, as_flag
from fairseq_levt.loaded_model import LoadedModel
from fairseq_levt.text.glossary import Glossary
from fairseq_levt.text.lines import MAX_LINE_BYTES, clean
from fairseq_levt.text.sentences import join_sentences, split_sentences
from fairseq_levt.text.vocabulary import Vocabulary

BATCH_TOKENS = 4096
Input = tuple[list[int], Request]


@dataclass(frozen=True)
class Segment:
    """One line of a user's text."""

    source: str
    draft: str | None = None
    terms: Sequence[str] | None = None


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # the mean log-probability of its tokens, in base e
    steps: int  # iterations that changed the sentence
    cut: bool = False  # words may be missing: it met the length limit, or its source is too long


class TextDecoder:
    def __init__(
        self,
        model: LoadedModel,
        settings: Settings,
        glossary: Path | None = None,
        *,
        splits_sentences: bool = False,
    ) -> None:
        self.model, self.splits_sentences = model, splits_sentences
        options = model.options({**settings, "nbest": 1})
        if "ngram_model" in settings and options.candidates == 1:
            raise LevtError("--ngram-model needs a search; add --beam 8, or drop it.")
        for name in {"ngram_weight", "length_bonus"} & settings.keys():
            if options.candidates == 1 or "ngram_model" not in {*settings, *model.decoding}:
                raise LevtError(f"{as_flag(name)} needs --ngram-model and --beam; add or drop.")
        self.decoder = model.family.decoder([model], model.spelling, options, None)
        find_terms = None
        if glossary:
            entries = Glossary.read(glossary, model.languages)
            find_terms = functools.partial(self._glossary_terms, entries)
        self.complete = RequestCompleter(find_terms, model.source_is_draft)

    def translate(self, segments: Sequence[Segment]) -> list[Translation | SentenceError]:
        """For each segment, its translation or why it is refused."""
        refused: dict[int, SentenceError] = {}
        owners, inputs = [], []
        for row, segment in enumerate(segments):
            try:
                sentences = self._sentences(row, segment)
            except SentenceError as error:
                refused[row] = error
            else:
                owners += [row] * len(sentences)
                inputs += sentences
        parts: list[list[tuple[list[int], Hypothesis]]] = [[] for _ in segments]
        for row, (source, _), best in zip(owners, inputs, self._decode_each(inputs), strict=True):
            if isinstance(best, SentenceError):
                refused[row] = SentenceError(row, best.reason)
            else:
                parts[row].append((source, best))
        return [refused.get(row) or self._joined(part) for row, part in enumerate(parts)]

    def encode(
        self, row: int, source: str, draft: str | None, terms: Sequence[str] | None
    ) -> Input:
        if isinstance(terms, str):
            raise SentenceError(
                row, f"its terms are the string {terms[:40]!r}; give a list of them"
            )
        model = self.model
        tokens = self._tokens(row, source, model.source)
        if len(tokens) > model.max_source:
            raise SentenceError(
                row, f"it has {len(tokens)} tokens; the limit is {model.max_source}"
            )
        wanted = [t for term in terms or () if (t := self._tokens(row, term, model.target))]
        given = Request(self._tokens(row, draft or "", model.target), wanted)
        return tokens, self.complete(tokens, given)

    def decode(self, inputs: Sequence[Input]) -> list[Hypothesis]:
        """The best hypothesis for each input, in the input's order."""
        hypotheses = []
        for best in self._decode_each(inputs):
            if isinstance(best, SentenceError):
                raise best
            hypotheses.append(best)
        return hypotheses

    def source_batch(self, sources: Sequence[list[int]]) -> torch.Tensor:
        width = max(map(len, sources))
        rows = [[*source, EOS, *[PAD] * (width - len(source))] for source in sources]
        return torch.tensor(rows, device=self.decoder.device)

    def text(self, tokens: Sequence[int]) -> str:
        return self.model.target.text(tokens)

    def _sentences(self, row: int, segment: Segment) -> list[Input]:
        """Nothing says which sentence a draft or a term belongs to, so those keep a line whole."""
        if not self.splits_sentences or segment.draft or segment.terms:
            return [self.encode(row, segment.source, segment.draft, segment.terms)]
        _check_text(row, segment.source)
        sentences = split_sentences(clean(segment.source), self.model.languages[0])
        return [self.encode(row, sentence, None, None) for sentence in sentences]

    def _decode_each(self, inputs: Sequence[Input]) -> list[Hypothesis | SentenceError]:
        best: dict[int, Hypothesis | SentenceError] = {}
        lengths = [max(len(source), len(request.draft)) for source, request in inputs]
        for rows in by_length(lengths, BATCH_TOKENS):
            while rows:
                sources = self.source_batch([inputs[row][0] for row in rows])
                try:
                    ranked = self.decoder.decode(sources, [inputs[row][1] for row in rows])
                except SentenceError as error:
                    row = rows.pop(error.row)
                    best[row] = SentenceError(row, error.reason)
                else:
                    best.update((row, found[0]) for row, found in zip(rows, ranked, strict=True))
                    break
        return [best[row] for row in range(len(inputs))]

    def _joined(self, sentences: list[tuple[list[int], Hypothesis]]) -> Translation:
        hypotheses = [best for _, best in sentences]
        score = hypotheses[0].score
        if len(hypotheses) > 1 and (count := sum(len(best.tokens) for best in hypotheses)):
            score = sum(best.score * len(best.tokens) for best in hypotheses if best.tokens) / count
        longest = self.model.longest_source
        return Translation(
            text=join_sentences(self.text(best.tokens) for best in hypotheses),
            score=score,
            steps=max(best.steps for best in hypotheses),
            cut=any(may_be_cut(best, len(source), longest) for source, best in sentences),
        )

    def _glossary_terms(self, glossary: Glossary, source: list[int]) -> list[list[int]]:
        terms = glossary.terms(self.model.source.text(source))
        return [self._tokens(0, term, self.model.target) for term in terms]

    def _tokens(self, row: int, text: str, vocabulary: Vocabulary) -> list[int]:
        _check_text(row, text)
        tokenizer = self.model.tokenizer
        symbols = [] if not text else tokenizer.pieces(text) if tokenizer else clean(text).split()
        return [vocabulary.index(symbol) for symbol in symbols]


def _check_text(row: int, text: object) -> None:
    if not isinstance(text, str):
        raise SentenceError(row, f"it holds a {type(text).__name__} where text belongs")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise SentenceError(row, "it holds a lone surrogate; read the text as UTF-8") from None
    if size > MAX_LINE_BYTES:
        raise SentenceError(row, f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes")
