"""Plain text in, plain text out."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.start import Request, with_glossary
from fairseq_levt.decoding.state import Hypothesis
from fairseq_levt.edits.symbols import EOS, PAD
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.plugin.dictionary import TextDictionary
from fairseq_levt.plugin.loading import choose_device, load_edit_model
from fairseq_levt.plugin.model import FamilyModel
from fairseq_levt.plugin.task import LevtTask
from fairseq_levt.text.lines import MAX_LINE_BYTES, clean

BATCH_TOKENS = 4096


@dataclass(frozen=True)
class Translation:
    text: str
    score: float  # the mean log-probability of its tokens, in base e
    steps: int  # iterations that changed the sentence


class TextDecoder:
    """What `Translator` and the commands share: encoding, batching and ordering."""

    def __init__(
        self,
        task: LevtTask,
        model: FamilyModel,
        options: DecodeOptions,
        glossary: Path | None = None,
    ) -> None:
        self.task, self.max_source = task, model.max_positions()[0] - 1
        self.decoder = model.build_decoder([model], task.tgt_dict, options)
        self.find_terms = task.term_finder(glossary) if glossary else None

    def encode(
        self, row: int, source: str, draft: str | None, terms: Sequence[str] | None
    ) -> tuple[list[int], Request]:
        if isinstance(terms, str):
            raise SentenceError(
                row, f"its terms are the string {terms[:40]!r}; give a list of them"
            )
        tokens = self._tokens(row, source, self.task.src_dict)
        if len(tokens) > self.max_source:
            raise SentenceError(row, f"it has {len(tokens)} tokens; the limit is {self.max_source}")
        wanted = [t for term in terms or () if (t := self._tokens(row, term, self.task.tgt_dict))]
        if self.find_terms:
            wanted = with_glossary(wanted, self.find_terms(tokens))
        return tokens, Request(self._tokens(row, draft or "", self.task.tgt_dict), wanted)

    def decode(self, inputs: Sequence[tuple[list[int], Request]]) -> list[Hypothesis]:
        """The best hypothesis for each input, in the input's order."""
        best: dict[int, Hypothesis] = {}
        for rows in _batches([max(len(source), len(request.draft)) for source, request in inputs]):
            sources = self.source_batch([inputs[row][0] for row in rows])
            try:
                ranked = self.decoder.decode(sources, [inputs[row][1] for row in rows])
            except SentenceError as error:
                raise SentenceError(rows[error.row], error.reason) from None
            best.update((row, hypotheses[0]) for row, hypotheses in zip(rows, ranked, strict=True))
        return [best[row] for row in range(len(inputs))]

    def source_batch(self, sources: Sequence[list[int]]) -> torch.Tensor:
        width = max(map(len, sources))
        rows = [[*source, EOS, *[PAD] * (width - len(source))] for source in sources]
        return torch.tensor(rows, device=self.decoder.device)

    def text(self, tokens: Sequence[int]) -> str:
        return str(self.task.tgt_dict.text(tokens))

    def _tokens(self, row: int, text: str, dictionary: TextDictionary) -> list[int]:
        if not isinstance(text, str):
            raise SentenceError(row, f"it holds a {type(text).__name__} where text belongs")
        try:
            too_long = len(text.encode()) > MAX_LINE_BYTES
        except UnicodeEncodeError:
            raise SentenceError(row, "it holds a lone surrogate; read the text as UTF-8") from None
        if too_long:
            raise SentenceError(row, f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        tokenizer = self.task.prepared_tokenizer
        symbols = [] if not text else tokenizer.pieces(text) if tokenizer else clean(text).split()
        return [dictionary.index(symbol) for symbol in symbols]


class Translator:
    """Made by `load`."""

    def __init__(self, decoder: TextDecoder) -> None:
        self._decoder = decoder

    def translate(
        self,
        sources: Sequence[str],
        drafts: Sequence[str | None] | None = None,
        terms: Sequence[Sequence[str] | None] | None = None,
    ) -> list[Translation]:
        """One result for each source, in order.

        Args:
            sources: sentences, as plain text.
            drafts: for each source, a translation to edit, or None to start from nothing.
            terms: for each source, target phrases that its translation must hold.
        """
        for name, given in (("sources", sources), ("drafts", drafts), ("terms", terms)):
            if isinstance(given, str):
                raise LevtError(
                    f"{name} is one string; give a list with an entry for each sentence."
                )
            if given is not None and len(given) != len(sources):
                raise LevtError(
                    f"There are {len(sources)} sources but {len(given)} {name}; give one each."
                )
        nothing = [None] * len(sources)
        rows = zip(
            sources,
            nothing if drafts is None else drafts,
            nothing if terms is None else terms,
            strict=True,
        )
        inputs = [self._decoder.encode(row, *fields) for row, fields in enumerate(rows)]
        return [
            Translation(self._decoder.text(best.tokens), best.score, best.steps)
            for best in self._decoder.decode(inputs)
        ]


def load(
    checkpoint: str | os.PathLike[str],
    data_dir: str | os.PathLike[str],
    *,
    device: str | torch.device | None = None,
    max_iterations: int | None = None,
    max_length: int = 200,
    beam: int = 1,
    edit_threshold: float = 0.5,
    glossary: str | os.PathLike[str] | None = None,
    soft_terms: bool = False,
    unordered_terms: bool = False,
    int8: bool = False,
) -> Translator:
    """Opens a checkpoint with the data folder that it was trained on.

    The keywords mirror the flags of `fairseq-generate`; docs/python.md pairs them up.
    """
    options = DecodeOptions(
        max_iterations=max_iterations,
        max_length_b=max_length,
        candidates=beam,
        edit_threshold=edit_threshold,
        soft_terms=soft_terms,
        unordered_terms=unordered_terms,
        int8=int8,
    )
    task, model = load_edit_model(Path(checkpoint), Path(data_dir), choose_device(device))
    return Translator(TextDecoder(task, model, options, Path(glossary) if glossary else None))


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Rows of similar length, longest first."""
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    start = 0
    while start < len(order):
        size = max(1, BATCH_TOKENS // (lengths[order[start]] + 1))
        yield order[start : start + size]
        start += size
