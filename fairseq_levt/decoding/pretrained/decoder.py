"""Refinement with a pretrained editor. It needs no torch: a `Reader` runs the network."""

from collections.abc import Sequence

import numpy as np

from fairseq_levt.decoding.base import MASKED_PASSES, BaseDecoder, EditProbabilities, Tokens
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.marks import DRAFTED, ORIGIN_SHIFT
from fairseq_levt.decoding.pretrained.options import PretrainedOptions
from fairseq_levt.decoding.pretrained.proposals import Proposal, Proposer, Sentence
from fairseq_levt.decoding.pretrained.reading import Reader, log_sigmoid, log_softmax
from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import SentenceError
from fairseq_levt.models.pretrained.config import Gap, PretrainedConfig
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, PLACEHOLDER

_GROUP = 16  # sentences that are read together
_LINK_SHARPNESS = 20  # turns the cosines of states into something like attention


class PretrainedDecoder(BaseDecoder):
    def __init__(
        self,
        reader: Reader,
        config: PretrainedConfig,
        subword_info: SubwordInfo,
        options: PretrainedOptions,
    ) -> None:
        super().__init__(subword_info, options, config.decoder.max_positions)
        self.read, self.config, self.propose = reader, config, Proposer(subword_info)

    def decode_lists(
        self, sources: Sequence[Tokens], requests: Sequence[Request]
    ) -> list[list[Hypothesis]]:
        owners, sentences = [], []
        for row, (source, request) in enumerate(zip(sources, requests, strict=True)):
            limit, threshold = self.limit(len(source), request), self._threshold(request)
            if limit and self.config.edits_only and not request.draft:
                raise SentenceError(row, "this model learned only to edit; give it a draft")
            least = min(self.options.min_length, limit)
            for start in self._starts(source, row, request, limit):
                scores = [0.0] * len(start.tokens)
                owners.append(row)
                sentences.append(
                    Sentence(source, start.tokens, start.marks, scores, least, limit, threshold)
                )
        ranked: list[list[Hypothesis]] = [[] for _ in requests]
        for first in range(0, len(sentences), _GROUP):
            group = slice(first, first + _GROUP)
            for owner, result in zip(owners[group], self._refine(sentences[group]), strict=True):
                ranked[owner].append(result)
        for source, rivals in zip(sources, ranked, strict=True):
            for hypothesis in rivals if len(rivals) > 1 else ():
                self.rescore(source, hypothesis)
            rivals.sort(key=lambda hypothesis: -hypothesis.score)
        return ranked

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        reading = self.read([source], [[BOS, *draft, EOS]])
        wrong = np.exp(log_sigmoid(reading.deletion_logits[0][1:-1]))
        gaps = [Gap(0, left, left + 1) for left in range(len(draft) + 1)]
        lacking = -np.expm1(log_softmax(reading.count_logits(gaps))[:, 0])
        return EditProbabilities.of_policies(wrong.tolist(), lacking.tolist())

    def rescore(self, source: Tokens, hypothesis: Hypothesis) -> None:
        hypothesis.token_scores = self._masked_scores(source, hypothesis.tokens)
        hypothesis.passes += MASKED_PASSES
        hypothesis.score = self._usual_score(hypothesis)

    def links(self, source: Tokens, sentence: Tokens) -> np.ndarray:
        """`[L, S]`: how much each token's state is like each source token's. Rows sum to 1."""
        if not (source and sentence):
            return np.zeros((len(sentence), len(source)), np.float32)
        theirs, own = self.read([source], [[BOS, *sentence, EOS]]).states(0)
        if self.config.sentence_alone:
            _, theirs = self.read([source], [[BOS, *source, EOS]]).states(0)
        # What all states of a side share says nothing about any one token.
        own, theirs = (states - states.mean(0) for states in (own, theirs))
        lengths = np.outer(np.linalg.norm(own, axis=1), np.linalg.norm(theirs, axis=1))
        return np.exp(log_softmax(_LINK_SHARPNESS * own @ theirs.T / lengths.clip(1e-9)))

    def _refine(self, sentences: list[Sentence]) -> list[Hypothesis]:
        results = [Hypothesis([], [], steps=0, passes=0) for _ in sentences]
        seen = [{tuple(sentence.tokens)} for sentence in sentences]
        active = [row for row, sentence in enumerate(sentences) if sentence.limit]
        for _ in range(self.options.iterations(10)):
            if not active:
                break
            batch, going_on = [sentences[row] for row in active], []
            reading = self.read([each.source for each in batch], [each.tokens for each in batch])
            for row, logits, edits in zip(
                active, reading.deletion_logits, self.propose(reading, batch), strict=True
            ):
                sentence, result = sentences[row], results[row]
                for at, belief in enumerate(log_sigmoid(-logits).tolist()):
                    if sentence.marks[at] & DRAFTED:
                        sentence.scores[at] = belief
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
            result.score = self._usual_score(result)
        return results

    def _masked(
        self, sources: Sequence[Tokens], sentence: Tokens
    ) -> tuple[list[list[float]], list[list[float]]]:
        scores = [self._masked_scores(source, sentence) for source in sources]
        return scores, self.links(sources[0], sentence).tolist()

    def _masked_scores(self, source: Tokens, sentence: Tokens) -> list[float]:
        """Each token's log-probability as the fill of the gap that it leaves."""
        scores = np.zeros(len(sentence))
        for turn in range(min(MASKED_PASSES, len(sentence))):
            hidden = range(turn, len(sentence), MASKED_PASSES)
            shown = [token for at, token in enumerate(sentence) if at not in hidden]
            gaps = [Gap(0, at - gone, at - gone + 1) for gone, at in enumerate(hidden)]
            reading = self.read([source], [[BOS, *shown, EOS]])
            words = log_softmax(reading.word_logits(gaps, [1] * len(gaps))[0])
            scores[hidden] = words[range(len(gaps)), [sentence[at] for at in hidden]]
        return scores.tolist()

    def _best_place(
        self, source: Tokens, sentence: list[int], term: Tokens, places: list[int]
    ) -> int:
        reading, gaps = self.read([source], [sentence]), [Gap(0, at - 1, at) for at in places]
        lacking = -np.expm1(log_softmax(reading.count_logits(gaps))[:, 0])
        fits = [
            log_softmax(reading.word_logits([gap], [len(term)])[0])[range(len(term)), term].sum()
            for gap in gaps
        ]
        return places[int(np.argmax(np.log(lacking.clip(1e-9)) + fits))]


def _apply(sentence: Sentence, proposals: list[Proposal]) -> Edit:
    before, opened = list(sentence.tokens), list(sentence.tokens)
    deleted = [False] * len(before)
    for proposal in reversed(proposals):
        struck = slice(proposal.gap.left + 1, proposal.gap.right)
        deleted[struck] = [True] * (struck.stop - struck.start)
        opened[struck] = [PLACEHOLDER] * proposal.count
        sentence.tokens[struck], sentence.scores[struck] = proposal.tokens, proposal.scores
        sentence.marks[struck] = [0] * proposal.count
    return Edit(before[1:-1], deleted[1:-1], opened[1:-1], sentence.tokens[1:-1])
