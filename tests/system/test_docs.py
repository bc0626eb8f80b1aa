"""Runs the commands of the README, the docs and the recipes, shrunk to a toy corpus."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fairseq_levt
from tests.commands import BUILT_IN, ROOT, SIZE_FLAGS, lines_of, train
from tests.hub_models import write_masked_lm


def docs(names):
    return [f"docs/{name}.md" for name in names.split()]


def recipes(names):
    return [f"examples/{name}/README.md" for name in names.split()]


# Within a chain, each page uses the files that earlier pages made.
CHAINS = {
    "readme": ["README.md"],
    "manual": [
        *docs("README tutorial install translating documents data training distillation"),
        *docs("decoding first-pass scorer editing terms"),
        *docs("localisation deployment evaluation adapting extending python from-fairseq limits"),
        *docs("gpu how-it-works architecture"),
    ],
    "projects": docs("projects locale-files"),
    "importing": docs("importing"),
    "families": docs("fertility insertion multipass rnn exposure-bias"),
    "results": [*recipes("multi30k"), *docs("results")],
    "timings": [*recipes("multi30k"), *docs("performance")],
    "editors": [
        *docs("pretrained synthetic-drafts"),
        *recipes("grammar post_editing quality_estimation"),
        *docs("proofreading server"),
    ],
}
# The remaining recipes need no files from other pages.
CHAINS["recipes"] = sorted(
    {str(page.relative_to(ROOT)) for page in ROOT.glob("examples/*/README.md")}.difference(
        *CHAINS.values()
    )
)
NEEDS = {
    "importing": ["fairseq.libnat"],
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
    "sizes": 'case "$*" in *rnn_seq2seq* | *levt_pretrained*) ;; '
    f"*--arch*) echo {SIZE_FLAGS} ;; esac",
    "fairseq-generate": f'{RUN}/fairseq-generate "$@" --max-len-b 40',
    "fairseq-interactive": f'{RUN}/fairseq-interactive "$@"',
    "fairseq-levt": f'[ "$*" = path ] && exec echo {fairseq_levt.__path__[0]}\n'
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


def prose_of(page):
    """The page's text, without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    """The anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if anchor and target.is_dir():
        target /= "README.md"
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_links_lead_somewhere():
    broken = [
        f"{name}: {link}"
        for name in sorted({"CHANGELOG.md"}.union(*CHAINS.values()))
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(ROOT / name))
        if not leads_somewhere(ROOT / name, link)
    ]
    assert not broken, "\n".join(broken)


def write_editing_files(folder):
    """The corpus in the other recipes' formats. Each draft lacks its second word."""
    corpus = folder / "corpus"
    write_masked_lm(folder / "masked-lm", "bert", lines_of(corpus / "train.de"))
    for name, split in {"clean": "train", "valid": "valid"}.items():
        shutil.copy(corpus / f"{split}.de", corpus / f"{name}.txt")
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
