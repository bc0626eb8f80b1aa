"""Where refinement loses BLEU on a first pass: replaces each policy by the expert, in turn."""

import argparse
import collections
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import sacrebleu
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.common import print_table
from fairseq_levt.decoding.levenshtein.backend import language_tables
from fairseq_levt.decoding.levenshtein.first_pass.writing import FirstPass
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.rules import SharedRules
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.options import Rules
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Start
from fairseq_levt.decoding.state import State
from fairseq_levt.files import prepared
from fairseq_levt.models.edits import apply, expert
from fairseq_levt.models.levenshtein.network import MAX_INSERTIONS
from fairseq_levt.ops import align
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.text.stems import are_forms, stemmer
from fairseq_levt.text.symbols import PAD, PLACEHOLDER, UNK

EXPERTS = {
    "none": (),
    "deletion": ("deletion",),
    "placeholders": ("placeholders",),
    "tokens": ("words",),
    "deletion and placeholders": ("deletion", "placeholders"),
}


@dataclass
class MixedPolicy:
    """The model's policies, with the expert in place of those that `experts` names."""

    model: NetworkPolicy
    targets: Tensor
    experts: tuple[str, ...]

    def deletion(self, tokens: Tensor) -> Tensor:
        if "deletion" not in self.experts:
            return self.model.deletion(tokens)
        return certain((align(tokens, self.targets, PAD) < 0).long(), 2)

    def placeholders(self, tokens: Tensor) -> Tensor:
        if "placeholders" not in self.experts:
            return self.model.placeholders(tokens)
        return certain(expert.expert_counts(align(tokens, self.targets, PAD)), MAX_INSERTIONS + 1)

    def words(self, tokens: Tensor, at: Tensor) -> Tensor:
        """The expert goes on from a right token, while that leads to one that is missing."""
        scores = self.model.words(tokens, at)
        if "words" not in self.experts:
            return scores
        alignment = align(tokens.masked_fill(tokens == PLACEHOLDER, UNK), self.targets, PAD)
        places = apply.positions(tokens)
        left = (places * (tokens != PLACEHOLDER)).cummax(1).values
        anchors = alignment.gather(1, left)
        wanted = (anchors + places - left).clamp(0, self.targets.size(1) - 1)
        is_missing = apply.is_word(self.targets) & ~expert.kept_positions(alignment, self.targets)
        knows = ((anchors >= 0) & is_missing.gather(1, wanted)).flatten()[at, None]
        right = certain(self.targets.gather(1, wanted).flatten()[at], scores.size(1))
        return torch.where(knows, right, scores)


def certain(classes: Tensor, count: int) -> Tensor:
    """Return log-probabilities `[..., count]` that leave no doubt about the `classes`."""
    return (F.one_hot(classes, count) - 1) * 100.0


class ErrorKinds:
    """Names the kind of each wrong token, and counts how many the deletion policy finds."""

    def __init__(self, task, data: Path) -> None:
        self.info, language = task.tgt_dict.subword_info, task.cfg.target_lang
        index = prepared.find_index(data, "train", (task.cfg.source_lang, language), language)
        self.known = set().union(*map(self._words, prepared.read_sentences(index, 200_000)))
        self.stem, self.counts = stemmer(language), collections.defaultdict(collections.Counter)

    def add(self, tokens: Tensor, targets: Tensor, deleted: Tensor, counts: Tensor) -> None:
        """Count one batch. `counts` `[B, L - 1]` are the placeholders if nothing is deleted."""
        alignment = align(tokens, targets, PAD)
        missing = targets.masked_fill(expert.kept_positions(alignment, targets), PAD)
        tensors = tokens, alignment < 0, deleted, apply.repeats(tokens), missing, targets
        for row, wrong, gone, repeats, lacking, target in zip(
            *map(Tensor.tolist, tensors), strict=True
        ):
            row, target = (each[: len(each) - each.count(PAD)] for each in (row, target))
            for word in self.info.words(row):
                pieces = row[word.start : word.stop]
                for at in word:
                    kind = "repeat" if repeats[at] else self._kind(row[at], pieces, lacking, target)
                    self._count(kind, wrong[at], gone[at])
        gaps = (alignment[:, 1:] >= 0) & (alignment[:, :-1] >= 0)
        lacks = expert.expert_counts(alignment)[gaps] > 0
        for is_wrong, is_edited in zip(lacks.tolist(), (counts[gaps] > 0).tolist(), strict=True):
            self._count("omission between two right tokens", is_wrong, is_edited)

    def table(self) -> list[dict]:
        return [
            {
                "kind": kind,
                "wrong": count["wrong"],
                "precision, %": 100 * count["found"] / max(1, count["edited"]),
                "recall, %": 100 * count["found"] / max(1, count["wrong"]),
            }
            for kind, count in sorted(self.counts.items(), key=lambda item: -item[1]["wrong"])
        ]

    def _words(self, tokens: list[int]) -> set[str]:
        return set(re.findall(r"[^\W\d_]+", self.info.vocabulary.text(tokens)))

    def _count(self, kind: str, is_wrong: bool, is_edited: bool) -> None:
        self.counts[kind].update(wrong=is_wrong, edited=is_edited, found=is_wrong and is_edited)

    def _kind(self, token: int, word: list[int], lacking: list[int], target: list[int]) -> str:
        if self._words(word) - self.known - self._words(target[1:-1]):
            return "broken word"
        if token in lacking:
            return "order"
        own, others = (
            self.info.vocabulary.text(word),
            self.info.vocabulary.text(target[1:-1]).split(),
        )
        if own not in others and any(are_forms(own, other, self.stem) for other in others):
            return "agreement"
        return "choice of words"


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--path", type=Path, required=True, help="a model with a first pass")
    parser.add_argument("--blank-penalty", type=float, default=2.0)
    parser.add_argument("--sentences", type=int, default=1000, help="from the validation set")
    args = parser.parse_args()
    cpu = torch.device("cpu")
    task, model = load_model(args.path, args.data, cpu)
    info, languages = task.tgt_dict.subword_info, (task.cfg.source_lang, task.cfg.target_lang)
    options = LevenshteinOptions(blank_penalty=args.blank_penalty, rules=Rules(reviews=False))
    step = LevenshteinStep(options, info, cpu, after_first_pass=True)
    language = language_tables(info, options, has_first_pass=True, can_copy=False)
    first_pass = FirstPass(SharedRules(language, options, None), step.word_bias)
    indexes = (prepared.find_index(args.data, "valid", languages, side) for side in languages)
    sides = (prepared.read_sentences(index, args.sentences) for index in indexes)
    pairs = iter(sorted(zip(*sides, strict=True), key=lambda pair: len(pair[0])))

    outputs, kinds = collections.defaultdict(list), ErrorKinds(task, args.data)
    while batch := list(itertools.islice(pairs, 50)):
        sources, references = zip(*batch, strict=True)
        targets = apply.sentences(references, cpu)
        policy, lattices = NetworkPolicy.with_lattices(
            [model.network], apply.source_batch(sources, cpu)
        )
        written = first_pass(lattices, [Start(s, limit=250) for s in sources])
        first = State.of([each.start for each in written])
        deleted = step(policy, first).deleted
        scores = step.count_scores(policy.placeholders(first.tokens), first)
        kinds.add(first.tokens, targets, deleted, step.choose_counts(scores, first))
        results = {"references": targets, "no iteration": first.tokens}
        for name, experts in EXPERTS.items():
            results[name] = step(MixedPolicy(policy, targets, experts), first).state.tokens
        for name, tokens in results.items():
            outputs[name] += [
                task.tgt_dict.text(row[apply.is_word(row)].tolist()) for row in tokens
            ]

    references = outputs.pop("references")
    scores = {name: sacrebleu.corpus_bleu(rows, [references]) for name, rows in outputs.items()}
    print_table(
        [
            {"the expert decides": name, "BLEU": s.score, "length": s.sys_len / s.ref_len}
            for name, s in scores.items()
        ]
    )
    print_table(kinds.table())


if __name__ == "__main__":
    main()
