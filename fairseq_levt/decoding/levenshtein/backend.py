"""The rules that the Levenshtein Transformer's native backend and torch backend share."""

import abc
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairseq_levt.decoding.backend import Backend, EditProbabilities, Tokens, TokenScores
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis, Proposal
from fairseq_levt.decoding.levenshtein.first_pass.meaning import check_meaning
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence, Prediction, in_passes
from fairseq_levt.decoding.levenshtein.scoring import Query, judge_weights
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Mode, Start
from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.models.native_weights import as_arrays
from fairseq_levt.text.subwords.elision import elision_tables
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS


def language_tables(
    subword_info: SubwordInfo, options: LevenshteinOptions, *, has_first_pass: bool, can_copy: bool
) -> dict[str, np.ndarray]:
    """Return the arrays that csrc/runtime/language.h reads, by name."""
    masks = ("continues", "glues_left", "glues_right", "may_repeat", "forbidden")
    arrays = {name: np.array(getattr(subword_info, name)) for name in masks}
    numbers = {"vocabulary": len(subword_info.vocabulary)}
    numbers |= {"has_first_pass": has_first_pass, "can_copy": can_copy}
    if ngrams := options.read_ngrams(subword_info.vocabulary):
        arrays |= {"ngrams.keys": ngrams.keys, "ngrams.weights": ngrams.weights}
        arrays |= ngrams.lexicon.arrays if ngrams.lexicon else {}
        numbers["ngrams.order"] = ngrams.order
    return arrays | as_arrays(numbers)


class LevenshteinBackend(Backend):
    """Implements `Backend` on a few operations of the network, which a subclass provides."""

    has_phases = has_attention = True
    options: LevenshteinOptions

    def __init__(
        self,
        configs: Sequence[LevenshteinConfig],
        subword_info: SubwordInfo,
        options: LevenshteinOptions,
    ) -> None:
        super().__init__(options, min(config.decoder.max_positions for config in configs) - 2)
        self.subword_info = subword_info
        was_trained_with_one = any(config.ctc for config in configs)
        if options.skip_first_pass and not was_trained_with_one:
            raise LevtError("--skip-first-pass needs a model with --first-pass ctc; drop it.")
        self.has_first_pass = was_trained_with_one and not options.skip_first_pass
        # A beam that goes with an n-gram model is for the first pass, and gains nothing on drafts.
        self.searches_drafts = not options.ngram_model
        if not self.has_first_pass:
            options.refuse_first_pass_options()
        self.language = language_tables(
            subword_info,
            options,
            has_first_pass=self.has_first_pass,
            can_copy=configs[0].share_source_embedding,
        )
        self.has_scorer = len(configs) == 1 and options.uses_scorer(configs[0])
        if not configs[0].scorer_layers:
            options.refuse_scorer_options()
        if self.has_scorer:
            self.language |= judge_weights() | elision_tables(subword_info.surfaces)
            self.language["is_punctuation"] = subword_info.punctuation()
            self.language["negates"] = subword_info.negations()
        else:
            check_range("--edit-threshold", options.edit_threshold, DecodeOptions.thresholds[-1], 1)

    @abc.abstractmethod
    def iterate(self, starts: Sequence[Start], iterations: int) -> list[list[Hypothesis]]:
        """Run the first pass where it applies, and then at most so many iterations."""

    @abc.abstractmethod
    def predict(
        self, sentences: Sequence[MaskedSentence], *, attention: bool = False
    ) -> list[Prediction]:
        """Run the token policy, and return a prediction for each masked position, in order."""

    @abc.abstractmethod
    def answer(self, sources: Sequence[Tokens], queries: Sequence[Query]) -> list[Query]:
        """Run the scorer, and return the queries with their answers."""

    @abc.abstractmethod
    def deletion_probabilities(self, source: Tokens, sentence: Tokens) -> list[float]:
        """Return the probability that each token should be deleted."""

    @abc.abstractmethod
    def insertion_scores(self, source: Tokens, sentence: Tokens) -> list[float]:
        """Return the log-probability that each gap needs at least one placeholder."""

    def refine(self, starts: Sequence[Start]) -> list[list[Hypothesis]]:
        checks = self.has_first_pass and not self.has_scorer and self.options.checks_meaning()
        if not (checks and any(start.mode == Mode.EDIT for start in starts)):
            return self._refine(starts)
        edits = [check_meaning(start, self) for start in starts]
        checked = [
            replace(start, tokens=[BOS, *edit.after, EOS]) if edit else start
            for start, edit in zip(starts, edits, strict=True)
        ]
        results = self._refine(checked)
        # The replacements count as a step of their own, before all others.
        for hypotheses, edit in zip(results, edits, strict=True):
            for hypothesis in hypotheses:
                if edit:
                    hypothesis.steps += 1
                    hypothesis.edits[:0] = [edit] if self.options.history else []
        return results

    def _refine(self, starts: Sequence[Start]) -> list[list[Hypothesis]]:
        """Refine each start with the number of iterations that applies to it.

        `tune` may lower that number for a first pass without terms or a prefix. A hypothesis
        that then comes out too short gets the usual number after all.
        """
        usual, reduced = self.options.iterations(), self.options.iterations_after_first_pass()
        if usual == reduced:
            return self.iterate(starts, usual)
        min_length = self.options.min_length

        def iterate(rows: list[int], iterations: int) -> dict[int, list[Hypothesis]]:
            found = self.iterate([starts[row] for row in rows], iterations) if rows else []
            return dict(zip(rows, found, strict=True))

        def is_long_enough(hypothesis: Hypothesis) -> bool:
            return len(hypothesis.tokens) >= min_length

        rows = range(len(starts))
        results = iterate([row for row in rows if starts[row].is_empty], reduced)
        done = {row for row, found in results.items() if all(map(is_long_enough, found))}
        for row, found in iterate([row for row in rows if row not in done], usual).items():
            pairs = zip(results.get(row, found), found, strict=True)
            results[row] = [first if is_long_enough(first) else second for first, second in pairs]
        return [results[row] for row in rows]

    def score_tokens(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens], *, attention: bool = False
    ) -> list[TokenScores]:
        passes = [
            in_passes(source, sentence, range(len(sentence)))
            for source, sentence in zip(sources, sentences, strict=True)
        ]
        predictions = iter(self.predict(list(itertools.chain(*passes)), attention=attention))
        results = []
        for source, own in zip(sources, passes, strict=True):
            by_position = {at: next(predictions) for each in own for at in each.positions}
            ordered = [by_position[at] for at in sorted(by_position)]
            weights = None
            if attention:
                weights = np.array([each.attention for each in ordered], np.float32)
                weights = weights.reshape(-1, len(source) + 1)
            results.append(TokenScores([each.score for each in ordered], weights))
        return results

    def score_sentences(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens]
    ) -> list[list[float]]:
        numbers = {source: row for row, source in enumerate(dict.fromkeys(map(tuple, sources)))}
        pairs = zip(sources, sentences, strict=True)
        queries = [Query(numbers[tuple(source)], tokens) for source, tokens in pairs]
        return (
            [list(each.scores) for each in self.answer(list(numbers), queries)] if queries else []
        )

    def score_gaps(
        self, source: Tokens, sentence: Tokens, term: Tokens, gaps: Sequence[int]
    ) -> list[float]:
        """Score each gap by the probability of inserting there, and of filling in the term."""
        wanted = np.take(self.insertion_scores(source, sentence), gaps)
        filled = [
            MaskedSentence(
                source, [*sentence[:at], *term, *sentence[at:]], range(at, at + len(term))
            )
            for at in gaps
        ]
        scores = np.reshape([each.score for each in self.predict(filled)], (len(gaps), len(term)))
        return (wanted + scores.sum(1)).tolist()

    def proposals(self, source: Tokens, draft: Tokens) -> list[Proposal]:
        """List the edits that the editor considers for a draft, the likeliest first."""
        tokens, marks = [BOS, *draft, EOS], [0] * (len(draft) + 2)
        start = Start(source, tokens, marks, limit=self.max_length, mode=Mode.JUDGE)
        return self.iterate([start], 1)[0][0].proposals

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        if not (self.has_scorer and len(draft) >= max(1, self.options.min_length)):
            insert = np.exp(self.insertion_scores(source, draft)).tolist()
            return EditProbabilities.of_policies(self.deletion_probabilities(source, draft), insert)
        tokens, gaps = np.zeros(len(draft)), np.zeros(len(draft) + 1)
        for proposal in self.proposals(source, draft):
            for old, _ in Edit.between(draft, proposal.applied(draft)).changes():
                doubts = tokens[old.start : old.stop] if old else gaps[old.start : old.start + 1]
                np.maximum(doubts, proposal.probability, out=doubts)
        return EditProbabilities(tokens.tolist(), gaps.tolist())
