"""Trains the judge, which tells an edit that mends a draft from one that only rewords it.

Each human translation is a draft that must stay. Copies of it with one error are drafts to mend.
The editor lists its proposals for each, and the judge learns which of them undo an error. Run it
from the repository's root, with an English to French model that has a scorer:

    python -m scripts.train_judge en-fr --pairs news everyday parliament --garbled news.weak

A second network learns to tell a weak system's translations, `--garbled`, from the other drafts.

The judge is calibrated on held-out references of the first corpus: at the edit threshold that
training stores, it changes a share `--false-alarms` of them.
"""

import argparse
import collections
import math
import random
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fairseq_levt
from benchmarks.corruptions import OF_REFERENCES, corrupt
from fairseq_levt.decoding.hypothesis import Edit
from fairseq_levt.decoding.levenshtein.scoring import JUDGE
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.files.arrays import write_arrays
from fairseq_levt.text.lines import read_lines
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.translator import Translator

HIDDEN = 64
FIRST_PASS_FEATURES = 17  # These come last, and are zero for a model without a first pass.
FOLDS, EPOCHS = 3, 30
LENGTH_FEATURE, NEGATION_FEATURE = 16, 19  # the draft's length, and the negations that an edit adds
LENGTH_COST = 0.6  # A long draft has more places for a false alarm, so each edit must be surer.
# What it costs to miss an error of meaning, and to remove a right negation. People often negate an
# opposite, as in `n'a pas oublié` for `recalls`. Other wrong verdicts cost 1.
MISSED_MEANING, LOST_NEGATION = 3, 6
GARBLED_REFERENCES = 0.01  # So many references seem garbled at all.
GARBLING_SLOPE = 4  # From there on, the odds of their edits rise so much faster than that belief.

# Words of one kind, which a model finds similar. Swapping two of them changes only the meaning.
RELATED = [
    group.split()
    for group in (
        "rouge jaune rose vert noir blanc bleu gris; rouge jaune verte noire blanche bleue grise; "
        "rouges jaunes verts noirs blancs bleus; lundi mardi mercredi jeudi vendredi samedi; "
        "janvier février mars mai juin juillet septembre décembre; hier demain; matin soir; "
        "père frère fils mari; mère sœur fille tante; chien chat cheval; café thé lait vin; "
        "chaud froid; chaude froide; rapide lent; vite lentement; heureux triste; gauche droite; "
        "augmenter réduire; augmenté diminué; accepter refuser; accepté rejeté; commencé fini; "
        "toujours jamais; aime déteste; vrai faux; anglais français allemand chinois"
    ).split("; ")
]

Pair = tuple[str, str]
Layers = list[tuple[np.ndarray, np.ndarray]]  # each one's weight and bias


class Example(NamedTuple):
    features: np.ndarray  # [proposals, features]
    labels: np.ndarray  # [proposals], true for an edit that gives the reference's words
    fold: int
    calibrates: bool
    weights: np.ndarray  # [proposals], what a wrong verdict costs


def word_errors(pairs: list[Pair], count: int, draw: random.Random) -> Iterator[tuple[str, ...]]:
    """Yield sources, references and drafts in which one word is wrong, extra or missing."""
    followers, forms = collections.defaultdict(set), collections.defaultdict(set)
    for _, reference in pairs:
        for before, word in re.findall(r"(?=\b(\w+) (\w+))", reference):
            followers[before].add(word)
            for stem in _stems(word):
                forms[stem].add(word)
    for source, reference in draw.choices(pairs, k=count):
        if not (places := list(re.finditer(r"(?<=\w )\w+(?=[ ,.])", reference))):
            continue
        place = draw.choice(places)
        word, before = place[0], re.findall(r"\w+", reference[: place.start()])[-1]
        after = re.findall(r"^ (\w{4,})", reference[place.end() :])
        kinds = [
            {other for other in followers[before] if min(len(other), len(word)) > 3},
            {other for stem in _stems(word) for other in forms[stem]},
            {f"{word} {word}", f"{word} {before} {word}"},
            {f"{word} {before}", *(f"{other} {word}" for other in after)},  # grave problème grave
            {f"{word} {other}" for other in followers[word] if len(other) > 3},
            {""},
        ]
        (others,) = draw.choices(kinds, [5, 6, 1, 2, 2, 3])
        if others := sorted(others - {word}):
            head = f"{reference[: place.start()]}{draw.choice(others)}".rstrip()
            yield source, reference, head + reference[place.end() :]


def related_words(pairs: list[Pair], count: int, draw: random.Random) -> list[tuple[str, ...]]:
    """Return sources, references and drafts in which one of the `RELATED` words is swapped."""
    cases = []
    for group in RELATED:
        pattern = re.compile(rf"(?<= )(?:{'|'.join(group)})\b")
        found = [(*pair, place) for pair in pairs if (place := pattern.search(pair[1]))]
        for source, reference, place in found[: count // len(RELATED)]:
            other = draw.choice([word for word in group if word != place[0]])
            cases.append((source, reference, pattern.sub(other, reference, 1)))
    return cases


def _stems(word: str) -> set[str]:
    """Return what a word may share with its other inflections."""
    return {word, word[:-1] or word, word[:-2] if len(word) > 5 else word}


def _bag_of_words(text: str) -> list[str]:
    """Return the words and signs, sorted, because either copy of a doubled word may be deleted."""
    return sorted(re.findall(r"\w+|\S", text))


def examples_of(
    model: Translator, cases: list[tuple[str, ...]], miss: float = 1, *, calibrates: bool = False
) -> list[Example]:
    """List the editor's proposals for each draft, with labels. A right one weighs `miss`."""
    examples = []
    for source, *targets in cases:
        segments = [Segment(source, target) for target in targets]
        right, drafted = stages.prepare(segments, model.preprocessor)
        if not (right.draft and drafted.draft):
            continue
        reference, draft = list(right.draft.tokens), list(drafted.draft.tokens)
        proposals = model.decoder.backend.proposals(drafted.source, draft)
        text_of = right.draft.vocabulary.text
        stays, words = draft == reference, _bag_of_words(text_of(reference))
        labels = [
            not stays and _bag_of_words(text_of(proposal.applied(draft))) == words
            for proposal in proposals
        ]
        errors = [change.old for change in Edit.between(draft, reference).changes()]
        # Another edit at the place of an error may mend it too, in other words.
        rows = [
            row
            for row, proposal in enumerate(proposals)
            if any(labels)
            or not any(proposal.begin <= e.stop + 2 and e.start <= proposal.end for e in errors)
        ]
        if rows:
            features = np.array([proposals[row].features for row in rows], np.float32)
            fold = zlib.crc32(source.encode()) % FOLDS
            mends = np.take(labels, rows)
            alarms = np.where(features[:, NEGATION_FEATURE] < 0, LOST_NEGATION, 1)
            weights = np.where(mends, miss, alarms)
            examples.append(Example(features, mends, fold, calibrates and stays, weights))
    return examples


def fit(examples: list[Example], length_cost: float) -> Layers:
    """Train a network. Its log-odds are the true ones, minus a cost for the draft's length."""
    import torch
    from torch import nn

    torch.manual_seed(1)
    x = torch.tensor(np.concatenate([example.features for example in examples]))
    y = torch.tensor(np.concatenate([example.labels for example in examples])).float()
    weights = torch.tensor(np.concatenate([each.weights for each in examples])).float()
    mean, scale = x.mean(0), x.std(0).clamp(min=0.3)
    layers = [nn.Linear(x.size(1), HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, 1)]
    network = nn.Sequential(layers[0], nn.ReLU(), nn.Dropout(0.1), layers[1], nn.ReLU(), layers[2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.03)
    # Few proposals mend anything, so an epoch has only a sample of the others.
    samples = (torch.where((torch.rand(len(x)) < 0.3) | (y > 0))[0] for _ in range(EPOCHS))
    batches = [rows for each in samples for rows in each[torch.randperm(len(each))].split(1024)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=len(batches))
    for rows in batches:
        features = x[rows]
        features[: len(rows) // 8, -FIRST_PASS_FEATURES:] = 0
        odds = (
            network((features - mean) / scale)[:, 0]
            + length_cost * (features - mean)[:, LENGTH_FEATURE]
        )
        nn.functional.binary_cross_entropy_with_logits(odds, y[rows], weights[rows]).backward()
        optimiser.step(), schedule.step(), optimiser.zero_grad()
    (weight, bias), *rest = ((each.weight.detach(), each.bias.detach()) for each in layers)
    folded = weight / scale, bias - weight @ (mean / scale)
    return [(weight.numpy(), bias.numpy()) for weight, bias in (folded, *rest)]


def log_odds(layers: Layers, x: np.ndarray) -> np.ndarray:
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ weight.T + bias, 0)
    return x @ layers[-1][0][0] + layers[-1][1]


def collect(args: argparse.Namespace) -> tuple[list[Example], list[Example]]:
    """Return the examples from references, and those from the garbled drafts."""
    model, draw, corpora = fairseq_levt.load(args.model), random.Random(1), []
    for prefix in args.pairs:
        pairs = list(zip(*(read_lines(Path(f"{prefix}.{s}")) for s in ("en", "fr")), strict=True))
        count, is_first = min(args.references, len(pairs)), prefix == args.pairs[0]
        cases = [(*pair, pair[1]) for pair in pairs[:count]] + [*word_errors(pairs, count, draw)]
        own = examples_of(model, cases, calibrates=is_first)
        cases = related_words(pairs, count // 3, random.Random(1))
        for corrupter in OF_REFERENCES.values():
            made = corrupt(corrupter, pairs, count // 6, 1)
            cases += [(*pair, error.text) for *pair, error in made]
        corpora.append(own + examples_of(model, cases, MISSED_MEANING))
    weak = zip(read_lines(Path(f"{args.pairs[0]}.en")), read_lines(args.garbled), strict=True)
    return balanced(corpora), examples_of(model, [(*pair, pair[1]) for pair in weak])


def balanced(corpora: list[list[Example]]) -> list[Example]:
    """Repeat each corpus until it has about as many proposals as the largest."""
    sizes = [sum(len(each.labels) for each in corpus) for corpus in corpora]
    repeated = (
        corpus * round(max(sizes) / size) for corpus, size in zip(corpora, sizes, strict=True)
    )
    return [each for corpus in repeated for each in corpus]


def calibrated(examples: list[Example], false_alarms: float, length_cost: float = 0) -> Layers:
    """Train on all examples. Shift the odds, so that this share of unseen references is above 0."""
    highest = []
    for fold in range(FOLDS):
        layers = fit([example for example in examples if example.fold != fold], length_cost)
        held_out = (each for each in examples if each.fold == fold and each.calibrates)
        highest += [log_odds(layers, example.features).max() for example in held_out]
    layers = fit(examples, length_cost)
    layers[-1][1][:] -= np.quantile(highest, 1 - false_alarms)
    return layers


def of_whole_drafts(examples: list[Example], *, are_garbled: bool) -> list[Example]:
    label = np.array([are_garbled])
    return [
        each._replace(
            features=each.features.mean(0, keepdims=True), labels=label, weights=np.ones(1)
        )
        for each in examples
    ]


def trained(examples: list[Example], garbled: list[Example], false_alarms: float) -> dict:
    """Return the arrays of both networks, by name."""
    judge, threshold = calibrated(examples, false_alarms, LENGTH_COST), DecodeOptions.safe_threshold
    judge[-1][1][:] += math.log(threshold / (1 - threshold))
    drafts = of_whole_drafts(examples, are_garbled=False)
    garbling = calibrated(drafts + of_whole_drafts(garbled, are_garbled=True), GARBLED_REFERENCES)
    for array in garbling[-1]:
        array *= GARBLING_SLOPE
    return {
        f"{network}.{number}.{name}": array
        for network, layers in {"judge": judge, "garbling": garbling}.items()
        for number, layer in enumerate(layers)
        for name, array in zip(("weight", "bias"), layer, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model")
    add("--pairs", nargs="+", required=True, help="each has the files PREFIX.en and PREFIX.fr")
    add("--garbled", type=Path, required=True, help="a weak translation of the first corpus")
    add("--references", type=int, default=5000, help="use so many of each corpus (5000)")
    add("--false-alarms", type=float, default=0.03)
    add("--out", type=Path, default=JUDGE)
    args = parser.parse_args()
    write_arrays(args.out, trained(*collect(args), args.false_alarms), {})


if __name__ == "__main__":
    main()
