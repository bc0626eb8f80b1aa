"""Scores a localisation model on a test catalogue, by band of similarity to the memory."""

import argparse
import collections
import os
from pathlib import Path

from sacrebleu.metrics import TER

import fairseq_levt
from fairseq_levt.files.bilingual import read_pairs
from fairseq_levt.text.lines import clean, read_lines
from fairseq_levt.text.markup.drafts import mask_match
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.restoring import restore
from fairseq_levt.text.scoring.bleu import bleu_tokenizer, make_bleu
from fairseq_levt.translation.exported.folder import read_model

BANDS = {"100%": (1, 2), "85 to 99%": (0.85, 1), "70 to 84%": (0.7, 0.85), "60 to 69%": (0.6, 0.7)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    for name in ("--memory", "--test"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--peer", type=Path, help="another system's line for each test segment")
    parser.add_argument(
        "--unmatched", metavar="PREFIX", help="write the pairs without a match here"
    )
    args = parser.parse_args()
    model = read_model(args.model, "cpu")
    pairs = list(read_pairs(args.test, model.languages))
    sources, references = [source for source, _ in pairs], [clean(target) for _, target in pairs]
    bleu = make_bleu(bleu_tokenizer(model.languages[1], os.environ.get("BLEU_TOKENIZER")))

    def translate(**settings) -> list:
        return fairseq_levt.load(args.model, **settings).translate(sources)

    def with_spans_swapped(source: str, match: fairseq_levt.Match | None) -> str:
        if not match:
            return ""
        masked = MaskedSource(source, model.protection, model.protection)
        _, draft = mask_match(masked, match.source, match.target)
        return restore(masked, draft.text, draft).text

    edited = translate(memory=args.memory)
    if args.unmatched:
        unmatched = [pair for pair, result in zip(pairs, edited, strict=True) if not result.match]
        for side, language in enumerate(model.languages):
            lines = "".join(f"{clean(pair[side])}\n" for pair in unmatched)
            Path(f"{args.unmatched}.{language}").write_text(lines, encoding="utf-8")
    systems = {
        "The match": [result.match.target if result.match else "" for result in edited],
        "Its spans swapped": list(
            map(with_spans_swapped, sources, (result.match for result in edited))
        ),
        "Edited": [result.text for result in edited],
        "No memory": [result.text for result in translate()],
        **({"Peer": list(read_lines(args.peer))} if args.peer else {}),
    }
    similarities = [round(result.match.similarity, 6) if result.match else 0 for result in edited]

    def errors(name: str, row: int) -> float:
        return TER(case_sensitive=True).sentence_score(systems[name][row], [references[row]]).score

    print("| Similarity | Segments |", " | ".join(systems), "| Better | Worse |")
    print("|---" * (len(systems) + 4) + "|")
    for band, (low, high) in (BANDS | {"Any match": (0.6, 2), "None": (0, 0.6)}).items():
        rows = [row for row, similarity in enumerate(similarities) if low <= similarity < high]
        if not rows:
            continue
        own = [[references[row] for row in rows]]
        scores = [
            f"{bleu.corpus_score([texts[row] for row in rows], own).score:.2f}"
            if low or name in ("No memory", "Peer")
            else ""
            for name, texts in systems.items()
        ]
        changed = [
            r for r in rows if low and systems["Edited"][r] != systems["Its spans swapped"][r]
        ]
        changes = [errors("Edited", row) - errors("Its spans swapped", row) for row in changed]
        counts = [sum(sign * change > 0 for change in changes) if low else "" for sign in (-1, 1)]
        print("|", " | ".join(map(str, [band, len(rows), *scores, *counts])), "|")

    def spans(texts: list[str]) -> collections.Counter:
        found = (
            (row, s.text) for row, text in enumerate(texts) for s in model.protection.spans(text)
        )
        return collections.Counter(found)

    wanted, written = spans(sources), spans(systems["Edited"])
    print(
        f"\nOf {wanted.total()} protected spans, {(wanted & written).total()} are intact. "
        f"{(written - wanted).total()} in the output are foreign."
    )


if __name__ == "__main__":
    main()
