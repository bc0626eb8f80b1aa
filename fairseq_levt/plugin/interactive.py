"""One run of fairseq-interactive: reading lines, carrying drafts, and surviving a bad line.

The command rebuilds each sample from the source tokens alone. So each source carries its line
number after its `</s>`, and the line's text waits here under that number.
"""

import dataclasses
import json
import logging
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.plugin.generator import LevtGenerator
from fairseq_levt.plugin.models.autoregressive import longest_first
from fairseq_levt.text.lines import clean, scan_input, split_draft, split_terms, without_ending
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.subwords.pieces import WORD_MARK
from fairseq_levt.text.symbols import PAD, UNK
from fairseq_levt.translation.pipeline.segment import Segment, Tokens

logger = logging.getLogger(__name__)


class InteractiveSession:
    def __init__(self, task: Any, args: Any, max_positions: tuple[int, int]) -> None:
        """Set up decoding for fairseq-interactive, with the generation flags `args`."""
        for refused, name in [
            (args.prefix_size, "--prefix-size"),
            (args.score_reference, "--score-reference"),
            (args.print_alignment == "soft", "--print-alignment soft"),
        ]:
            if refused:
                raise LevtError(f"fairseq-interactive cannot do {name}; use fairseq-generate.")
        self.task, self.args, self.max_source = task, args, max_positions[0]
        self.lines_read = self.lines = 0
        self.segments: dict[int, Segment | None] = {}  # None for a refused line
        self.expects_pieces = task.prepared_tokenizer is not None

    def read(self, name: str, buffer_size: int) -> Iterator[list[str]]:
        buffer: list[str] = []
        for line in scan_input(name):
            if isinstance(line, LevtError):
                logger.error("%s Its output is blank.", line)
                line = ""
            text, terms = split_terms(line) if self.args.constraints else (without_ending(line), [])
            source, draft = split_draft(text) if self.task.cfg.draft_lang else (text, "")
            self.lines_read += 1
            self.segments[self.lines_read] = Segment(source, draft, terms)
            buffer.append("\t".join(map(clean, [self._masked(source), *terms])))
            if len(buffer) == buffer_size:
                yield buffer
                buffer = []
        if buffer:
            yield buffer

    def encode(self, line: str, encode_text: Callable[[str], str]) -> Tensor:
        self.lines += 1
        pieces = encode_text(line)
        if self.expects_pieces and pieces and WORD_MARK not in pieces:
            self.expects_pieces = False
            logger.warning(
                "Raw text needs --bpe sentencepiece --sentencepiece-model DATA/spm.model"
            )
        tokens = self.task.source_dictionary.encode(pieces)
        segment = self.segments[self.lines]
        if segment and self.task.tgt_dict.vocabulary.has_pieces and not self.task.encoders["bpe"]:
            self.segments[self.lines] = self._in_pieces(segment, encode_text)
        if len(tokens) > self.max_source:
            self._refuse(
                self.lines, f"it has {len(tokens) - 1} tokens; the limit is {self.max_source - 1}"
            )
            tokens = tokens[-1:]
        return torch.cat([tokens, torch.tensor([self.lines + UNK])])

    def translate(
        self, generator: Any, models: Any, tagged: Tensor, constraints: Tensor | None
    ) -> Any:
        """Translate `tagged` `[B, S + 1]`, which are left-padded rows from `encode`."""
        sources, numbers = tagged[:, :-1].clone(), (tagged[:, -1] - UNK).tolist()
        constraints = None if constraints is None else constraints.clone()
        while True:
            given = [self.segments[number] for number in numbers]
            for row in (row for row, segment in enumerate(given) if segment is None):
                sources[row, :-1] = PAD
                if constraints is not None:
                    constraints[row] = 0
            # A refused line is now short, and fairseq's LSTM needs the longest first.
            net_input, order = longest_first(sources)
            in_order = [given[row] or Segment("") for row in order.tolist()]
            sample = {"net_input": net_input, "segments": in_order}
            terms = None if constraints is None else constraints[order]
            try:
                ordered = self.task.generate(generator, models, sample, None, terms)
                break
            except SentenceError as error:
                self._refuse(numbers[int(order[error.row])], error.reason)
        results = [ordered[row] for row in order.argsort().tolist()]
        for number, hypotheses in zip(numbers, results, strict=True):
            del self.segments[number]
            if isinstance(generator, LevtGenerator):
                self._print_progress(number - 1, hypotheses[0])
        self.task.take_notice(numbers, results)
        return results

    def _refuse(self, number: int, reason: str) -> None:
        logger.error("Line %d is refused: %s. Its output is blank.", number, reason)
        self.segments[number] = None

    def _masked(self, source: str) -> str:
        """Mask a source for one of fairseq's own models, or to number its tokens for alignments."""
        if not (self.task.preprocessor or self.args.print_alignment):
            return source
        return MaskedSource(
            source, self.task.protection, self.task.protection.with_all_masks()
        ).text

    def _in_pieces(self, segment: Segment, encode_text: Callable[[str], str]) -> Segment:
        """Without --bpe, the line holds pieces and not text."""

        def tokens(pieces: object, dictionary: Any) -> Tokens:
            return Tokens(dictionary.encode(encode_text(clean(str(pieces))))[:-1].tolist())

        source, target = self.task.src_dict, self.task.tgt_dict
        terms = [tokens(term, target) for term in segment.terms or ()]
        return Segment(tokens(segment.source, source), tokens(segment.draft, target), terms)

    def _print_progress(self, index: int, hypothesis: dict[str, Any]) -> None:
        """Print the match, and the lines that fairseq-generate prints for these flags."""
        if match := hypothesis["match"]:
            print(f"M-{index}\t{json.dumps(dataclasses.asdict(match), ensure_ascii=False)}")
        if self.args.print_step:
            print(f"I-{index}\t{hypothesis['steps']}")
        for step, state in enumerate(hypothesis.get("history", ())):
            print(f"E-{index}_{step}\t{self.task.target_dictionary.string(state['tokens'])}")
