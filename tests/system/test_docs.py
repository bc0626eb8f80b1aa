"""Runs the commands of the README, the docs and the recipes, shrunk to a toy corpus."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fairseq_levt
from tests.commands import ROOT, SIZE_FLAGS, lines_of, train
from tests.hub_models import write_masked_lm
from tests.integration.test_convert import BUILT_IN

# Within a chain, each page uses the files that earlier pages made.
CHAINS = {
    "manual": [
        "README.md",
        *(f"docs/{page}.md" for page in "install training decoding first-pass editing".split()),
        *(f"docs/{page}.md" for page in "terms localisation".split()),
        *(f"docs/{page}.md" for page in "deployment python limits".split()),
        *(f"docs/{page}.md" for page in "how-it-works architecture".split()),
    ],
    "families": [
        f"docs/{page}.md" for page in "fertility insertion multipass rnn exposure-bias".split()
    ],
    "results": ["examples/multi30k/README.md", "docs/quality.md"],
    "timings": ["examples/multi30k/README.md", "docs/performance.md"],
    "recipes": [f"examples/{name}/README.md" for name in ("localisation", "wmt14")],
    "editors": [
        "docs/pretrained.md",
        "docs/synthetic-drafts.md",
        *(f"examples/{name}/README.md" for name in ("grammar", "post_editing")),
        "examples/quality_estimation/README.md",
    ],
}
NEEDS = {
    "manual": ["fairseq.libnat"],
    "families": ["eflomal"],
    "results": ["eflomal"],
    "timings": ["fairseq.libnat", "ctranslate2", "eflomal"],
}
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n)?```(sh|python)\n(.*?)```", re.DOTALL)
TOOLS = Path(sys.executable).parent
# Later flags win, so these make the documented commands quick.
WARM = f"{sys.executable} {Path(__file__).with_name('warm_start.py')}"
RUN = f'exec {WARM} "$WARM_SOCKET" {TOOLS}'
WRAPPERS = {
    "fairseq-train": f'{RUN}/fairseq-train "$@" $(sizes "$@") --max-update 3 '
    "--max-tokens 200 --save-interval-updates 1 --num-workers 0 --distributed-world-size 1",
    "sizes": f'case "$*" in *rnn_seq2seq* | *levt_pretrained*) ;; *) echo {SIZE_FLAGS} ;; esac',
    "fairseq-generate": f'{RUN}/fairseq-generate "$@" --max-len-b 40',
    "fairseq-interactive": f'{RUN}/fairseq-interactive "$@"',
    "fairseq-levt": f'[ "$1" = path ] && exec echo {fairseq_levt.__path__[0]}\n'
    'case $1 in distill | tune) set -- "$@" --max-len-b 10 ;; esac\n'
    'case "$*" in *--pretrained*) set -- "$@" --pretrained masked-lm ;; esac\n'
    f'{RUN}/fairseq-levt "$@"',
    "python": '[ "$2" = benchmarks.speed ] && set -- "$@" --updates 1 --max-tokens 100\n'
    '[ "$2" = benchmarks.families ] && set -- "$@" --latency-sentences 2\n'
    '[ "$2" = benchmarks.memory ] && set -- "$@" --size 2000\n'
    '[ "$2" = benchmarks.sizes ] && set -- "$@" --shapes toy --rounds 1\n'
    '[ "$2" = benchmarks.kernels ] && set -- "$@" --rounds 1\n'
    '[ "$2" = benchmarks.oracle ] && set -- "$@" --rounds 1\n'
    f'[ "$1" = -m ] && shift && exec {WARM} "$WARM_SOCKET" "$@"\n'
    f'exec {sys.executable} "$@"',
}


def test_every_page_is_in_a_chain():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]
    assert {str(page.relative_to(ROOT)) for page in pages} == {
        page for chain in CHAINS.values() for page in chain
    }


def test_links_lead_somewhere():
    for page in (ROOT / name for chain in CHAINS.values() for name in chain):
        for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page}: {link}"


def write_editing_files(folder):
    """The corpus in the other recipes' formats. Each draft lacks its second word."""
    corpus = folder / "corpus"
    write_masked_lm(folder / "masked-lm", "bert", lines_of(corpus / "train.de"))
    edit = "A 1 1|||M|||{}|||REQUIRED|||-NONE-|||0"
    for split, name in {"train": "train", "valid": "dev", "test": "test20"}.items():
        pairs = list(zip(*(lines_of(corpus / f"{split}.{s}") for s in ("mt", "de")), strict=True))
        entries = (
            f"S {draft}\n{edit.format(' '.join(de.split()[1:2]))}\n\n" for draft, de in pairs
        )
        (corpus / f"{split}.m2").write_text("".join(entries), "utf-8")
        tags = ("OK OK BAD" + " OK OK" * draft.count(" ") + "\n" for draft, _ in pairs)
        (corpus / f"{name}.tags").write_text("".join(tags))
        for old, new in {"en": "src", "de": "pe", "mt": "mt"}.items():
            (corpus / f"{name}.{new}").write_bytes((corpus / f"{split}.{old}").read_bytes())


@pytest.mark.parametrize(
    "chain",
    [
        pytest.param(name, marks=pytest.mark.long if name == "timings" else pytest.mark.slow)
        for name in CHAINS
    ],
)
def test_the_commands_run(chain, corpus, data, teacher, tmp_path, warm_socket):
    for module in NEEDS.get(chain, ()):
        pytest.importorskip(module)
    shutil.copytree(corpus, tmp_path / "corpus")
    for split in ("train", "valid", "test"):
        sides = (lines_of(corpus / f"{split}.{side}") for side in ("en", "de"))
        entries = map('msgid "{} ``x``"\nmsgstr "{} ``x``"\n\n'.format, *sides)
        (tmp_path / "corpus" / f"{split}.po").write_text("".join(entries), "utf-8")
    if chain == "editors":
        write_editing_files(tmp_path)
    for folder in ("examples", "benchmarks"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "bin").mkdir()
    for name, script in WRAPPERS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    built_in = tmp_path / "built-in" / "checkpoint_last.pt"
    if "fairseq.libnat" in NEEDS.get(chain, ()):
        train(data, built_in.parent, "--max-update 60 --share-all-embeddings", model=BUILT_IN)
    environment = os.environ | dict.fromkeys(
        ("MULTI30K", "APE", "PYDOCS", "WMT14", "LEARNERS", "MLQE"), "corpus"
    )
    environment |= {
        "PATH": f"{tmp_path}/bin:{TOOLS}:{os.environ['PATH']}",
        "BUILT_IN": str(built_in),
        "WARM_SOCKET": warm_socket,
        "LENGTH_PENALTIES": "1",
        "EXPERTS": "distilled",
    }
    environment |= {"TEACHER": str(teacher), "VOCAB_FROM": str(data), "OMP_NUM_THREADS": "1"}

    for page in CHAINS[chain]:
        for excused, language, code in BLOCK.findall((ROOT / page).read_text("utf-8")):
            if not excused:
                runner = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
                result = subprocess.run(
                    [*runner, "-c", code],
                    cwd=tmp_path,
                    env=environment,
                    input="twelve\n",
                    capture_output=True,
                    encoding="utf-8",
                    timeout=900,
                )
                assert result.returncode == 0, f"{page}\n{code}\n{result.stderr[-3000:]}"
