"""Where an edit model loses BLEU: gives each decision to the expert in turn, on validation data."""

import argparse
import collections
from pathlib import Path

import sacrebleu
import torch

from benchmarks.common import print_table
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.loop import Loop
from fairseq_levt.decoding.options import PAPER_RULES, Rules
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Start
from fairseq_levt.decoding.state import State
from fairseq_levt.models.edits import apply
from fairseq_levt.ops import align
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.data.dataset import words_of
from fairseq_levt.text.symbols import PAD, PLACEHOLDER


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--path", type=Path, required=True)
    parser.add_argument("--paper-decoding", action="store_true")
    args = parser.parse_args()
    cpu = torch.device("cpu")
    task, model = load_model(args.path, args.data, cpu)
    task.load_dataset("valid")
    options = LevenshteinOptions(rules=PAPER_RULES if args.paper_decoding else Rules())
    step = LevenshteinStep(options, task.tgt_dict.subword_info, cpu)

    outputs, tally = collections.defaultdict(list), collections.Counter()
    for sample in task.get_batch_iterator(task.dataset("valid"), max_sentences=64).next_epoch_itr(
        shuffle=False
    ):
        policy = NetworkPolicy.encode([model.network], sample["net_input"]["src_tokens"])
        targets = apply.from_fairseq(sample["target"])
        empty = State.of([Start([], limit=200)] * len(targets))
        first = step(policy, empty).state
        opened = empty.moved(*apply.insert(empty.tokens, apply.lengths(targets)[:, None] - 2))
        at = (opened.tokens == PLACEHOLDER).flatten().nonzero()[:, 0]
        scores = policy.words(opened.tokens, at)
        right_length = step.fill(
            step.token_scores(scores, at, opened).argmax(1), scores, at, opened
        )
        wrong = (align(first.tokens, targets, PAD) < 0) & apply.is_word(first.tokens)
        deleted = step(policy, first).deleted
        pruned = first.moved(*apply.delete(first.tokens, deleted))
        by_expert = first.moved(*apply.delete(first.tokens, wrong))
        tally.update(
            exact=int((apply.lengths(first.tokens) == apply.lengths(targets)).sum()),
            wrong=int(wrong.sum()),
            deleted=int(deleted.sum()),
            hits=int((wrong & deleted).sum()),
        )
        outputs["references"] += words_of(sample["target"])
        for name, state, iterations in [
            ("first fill", first, 0),
            ("first fill, at the reference's length", right_length, 0),
            ("first fill and one deletion", pruned, 0),
            ("all iterations", first, 9),
            ("all iterations, from the reference's length", right_length, 9),
            ("all iterations, after the expert's first deletion", by_expert, 9),
        ]:
            outputs[name] += [h.tokens for h in Loop(options)([step] * iterations, policy, state)]

    texts = {name: [task.tgt_dict.text(row) for row in rows] for name, rows in outputs.items()}
    references = texts.pop("references")
    scores = {name: sacrebleu.corpus_bleu(rows, [references]) for name, rows in texts.items()}
    print_table(
        [
            {"output": name, "BLEU": s.score, "length": s.sys_len / s.ref_len}
            for name, s in scores.items()
        ]
    )
    print(f"The first length is exact in {tally['exact'] / len(references):.0%} of sentences.")
    precision, recall = (tally["hits"] / max(1, tally[key]) for key in ("deleted", "wrong"))
    print(f"The first deletion has precision {precision:.0%} and recall {recall:.0%}.")


if __name__ == "__main__":
    main()
