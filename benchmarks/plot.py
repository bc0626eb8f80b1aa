"""Quality against latency."""

import logging
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

_FAMILIES = {
    "ours": ("#1f6feb", "o"),
    "built-in": ("#d1242f", "s"),
    "fairseq": ("#6e7781", "^"),
    "CTranslate2": ("#bf8700", "D"),
}


def plot(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    logging.getLogger("matplotlib").setLevel(logging.WARNING)  # fairseq turns on every logger.
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        colour, marker = next(
            style for name, style in _FAMILIES.items() if row["system"].startswith(name)
        )
        point = (row["median ms"], row["BLEU"])
        axes.plot(*point, marker, color=colour)
        # An int8 twin lies just beside its float32 system, so its label goes below.
        twin = row["system"].endswith("int8")
        axes.annotate(
            "int8" if twin else row["system"],
            point,
            (0, -13) if twin else (6, -3),
            textcoords="offset points",
            fontsize=8,
            ha="center" if twin else "left",
        )
    axes.set(
        xscale="log", xlabel="median latency at batch size 1, ms", ylabel="sacreBLEU", title=title
    )
    axes.set_xlim(axes.get_xlim()[0] / 1.3, axes.get_xlim()[1] * 2.5)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
