"""Writes the reports of `fairseq-levt evaluate` as text."""

from collections.abc import Sequence

from fairseq_levt.translation.evaluation import LengthGroup, Report, Score, WordShare


def describe(reports: Sequence[Report]) -> str:
    """Return one system's figures as a list, or those of several as a table with a row for each."""
    summary = _listing(reports[0]) if len(reports) == 1 else _comparison(reports)
    return f"{summary}\n\n{_by_length(reports)}"


def _listing(report: Report) -> str:
    rows = {
        "Lines": f"{report.lines:6d}",
        "BLEU": _score(report.bleu),
        "chrF++": _score(report.chrf),
        "Length ratio": f"{report.length_ratio:6.3f}",
        "Repeated": _share(report.repeated_words),
    }
    if report.unknown_words:
        rows["Unknown"] = _share(report.unknown_words)
    if report.iterations is not None:
        rows["Iterations"] = f"{report.iterations:6.2f}"
    if drafts := report.drafts:
        rows |= {
            "Drafts": f"{drafts.lines:6d}  ({drafts.better} got better, {drafts.worse} worse)",
            "BLEU before": _score(drafts.bleu_before),
            "TER before": _score(drafts.ter_before),
            "TER after": _score(drafts.ter_after),
        }
    if speed := report.speed:
        rows["Speed"] = (
            f"{speed.lines_per_second:6.1f}  lines a second "
            f"({speed.words_per_second:.0f} source words a second; {speed.seconds:.2f} s)"
        )
    return "\n".join(f"{name:13}{row}" for name, row in rows.items())


def _score(score: Score) -> str:
    return f"{score.score:6.2f}  (95% interval {_interval(score)})  {score.signature}"


def _interval(score: Score) -> str:
    return "{:.2f} to {:.2f}".format(*score.interval)


def _share(share: WordShare) -> str:
    return f"{share.outputs:6.2%}  of the words ({share.references:.2%} in the references)"


def _comparison(reports: Sequence[Report]) -> str:
    first = reports[0]
    notes = [
        f"p is that of a paired bootstrap test against {first.name}, on {first.lines} lines.",
        f"In the references, {first.repeated_words.references:.2%} of the words are repeated.",
        f"BLEU    {first.bleu.signature}",
        f"chrF++  {first.chrf.signature}",
    ]
    return "\n".join([_table(list(map(_cells, reports))), "", *notes])


def _cells(report: Report) -> dict[str, str]:
    cells = {"System": report.name}
    for name, score in (("BLEU", report.bleu), ("chrF++", report.chrf)):
        cells[name] = f"{score.score:.2f} ({_interval(score)})"
        cells[f"p ({name})"] = "-" if score.p_value is None else f"{score.p_value:.3f}"
    cells["Length ratio"] = f"{report.length_ratio:.3f}"
    cells["Repeated"] = f"{report.repeated_words.outputs:.2%}"
    if report.unknown_words:
        cells["Unknown"] = f"{report.unknown_words.outputs:.2%}"
    if drafts := report.drafts:
        cells["TER before"] = f"{drafts.ter_before.score:.2f}"
        cells["TER after"] = f"{drafts.ter_after.score:.2f}"
    if report.iterations is not None:
        cells["Iterations"] = f"{report.iterations:.2f}"
    if report.speed:
        cells["Lines a second"] = f"{report.speed.lines_per_second:.1f}"
    return cells


def _by_length(reports: Sequence[Report]) -> str:
    heading = "BLEU by the reference's tokens"
    counts = {heading: "Lines"} | {_lengths(own): str(own.lines) for own in reports[0].by_length}
    scores = (
        {heading: report.name} | {_lengths(own): f"{own.bleu:.2f}" for own in report.by_length}
        for report in reports
    )
    return _table([counts, *scores])


def _lengths(group: LengthGroup) -> str:
    return f"{group.shortest}-{group.longest}" if group.longest else f"{group.shortest}+"


def _table(rows: Sequence[dict[str, str]]) -> str:
    """Lay out rows under their keys. The first column is set to the left, the rest to the right."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([row.get(heading, "-") for heading in headings] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
