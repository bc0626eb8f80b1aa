"""compare.py REFERENCES DRAFTS OUTPUTS: how many sentences got better and worse, by TER."""

import sys

from sacrebleu.metrics import TER

ter = TER(case_sensitive=True)
changes = []
with (
    open(sys.argv[1], encoding="utf-8-sig", newline="\n") as references,
    open(sys.argv[2], encoding="utf-8-sig", newline="\n") as drafts,
    open(sys.argv[3], encoding="utf-8-sig", newline="\n") as outputs,
):
    for reference, *pair in zip(references, drafts, outputs, strict=True):
        before, after = (ter.sentence_score(text, [reference]).num_edits for text in pair)
        changes.append(after - before)
better, worse = sum(change < 0 for change in changes), sum(change > 0 for change in changes)
print(f"{better} better, {worse} worse, {len(changes) - better - worse} level")
