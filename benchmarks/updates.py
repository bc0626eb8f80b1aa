"""How close the update of a changed passage comes to the translator's own later translation.

It takes two revisions of a project, each a folder of translated PO files. A changed passage is a
message that only the later file has, and whose source is similar to one that only the earlier has.
"""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from benchmarks.common import print_table
from fairseq_levt.cli import arguments
from fairseq_levt.files.bilingual import read_pairs
from fairseq_levt.files.memory import MATCH_THRESHOLD
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.scoring.metrics import Metrics
from fairseq_levt.translation.pipeline.segment import Previous, Segment
from fairseq_levt.translation.translator import Translator


def changed_passages(earlier: Path, later: Path, languages: tuple[str, str]) -> Iterator[dict]:
    for path in sorted(later.rglob("*.po")):
        if not (counterpart := earlier / path.relative_to(later)).exists():
            continue
        old, new = (dict(read_pairs(each, languages)) for each in (counterpart, path))
        removed = {source: source.split() for source in old if source not in new}
        for source in (source for source in new if source not in old):
            if nearest := process.extractOne(
                source.split(),
                removed,
                scorer=Levenshtein.normalized_similarity,
                score_cutoff=MATCH_THRESHOLD,
            ):
                texts = nearest[2], old[nearest[2]], source, new[source]
                yield dict(zip(("old_source", "left", "source", "reference"), texts, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments.add_model(parser)
    for name in ("--earlier", "--later"):
        parser.add_argument(name, type=Path, required=True, help="a folder of PO files")
    parser.add_argument("--passages", type=int, default=300, help="the size of the sample (300)")
    parser.add_argument("--cases", type=Path, help="write each passage here, as JSON lines")
    arguments.add_threads(parser)
    args = parser.parse_args()
    model = Translator(arguments.chosen_model(args), {}, threads=args.threads)
    found = list(changed_passages(args.earlier, args.later, model.model.languages))
    cases = random.Random(1).sample(found, min(args.passages, len(found)))
    for case in cases:
        previous = Previous(case["old_source"], case["left"])
        segments = [Segment(case["source"]), Segment(case["source"], previous=previous)]
        results = model.translate_segments(segments)
        case["afresh"], case["updated"] = (getattr(result, "text", "") for result in results)
    if args.cases:
        lines = (json.dumps(case, ensure_ascii=False) + "\n" for case in cases)
        args.cases.write_text("".join(lines), encoding="utf-8")
    metrics, rows = Metrics([[plain_spaced(case["reference"])] for case in cases], "13a"), []
    for key in ("left", "afresh", "updated"):
        outputs = [plain_spaced(case[key]) for case in cases]
        scores = {"TER": metrics.ter(outputs).value, "BLEU": metrics.bleu(outputs).value}
        rows.append({f"{len(cases)} of {len(found)} changed passages": key} | scores)
    print_table(rows)


if __name__ == "__main__":
    main()
