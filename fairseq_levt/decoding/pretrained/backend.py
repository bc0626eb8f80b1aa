"""The pretrained editor's options and backend. A `Reader` runs the network."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairseq_levt.decoding.backend import (
    MASKED_PASSES,
    Backend,
    EditProbabilities,
    Tokens,
    TokenScores,
)
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.marks import DRAFTED, ORIGIN_SHIFT
from fairseq_levt.decoding.options import ITERATIONS
from fairseq_levt.decoding.options.pretrained import PretrainedOptions
from fairseq_levt.decoding.pretrained.proposals import Proposal, Proposer
from fairseq_levt.decoding.pretrained.reading import Reader, log_sigmoid, log_softmax
from fairseq_levt.decoding.start import Mode, Request, Start
from fairseq_levt.models.pretrained.config import Gap, PretrainedConfig
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, PLACEHOLDER

_GROUP = 16  # sentences that go through the network together
_SHARPNESS = 20  # scales the cosines of states before the softmax that stands in for attention


class PretrainedBackend(Backend):
    has_phases = has_attention = True
    options: PretrainedOptions

    def __init__(
        self,
        reader: Reader,
        config: PretrainedConfig,
        subword_info: SubwordInfo,
        options: PretrainedOptions,
    ) -> None:
        super().__init__(options, config.decoder.max_positions - 2)
        self.read, self.config = reader, config
        self.propose = Proposer(subword_info, config.writable, options)

    def refusal(self, request: Request) -> str | None:
        if self.config.edits_only and not (request.draft or request.is_blank):
            return "this model learned only to edit; give it a draft"
        return None

    def refine(self, starts: Sequence[Start]) -> list[list[Hypothesis]]:
        # Edits change the lists in place, so they are copied.
        sentences = [
            replace(s, tokens=list(s.tokens), marks=list(s.marks), scores=[0.0] * len(s.tokens))
            for s in starts
        ]
        groups = (sentences[first : first + _GROUP] for first in range(0, len(starts), _GROUP))
        return [[hypothesis] for group in groups for hypothesis in self._refine(group)]

    def score_tokens(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens], *, attention: bool = False
    ) -> list[TokenScores]:
        return [
            TokenScores(self._masked_scores(*pair), self._attention(*pair) if attention else None)
            for pair in zip(sources, sentences, strict=True)
        ]

    def score_gaps(
        self, source: Tokens, sentence: Tokens, term: Tokens, gaps: Sequence[int]
    ) -> list[float]:
        reading = self.read([source], [[BOS, *sentence, EOS]])
        places = [Gap(0, at, at + 1) for at in gaps]
        lacking = -np.expm1(log_softmax(reading.count_logits(places))[:, 0])
        fits = [
            log_softmax(reading.word_logits([gap], [len(term)])[0])[range(len(term)), term].sum()
            for gap in places
        ]
        return (np.log(lacking.clip(1e-9)) + fits).tolist()

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        reading = self.read([source], [[BOS, *draft, EOS]])
        wrong = np.exp(log_sigmoid(reading.deletion_logits[0][1:-1]))
        gaps = [Gap(0, left, left + 1) for left in range(len(draft) + 1)]
        lacking = -np.expm1(log_softmax(reading.count_logits(gaps))[:, 0])
        return EditProbabilities.of_policies(wrong.tolist(), lacking.tolist())

    def _attention(self, source: Tokens, sentence: Tokens) -> np.ndarray:
        """Return `[L, S + 1]`: how similar each token's state is to each source token's."""
        if not (source and sentence):
            return np.zeros((len(sentence), len(source) + 1), np.float32)
        theirs, own = self.read([source], [[BOS, *sentence, EOS]]).states(0)
        if self.config.sentence_alone:
            _, theirs = self.read([source], [[BOS, *source, EOS]]).states(0)
        # What all states of a side share says nothing about any one token.
        own, theirs = (states - states.mean(0) for states in (own, theirs))
        lengths = np.outer(np.linalg.norm(own, axis=1), np.linalg.norm(theirs, axis=1))
        weights = np.exp(log_softmax(_SHARPNESS * own @ theirs.T / lengths.clip(1e-9)))
        return np.pad(weights, ((0, 0), (0, 1)))  # nothing for the source's </s>

    def _refine(self, sentences: list[Start]) -> list[Hypothesis]:
        results = [Hypothesis([], [], steps=0, passes=0) for _ in sentences]
        seen = [{tuple(sentence.tokens)} for sentence in sentences]
        active = [row for row, sentence in enumerate(sentences) if sentence.limit]
        for _ in range(self.options.iterations(ITERATIONS)):
            if not active:
                break
            batch, going_on = [sentences[row] for row in active], []
            reading = self.read([each.source for each in batch], [each.tokens for each in batch])
            for row, logits, edits in zip(
                active, reading.deletion_logits, self.propose(reading, batch), strict=True
            ):
                sentence, result = sentences[row], results[row]
                for at, kept in enumerate(log_sigmoid(-logits).tolist()):
                    if sentence.marks[at] & DRAFTED:
                        sentence.scores[at] = kept
                probabilities = [math.exp(proposal.confidence) for proposal in edits]
                is_unedited = not result.passes and sentence.mode == Mode.EDIT
                if is_unedited and self.options.spares(probabilities):
                    edits = []
                edit = _apply(sentence, edits)
                result.passes += 1
                result.steps += bool(edits)
                result.edits += [edit] * self.options.history
                if tuple(sentence.tokens) not in seen[row]:
                    seen[row].add(tuple(sentence.tokens))
                    going_on.append(row)
            active = going_on
        for sentence, result in zip(sentences, results, strict=True):
            result.tokens, result.token_scores = sentence.tokens[1:-1], sentence.scores[1:-1]
            result.origins = [mark >> ORIGIN_SHIFT for mark in sentence.marks[1:-1]]
            result.met_limit = 0 < sentence.limit <= len(result.tokens) and result.steps > 0
        return results

    def _masked_scores(self, source: Tokens, sentence: Tokens) -> list[float]:
        """Remove each token, and score it as the word for the gap that it leaves."""
        scores = np.zeros(len(sentence))
        for turn in range(min(MASKED_PASSES, len(sentence))):
            hidden = range(turn, len(sentence), MASKED_PASSES)
            shown = [token for at, token in enumerate(sentence) if at not in hidden]
            gaps = [Gap(0, at - gone, at - gone + 1) for gone, at in enumerate(hidden)]
            reading = self.read([source], [[BOS, *shown, EOS]])
            words = log_softmax(reading.word_logits(gaps, [1] * len(gaps))[0])
            scores[hidden] = words[range(len(gaps)), [sentence[at] for at in hidden]]
        return scores.tolist()


def _apply(sentence: Start, proposals: list[Proposal]) -> Edit:
    before, opened = list(sentence.tokens), list(sentence.tokens)
    deleted = [False] * len(before)
    for proposal in reversed(proposals):
        span = slice(proposal.gap.left + 1, proposal.gap.right)
        deleted[span] = [True] * (span.stop - span.start)
        opened[span] = [PLACEHOLDER] * proposal.count
        sentence.tokens[span], sentence.scores[span] = proposal.tokens, proposal.scores
        sentence.marks[span] = [0] * proposal.count
    probabilities = [math.exp(proposal.confidence) for proposal in proposals]
    return Edit(before[1:-1], deleted[1:-1], opened[1:-1], sentence.tokens[1:-1], probabilities)
