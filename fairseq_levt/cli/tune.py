"""Find the --edit-threshold that post-edits the validation set best."""

import argparse
import functools

from sacrebleu.metrics import BLEU, TER

from fairseq_levt.cli.arguments import add_model
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.plugin.loading import choose_device, load_edit_model
from fairseq_levt.translator import TextDecoder

# From most cautious, which leaves every draft alone and so wins a tie, to least.
THRESHOLDS = (1.0, 0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5)


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser, "--path", "the model")
    parser.add_argument("--draft-lang", required=True, metavar="LANG", help="the drafts' suffix")
    parser.add_argument("--valid-subset", default="valid", help="the split to tune on (valid)")
    parser.add_argument(
        "--metric", choices=["ter", "bleu"], default="ter", help="what to optimise (ter)"
    )


def run(args: argparse.Namespace) -> None:
    task, model = load_edit_model(args.path, args.data, choose_device(args.device), args.draft_lang)
    task.load_dataset(args.valid_subset)
    data = task.dataset(args.valid_subset)
    task.filter_indices_by_size(data.ordered_indices(), data, model.max_positions())
    items = [data[row] for row in range(len(data))]
    if items[0]["target"] is None:
        raise LevtError(
            f"The {args.valid_subset} split has no references to tune on; name another."
        )
    inputs = [
        (item["source"][:-1].tolist(), Request(item["draft"][:-1].tolist())) for item in items
    ]
    references = [task.tgt_dict.text(item["target"]) for item in items]
    ter, bleu = TER(case_sensitive=True), BLEU(force=True, references=[references])

    @functools.cache
    def edits(row: int, output: str) -> int:
        return int(ter.sentence_score(output, [references[row]]).num_edits)

    untouched = [edits(row, task.tgt_dict.text(item["draft"])) for row, item in enumerate(items)]
    words = max(1, sum(len(reference.split()) for reference in references))
    costs = {}
    print("threshold     TER    BLEU  better   worse")
    for threshold in THRESHOLDS:
        longest = max(len(request.draft) for _, request in inputs)
        options = DecodeOptions(edit_threshold=threshold, max_length_b=max(200, longest))
        decoder = TextDecoder(task, model, options)
        try:
            outputs = [decoder.text(best.tokens) for best in decoder.decode(inputs)]
        except SentenceError as error:
            raise LevtError(f"Line {error.row + 1} is refused: {error.reason}.") from None
        changes = [edits(row, output) - untouched[row] for row, output in enumerate(outputs)]
        error_rate = 100 * (sum(untouched) + sum(changes)) / words
        score = bleu.corpus_score(outputs, None).score
        costs[threshold] = error_rate if args.metric == "ter" else -score
        better, worse = sum(change < 0 for change in changes), sum(change > 0 for change in changes)
        print(f"{threshold:9.2f} {error_rate:7.2f} {score:7.2f} {better:7d} {worse:7d}")
    print(f"Best: --edit-threshold {min(costs, key=costs.__getitem__)}")
