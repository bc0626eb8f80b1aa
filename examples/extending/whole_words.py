"""A criterion that teaches the Levenshtein Transformer to edit whole words, not single pieces.

Train with `--criterion whole_word_loss`.
"""

from dataclasses import dataclass, field

import torch
from fairseq.criterions import register_criterion

from fairseq_levt import LevtLoss, LevtLossConfig


@dataclass
class WholeWordConfig(LevtLossConfig):
    whole_word_rate: float = field(
        default=1.0, metadata={"help": "the share of sentences in which whole words are hidden"}
    )


@register_criterion("whole_word_loss", dataclass=WholeWordConfig)
class WholeWordLoss(LevtLoss):
    def __init__(self, cfg, task):
        super().__init__(cfg, task)
        # SentencePiece marks the first piece of each word. Special symbols stand alone.
        dictionary = task.target_dictionary
        starts_word = torch.tensor([symbol.startswith("▁") for symbol in dictionary.symbols])
        starts_word[: dictionary.nspecial] = True
        self.register_buffer("starts_word", starts_word, persistent=False)

    def insertion_roll_in(self, kept, batch):
        """Hide all pieces of a word if any of them is hidden."""
        hidden = self.whole_words(~kept, batch.targets)
        chosen = torch.rand(len(kept), 1, device=kept.device) < self.cfg.whole_word_rate
        return torch.where(chosen, ~hidden, kept)

    def expert(self, sentences, batch):
        """Delete all pieces of a word if any of them is wrong."""
        alignment = super().expert(sentences, batch)
        return alignment.masked_fill(self.whole_words(alignment < 0, sentences), -1)

    def whole_words(self, marked, sentences):
        """Extend the mask `marked` `[B, L]` to all pieces of the words that it touches."""
        starts = self.starts_word[sentences]
        starts[:, 1] = True  # A stray first piece must not join <s>.
        word_numbers = starts.cumsum(1) - 1
        marks = torch.zeros_like(word_numbers).scatter_add(1, word_numbers, marked.long())
        return marks.gather(1, word_numbers) > 0
