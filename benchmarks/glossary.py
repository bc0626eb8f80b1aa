"""Whether terms that a model would not choose take their words' places, and names are copied.

It is for English to German on Multi30k. No term comes from the references.
"""

import argparse
import itertools
import re
import statistics
from pathlib import Path

import sacrebleu

import fairseq_levt
from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines

# A source word, its usual translation, and another of the same gender.
SYNONYMS = {
    "common": """boy Junge Knabe; man Mann Herr; woman Frau Dame; child Kind Kleinkind;
        street Straße Gasse; building Gebäude Haus; shirt Hemd Oberteil; hat Hut Helm;
        people Menschen Personen; group Gruppe Schar; bike Fahrrad Rad; beach Strand Sandstrand;
        jacket Jacke Weste; field Feld Spielfeld; dress Kleid Kostüm; table Tisch Tresen""",
    "rare": """boy Junge Knirps; man Mann Bursche; woman Frau Matrone; girl Mädchen Fräulein;
        dog Hund Köter; street Straße Chaussee; building Gebäude Bauwerk; shirt Hemd Leibchen;
        hat Hut Zylinder; water Wasser Nass; ball Ball Fetzenball; beach Strand Küstensaum;
        jacket Jacke Joppe; bike Fahrrad Veloziped; group Gruppe Clique; child Kind Balg""",
}
NAMES = """Anna Kowalski Nguyen Bartholomew Yusuf Ingrid Okonkwo Pavlova Giuseppe Hiroshi Svetlana
    Rodriguez Fitzgerald Zainab Thorsten Mwangi""".split()
PLACES = "Lisbon Reykjavik Timbuktu Osaka Valparaiso Gdansk Nairobi Tbilisi".split()


def count(word: str, text: str) -> int:
    return len(re.findall(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text))


def swapped(text: str, word: str, term: str) -> str:
    return re.sub(rf"(?<![\w-]){word}(?![\w-])", term, text)


def synonyms(
    translator, entries: str, pairs: list[tuple[str, str]], plain: list[str]
) -> list[dict]:
    """Each word is tried where the source and the model's own translation have it once."""
    results = {"from nothing": [], "in the reference as a draft": []}
    for source_word, usual, term in map(str.split, entries.split(";")):
        rows = [
            row
            for row, (source, _) in enumerate(pairs)
            if count(source_word, source.lower()) == count(usual, plain[row]) == 1
            and not count(term, plain[row])
        ][:40]
        drafted = [row for row in rows if count(usual, pairs[row][1]) == 1]
        for kind, chosen in zip(results, (rows, drafted), strict=True):
            sources, references = ([pairs[row][side] for row in chosen] for side in (0, 1))
            drafts = None if chosen is rows else references
            before = translator.translate(sources, drafts)
            after = translator.translate(sources, drafts, glossary={source_word: term})
            results[kind] += [
                (old.text, new.text, reference, usual, term)
                for old, new, reference in zip(before, after, references, strict=True)
            ]
    return [{"start": kind} | summary(cases) for kind, cases in results.items() if cases]


def summary(cases: list[tuple[str, ...]]) -> dict:
    before, after, references, *_ = zip(*cases, strict=True)
    with_swaps = [swapped(reference, usual, term) for *_, reference, usual, term in cases]
    return {
        "cases": len(cases),
        "term present, %": 100 * statistics.fmean(term in new for _, new, _, _, term in cases),
        "replaced the word, %": 100
        * statistics.fmean(count(t, new) > 0 == count(usual, new) for _, new, _, usual, t in cases),
        "plain BLEU": sacrebleu.corpus_bleu(before, [references]).score,
        "BLEU with the swap": sacrebleu.corpus_bleu(after, [with_swaps]).score,
    }


def copying(translator, sources: list[str]) -> list[dict]:
    numbers = (str(13 + 37 * k * k % 9973) for k in itertools.count())
    rows = []
    for kind, pattern, values in [
        ("names", r"^A (man|woman|boy|girl)(?= (is|in|with)\b)", itertools.cycle(NAMES)),
        ("places", r"(?<= in )(a|the) (park|city|street|field|water)\b", itertools.cycle(PLACES)),
        ("numbers", r"\b([Tt]wo|[Tt]hree|[Ff]our|[Ss]everal)\b", numbers),
    ]:
        cases = [(source, next(values)) for source in sources if re.search(pattern, source)]
        outputs = translator.translate([re.sub(pattern, new, old, count=1) for old, new in cases])
        found = [count(new, out.text) > 0 for (_, new), out in zip(cases, outputs, strict=True)]
        share = {"copied, %": 100 * statistics.fmean(found)} if found else {}
        rows.append({"kind": kind, "cases": len(cases)} | share)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an exported folder, or a checkpoint")
    parser.add_argument("--data", help="the checkpoint's data folder")
    for name in ("--source", "--reference"):
        parser.add_argument(name, type=Path, required=True, help="raw text")
    args = parser.parse_args()
    translator = fairseq_levt.load(args.model, args.data, strict_glossary=True)
    sources = list(read_lines(args.source))
    pairs = list(zip(sources, read_lines(args.reference), strict=True))
    plain = [result.text for result in translator.translate(sources)]
    print_table(
        [
            {"terms": kind} | row
            for kind, entries in SYNONYMS.items()
            for row in synonyms(translator, entries, pairs, plain)
        ]
    )
    print_table(copying(translator, sources))


if __name__ == "__main__":
    main()
