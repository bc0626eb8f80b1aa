"""Trains the judge, which tells an edit that mends a draft from one that only rewords it.

Each human translation is a draft that must stay. Copies of it with one error are drafts to mend.
The editor lists its proposals for each, and the judge learns which of them undo an error. Run it
from the repository's root, with an English to French model that has a scorer:

    python -m scripts.train_judge en-fr --pairs news everyday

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

HIDDEN = 48
FIRST_PASS_FEATURES = 14  # These come last, and are zero for a model without a first pass.
FOLDS = 3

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


class Example(NamedTuple):
    features: np.ndarray  # [proposals, features]
    labels: np.ndarray  # [proposals], true for the edit that gives the reference
    fold: int
    calibrates: bool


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
        kinds = [
            {other for other in followers[before] if min(len(other), len(word)) > 3},
            {other for stem in _stems(word) for other in forms[stem]},
            {f"{word} {word}", f"{word} {before} {word}"},
            {f"{word} {other}" for other in followers[word] if len(other) > 3},
            {""},
        ]
        (others,) = draw.choices(kinds, [5, 6, 1, 2, 3])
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


def examples_of(model: Translator, cases: list[tuple[str, ...]], *, calibrates: bool) -> list:
    """List the editor's proposals for each draft, with their labels."""
    examples = []
    for source, *targets in cases:
        segments = [Segment(source, target) for target in targets]
        right, drafted = stages.prepare(segments, model.preprocessor)
        if not (right.draft and drafted.draft):
            continue
        reference, draft = list(right.draft.tokens), list(drafted.draft.tokens)
        proposals = model.decoder.backend.proposals(drafted.source, draft)
        labels = [proposal.applied(draft) == reference for proposal in proposals]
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
            fold, stays = zlib.crc32(source.encode()) % FOLDS, draft == reference
            examples.append(Example(features, np.take(labels, rows), fold, calibrates and stays))
    return examples


def fit(examples: list[Example], epochs: int = 18) -> list[tuple[np.ndarray, np.ndarray]]:
    """Train the network, and return the weight and bias of each layer."""
    import torch
    from torch import nn

    torch.manual_seed(1)
    x = torch.tensor(np.concatenate([example.features for example in examples]))
    y = torch.tensor(np.concatenate([example.labels for example in examples])).float()
    mean, scale = x.mean(0), x.std(0).clamp(min=0.3)
    layers = [nn.Linear(x.size(1), HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, 1)]
    network = nn.Sequential(layers[0], nn.ReLU(), nn.Dropout(0.1), layers[1], nn.ReLU(), layers[2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.3)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(1024)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=len(batches))
    for rows in batches:
        features = x[rows] + 0.1 * scale * torch.randn(len(rows), x.size(1))
        features[: len(rows) // 8, -FIRST_PASS_FEATURES:] = 0
        odds = network((features - mean) / scale)[:, 0]
        nn.functional.binary_cross_entropy_with_logits(odds, y[rows]).backward()
        optimiser.step(), schedule.step(), optimiser.zero_grad()
    (weight, bias), *rest = ((each.weight.detach(), each.bias.detach()) for each in layers)
    folded = weight / scale, bias - weight @ (mean / scale)
    return [(weight.numpy(), bias.numpy()) for weight, bias in (folded, *rest)]


def log_odds(layers: list[tuple[np.ndarray, np.ndarray]], x: np.ndarray) -> np.ndarray:
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ weight.T + bias, 0)
    return x @ layers[-1][0][0] + layers[-1][1]


def collect(args: argparse.Namespace) -> list[Example]:
    model, draw, examples = fairseq_levt.load(args.model), random.Random(1), []
    for prefix in args.pairs:
        pairs = list(zip(*(read_lines(Path(f"{prefix}.{s}")) for s in ("en", "fr")), strict=True))
        cases = [(*pair, pair[1]) for pair in pairs[: args.references]]
        cases += word_errors(pairs, args.references, draw)
        cases += related_words(pairs, args.references // 3, random.Random(1))
        for corrupter in OF_REFERENCES.values():
            made = corrupt(corrupter, pairs, args.references // 6, 1)
            cases += [(*pair, error.text) for *pair, error in made]
        examples += examples_of(model, cases, calibrates=prefix == args.pairs[0])
    return examples


def calibrated(examples: list[Example], false_alarms: float) -> dict[str, np.ndarray]:
    """Train on all examples, and shift the odds by what judges of the other folds have shown."""
    highest = []
    for fold in range(FOLDS):
        layers = fit([example for example in examples if example.fold != fold])
        held_out = (each for each in examples if each.fold == fold and each.calibrates)
        highest += [log_odds(layers, example.features).max() for example in held_out]
    layers, threshold = fit(examples), DecodeOptions.safe_threshold
    _, last_bias = layers[-1]
    last_bias += math.log(threshold / (1 - threshold)) - np.quantile(highest, 1 - false_alarms)
    return {
        f"judge.{number}.{name}": array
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
    add("--references", type=int, default=1500, help="use so many of each corpus (1500)")
    add("--false-alarms", type=float, default=0.025)
    add("--out", type=Path, default=JUDGE)
    args = parser.parse_args()
    write_arrays(args.out, calibrated(collect(args), args.false_alarms), {})


if __name__ == "__main__":
    main()
