"""The timings of `scripts/check-gpu`. Each part prints its rows of the table as lines of JSON.

The models are untrained and the corpus is random, so nothing is downloaded. On a CPU, all sizes are
tiny, which tries the code but measures nothing of interest.
"""

import argparse
import functools
import itertools
import json
import re
import statistics
import string
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq import options, tasks
from fairseq.data.indexed_dataset import MMapIndexedDatasetBuilder
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_levt
from benchmarks import oracle, training, untrained
from benchmarks.common import timed
from benchmarks.systems import Setting
from benchmarks.untrained import LENGTH, SPECIAL, Shape
from fairseq_levt.text.symbols import EOS, PAD

Rows = Iterator[tuple[str, str]]  # what was measured, and the result


class Sizes(NamedTuple):
    base: Shape
    base_batch: int
    en_fr: Shape
    en_fr_batch: int
    pairs: int  # for training the shape of en-fr
    sentences: int  # in the file that en-fr translates


SIZES = {
    "cuda": Sizes(Shape(6, 6, 512, 8), 8192, Shape(8, 3, 384, 6, 16000), 98304, 200_000, 10_000),
    "cpu": Sizes(Shape(1, 1, 32, 2, 500), 200, Shape(1, 1, 32, 2, 500), 200, 500, 30),
}


def write_random_corpus(folder: Path, words: int, pairs: int) -> Path:
    """Sentences of 10 to 45 words with Zipf's frequencies. Each word has one translation."""
    folder.mkdir(parents=True, exist_ok=True)
    draw, count = np.random.default_rng(0), words - len(SPECIAL)
    spellings = itertools.islice(itertools.product(string.ascii_lowercase, repeat=4), count)
    dictionary = "".join(f"{''.join(letters)} 1\n" for letters in spellings)
    lengths, weights = draw.integers(10, 46, pairs), 1 / np.arange(1, count + 1)
    source = draw.choice(count, lengths.sum(), p=weights / weights.sum())
    for language, text in (("en", source), ("de", draw.permutation(count)[source])):
        (folder / f"dict.{language}.txt").write_text(dictionary)
        prefix = folder / f"train.en-de.{language}"
        builder = MMapIndexedDatasetBuilder(f"{prefix}.bin", np.uint16)
        for sentence in np.split(text + len(SPECIAL), lengths.cumsum()[:-1]):
            builder.add_item(torch.from_numpy(np.append(sentence, EOS)))
        builder.finalize(f"{prefix}.idx")
    return folder


def size_flags(shape: Shape) -> str:
    sizes = {"embed-dim": shape.width, "ffn-embed-dim": 4 * shape.width}
    sizes |= {"attention-heads": shape.heads}
    return f"--encoder-layers {shape[0]} --decoder-layers {shape[1]} " + " ".join(
        f"--{side}-{name} {value}"
        for side in ("encoder", "decoder")
        for name, value in sizes.items()
    )


def beside(milliseconds: dict[str, float], what: str, peer: str) -> Rows:
    """Make a row for each system, with its speed as a multiple of the `peer`'s."""
    for name, own in milliseconds.items():
        compares = name != peer and peer in milliseconds
        ratio = f", {milliseconds[peer] / own:.1f} times as fast as {peer}" if compares else ""
        yield f"{what}: {name}", f"{own:.4g} ms{ratio}"


def time_oracle(device: str, sizes: Sizes, out: Path) -> Rows:
    for row in oracle.measure(device, rounds=2):
        times = {name: row[f"{name}, ms"] for name in ("ours", "built-in") if f"{name}, ms" in row}
        yield next(beside(times, f"The oracle, {row['batch x length']} tokens", "built-in"))


def time_updates(device: str, sizes: Sizes, out: Path) -> Rows:
    data = write_random_corpus(out / "base", sizes.base.words, sizes.base_batch)
    setting = Setting(data, device, threads=1, fp16=device == "cuda")
    recipes = {name: flags for name, flags in training.RECIPES.items() if "paper" not in name}
    recipes |= {"autoregressive": training.AUTOREGRESSIVE}
    rows = training.compare(setting, recipes, size_flags(sizes.base), sizes.base_batch, 10)
    times = {row["recipe"]: row["ms an update"] for row in rows}
    yield from beside(times, f"An update of {sizes.base_batch} tokens", "built-in")


def time_en_fr_training(device: str, sizes: Sizes, out: Path) -> Rows:
    """Run fairseq-train with the defaults, its data loader included."""
    data = write_random_corpus(out / "en-fr", sizes.en_fr.words, sizes.pairs)
    flags = (
        f"--task levt --arch levt_small {size_flags(sizes.en_fr)} --first-pass ctc --learn-terms "
        "--first-pass-layers 0 --embedding-init random --dropout 0 --policy-share 0.3 --bf16 "
        f"--max-tokens {sizes.en_fr_batch} --max-update 50 --log-interval 10 --log-format json "
        f"--no-save --disable-validation --distributed-world-size 1 {'--cpu' * (device == 'cpu')}"
    )
    paths = [data, "--user-dir", fairseq_levt.__path__[0], "--save-dir", out / "en-fr-model"]
    command = [sys.executable, "-m", "fairseq_cli.train", *paths, *flags.split()]
    log = subprocess.check_output(command, text=True)
    # The first twenty updates compile the kernels, and wait for SOAP's first bases.
    speeds = [float(speed) for speed in re.findall(r'train_inner.*"wps": "([^"]+)"', log)][2:]
    yield (
        "Training en-fr's shape",
        f"{statistics.harmonic_mean(speeds):,.0f} target tokens a second",
    )


def fairseq_decoder(data: Path, flags: str, device: str, **search: Any) -> Callable[[], int]:
    """Build an untrained model. The result decodes one sentence, and returns its length."""
    parser, arguments = options.get_training_parser(), [str(data), *flags.split()]
    cfg = convert_namespace_to_omegaconf(options.parse_args_and_arch(parser, arguments))
    task = tasks.setup_task(cfg.task)
    model = task.build_model(cfg.model).to(device).eval()
    if hasattr(model.decoder, "forward_mask_ins"):
        fix_decisions(model.decoder)
    generator = task.build_generator([model], argparse.Namespace(**search))
    tokens = torch.tensor([[*range(len(SPECIAL), len(SPECIAL) + LENGTH), EOS]], device=device)
    sample = {"net_input": {"src_tokens": tokens, "src_lengths": tokens.ne(PAD).sum(1)}}

    def decode() -> int:
        output = task.inference_step(generator, [model], sample)[0][0]["tokens"].tolist()
        return len(output) - 1 - hasattr(model.decoder, "forward_mask_ins")

    return decode


def fix_decisions(decoder: Any) -> None:
    """Make the built-in model open LENGTH placeholders, fill them, and then change nothing."""

    def fixed(forward: Any, choice: Callable[[int], int], **arguments: Any) -> Any:
        scores, attention = forward(**arguments)
        scores[..., choice(arguments["prev_output_tokens"].size(1))] += 1e4
        return scores, attention

    choices = {
        "forward_mask_ins": lambda length: LENGTH if length == 2 else 0,
        "forward_word_ins": lambda length: len(SPECIAL),
        "forward_word_del": lambda length: 0,
    }
    for name, choice in choices.items():
        setattr(decoder, name, functools.partial(fixed, getattr(decoder, name), choice))


def time_sentence(device: str, sizes: Sizes, out: Path) -> Rows:
    """All models are in float32, and write LENGTH tokens. Only ours starts and ends with text."""
    shape, decoders = sizes.base, {}
    source = [" ".join(shape.symbols()[len(SPECIAL) :][:LENGTH])]
    for name, ctc in (("ours, --first-pass ctc", True), ("ours", False)):
        untrained.export_ours(shape, out / f"ours-{ctc}", ctc=ctc, shortlist=None)
        translate = fairseq_levt.load(out / f"ours-{ctc}", device=device).translate
        decoders[name] = lambda translate=translate: len(translate(source)[0].text.split())
    data = write_random_corpus(out / "words", shape.words, 8)
    common = f"{size_flags(shape)} --share-all-embeddings"
    decoders["built-in"] = fairseq_decoder(data, f"{training.RECIPES['built-in']} {common}", device)
    greedy = {"beam": 1, "min_len": LENGTH, "max_len_b": LENGTH}
    flags = f"{training.AUTOREGRESSIVE} {common}"
    decoders["autoregressive"] = fairseq_decoder(data, flags, device, **greedy)
    times: dict[str, list[float]] = {name: [] for name in decoders}
    for _ in range(25):
        for name, decode in decoders.items():
            seconds, length = timed(decode, device)
            assert length == LENGTH, (name, length)
            times[name].append(1000 * seconds)
    medians = {name: statistics.median(each[5:]) for name, each in times.items()}
    yield from beside(medians, f"One sentence of {LENGTH} tokens", "autoregressive")


def time_file(device: str, sizes: Sizes, out: Path) -> Rows:
    """The text is the plain sentences of docs/. Each gets a number, so that none is repeated."""
    pages = sorted(Path(__file__).parents[1].glob("docs/*.md"))
    text = " ".join(" ".join(page.read_text("utf-8").split()) for page in pages)
    sentences = itertools.cycle(re.findall(r"(?<=\. )[A-Z][a-z ,']{50,200}(?=\. )", text))
    lines = [f"{next(sentences)} in case {number}." for number in range(2 * sizes.sentences)]
    translate = fairseq_levt.load("en-fr", device=device).translate
    warm_up, lines = lines[: sizes.sentences // 5], lines[sizes.sentences :]
    translate(warm_up)
    seconds, _ = timed(functools.partial(translate, lines), device)
    words = sum(len(line.split()) for line in lines)
    yield f"{len(lines):,} lines with en-fr", f"{words / seconds:,.0f} source words a second"


PARTS = {
    "oracle": time_oracle,
    "updates": time_updates,
    "sentence": time_sentence,
    "file": time_file,
    "training": time_en_fr_training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--device", choices=SIZES, required=True)
    parser.add_argument("--out", type=Path, required=True, help="an empty folder to work in")
    args = parser.parse_args()
    for row in PARTS[args.part](args.device, SIZES[args.device], args.out):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
