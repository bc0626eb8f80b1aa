"""One run of fairseq-interactive: reading lines, carrying drafts, and surviving a bad line.

The command rebuilds each sample from the source tokens alone. So each source carries its line
number after its `</s>`, and the rest of the line waits here under that number.
"""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import torch
from fairseq.data import data_utils
from torch import Tensor

from fairseq_levt.edits.symbols import EOS, PAD, UNK
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.plugin.generator import LevtGenerator
from fairseq_levt.plugin.models.autoregressive import longest_first
from fairseq_levt.text.lines import clean, scan_input, split_draft, split_terms
from fairseq_levt.text.pieces import WORD_MARK

logger = logging.getLogger(__name__)


class InteractiveSession:
    def __init__(self, task: Any, args: Any, max_positions: tuple[int, int]) -> None:
        """`args` are the generation flags."""
        for refused, name in [
            (args.prefix_size, "--prefix-size"),
            (args.score_reference, "--score-reference"),
            (args.print_alignment == "soft", "--print-alignment soft"),
        ]:
            if refused:
                raise LevtError(f"fairseq-interactive cannot do {name}; use fairseq-generate.")
        self.task, self.args, self.max_source = task, args, max_positions[0]
        self.lines = 0
        self.drafts: dict[int, Tensor | None] = {}  # None for a refused line
        self.expects_pieces = task.prepared_tokenizer is not None

    def read(self, name: str, buffer_size: int) -> Iterator[list[str]]:
        buffer: list[str] = []
        for line in scan_input(name):
            if isinstance(line, LevtError):
                logger.error("%s Its output is blank.", line)
                buffer.append("")
            elif self.args.constraints:
                text, terms = split_terms(line)
                buffer.append("\t".join([text, *terms]))
            else:
                buffer.append(clean(line))
            if len(buffer) == buffer_size:
                yield buffer
                buffer = []
        if buffer:
            yield buffer

    def encode(self, line: str, encode_text: Callable[[str], str]) -> Tensor:
        self.lines += 1
        source, draft = split_draft(line) if self.task.cfg.draft_lang else (line, "")
        pieces = encode_text(source)
        if self.expects_pieces and pieces and WORD_MARK not in pieces:
            self.expects_pieces = False
            logger.warning(
                "Raw text needs --bpe sentencepiece --sentencepiece-model DATA/spm.model"
            )
        tokens = self.task.source_dictionary.encode(pieces)
        self.drafts[self.lines] = self.task.target_dictionary.encode(encode_text(draft))
        if len(tokens) > self.max_source:
            self._refuse(
                self.lines, f"it has {len(tokens) - 1} tokens; the limit is {self.max_source - 1}"
            )
            tokens = tokens[-1:]
        return torch.cat([tokens, torch.tensor([self.lines + UNK])])

    def translate(
        self, generator: Any, models: Any, tagged: Tensor, constraints: Tensor | None
    ) -> Any:
        """`tagged` `[B, S + 1]` are left-padded rows from `encode`."""
        sources, numbers = tagged[:, :-1].clone(), (tagged[:, -1] - UNK).tolist()
        constraints = None if constraints is None else constraints.clone()
        while True:
            drafts = []
            for row, number in enumerate(numbers):
                drafts.append(draft := self.drafts[number])
                if draft is None:
                    sources[row, :-1], drafts[row] = PAD, torch.tensor([EOS])
                    if constraints is not None:
                        constraints[row] = 0
            # A refused line is now short, and fairseq's LSTM needs the longest first.
            net_input, order = longest_first(sources)
            sample = {
                "net_input": net_input,
                "draft": data_utils.collate_tokens(drafts, PAD)[order.cpu()],
            }
            terms = None if constraints is None else constraints[order]
            try:
                ordered = generator.generate(models, sample, constraints=terms)
                break
            except SentenceError as error:
                self._refuse(numbers[int(order[error.row])], error.reason)
        results = [ordered[row] for row in order.argsort().tolist()]
        for number, hypotheses in zip(numbers, results, strict=True):
            del self.drafts[number]
            if isinstance(generator, LevtGenerator):
                self._print_progress(number - 1, hypotheses[0])
        self.task.count_cut_outputs(numbers, results)
        return results

    def _refuse(self, number: int, reason: str) -> None:
        logger.error("Line %d is refused: %s. Its output is blank.", number, reason)
        self.drafts[number] = None

    def _print_progress(self, index: int, hypothesis: dict[str, Any]) -> None:
        """The lines that fairseq-generate prints for these flags and fairseq-interactive omits."""
        if self.args.print_step:
            print(f"I-{index}\t{hypothesis['steps']}")
        for step, state in enumerate(hypothesis.get("history", ())):
            print(f"E-{index}_{step}\t{self.task.target_dictionary.string(state['tokens'])}")
