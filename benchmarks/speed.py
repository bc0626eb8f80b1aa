"""Decoding and training speed beside the peers, in one interleaved run."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any

import torch

from benchmarks import decoding, training
from benchmarks.common import describe_machine, print_table, write_json
from benchmarks.systems import Setting, System, workers
from fairseq_levt.plugin.checkpoints.conversion import convert_checkpoint
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.subwords.tokenizer import MODEL_FILE, Tokenizer


def systems(args: argparse.Namespace) -> list[System]:
    path, _, flags = args.ours.partition(" ")
    reranked = f"{flags} --iter-decode-with-beam 5 --iter-decode-with-external-reranker"
    converted = args.out / "converted.pt"
    if args.built_in:
        torch.save(convert_checkpoint(Path(args.built_in)), converted)
    chosen = [
        System("ours", "levt", path, flags),
        System("ours, int8", "levt", path, f"{flags} --int8"),
        System("ours, 5 reranked", "levt", f"{path}:{args.teacher}", reranked),
        *(System(f"ours, {name}", "levt", *model.split(" ", 1)) for name, model in args.also),
        System(
            "ours, built-in's weights", "levt", args.built_in and str(converted), "--paper-decoding"
        ),
        System("built-in", "translation_lev", args.built_in),
        System("fairseq teacher, greedy", "translation", args.teacher, "--beam 1"),
        System("fairseq teacher, beam 5", "translation", args.teacher, "--beam 5"),
        System("CTranslate2, greedy", "ctranslate2", args.teacher, "1"),
        System("CTranslate2, greedy, int8", "ctranslate2", args.teacher, "1 int8"),
        System("CTranslate2, beam 5", "ctranslate2", args.teacher, "5"),
    ]
    if args.fast:
        chosen += [
            System("ours, fast", "exported", args.fast),
            System("ours, fast, with a search", "exported", args.fast, '{"beam_size": 8}'),
            System("CTranslate2, greedy, fast", "ctranslate2", args.teacher, f"1 int8 {args.fast}"),
            System("CTranslate2, beam 5, int8", "ctranslate2", args.teacher, "5 int8"),
            System("CTranslate2, beam 5, fast", "ctranslate2", args.teacher, f"5 int8 {args.fast}"),
        ]
    plain_cpu = args.device == "cpu" and not args.fp16
    return [each for each in chosen if each.path and (plain_cpu or not each.name.endswith("int8"))]


def measure_decoding(args: argparse.Namespace, setting: Setting) -> dict[str, Any]:
    tokenizer = Tokenizer(args.data / MODEL_FILE)
    sources = [tokenizer.pieces(line) for line in read_lines(args.source)]
    with workers(systems(args), setting) as started:
        references = list(read_lines(args.reference))
        rows = decoding.measure(started, sources, references, args.latency_sentences)
        print_table(rows)
        memory = [decoding.memory_growth(started["ours"], sources)]
        print_table(memory)
    return {"decoding": rows, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="prepared data in the vocabulary of all three models")
    add("--source", type=Path, required=True, help="test sentences, as raw text")
    add("--reference", type=Path, required=True, help="their references")
    add("--ours", required=True, metavar="'CHECKPOINT FLAGS'", help="a levt_* model")
    add("--fast", metavar="MODEL", help="the same, exported with --int8 --shortlist --ngram-model")
    add("--only", choices=["decoding", "training"])
    add("--built-in", help="a levenshtein_transformer checkpoint")
    add("--teacher", required=True, help="an autoregressive Transformer checkpoint")
    add(
        "--also",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "'CHECKPOINT FLAGS'"),
        help="another of ours, of any family",
    )
    add("--out", type=Path, required=True, help="a folder for speed.json and speed.png")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--fp16", action="store_true")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--latency-sentences", type=int, default=300)
    add("--max-tokens", type=int, default=2048, help="in a training batch")
    add("--updates", type=int, default=30)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    setting = Setting(args.data, args.device, args.threads, args.fp16)
    args.out.mkdir(parents=True, exist_ok=True)

    results = {"machine": describe_machine(args.device)}
    print(results["machine"])
    if args.only != "training":
        results |= measure_decoding(args, setting)
    if args.only != "decoding":
        results["training"] = training.measure(setting, args.teacher, args.max_tokens, args.updates)
        print_table(results["training"])
    write_json(args.out / "speed.json", results)
    if "decoding" in results and importlib.util.find_spec("matplotlib"):
        from benchmarks.plot import plot

        title = f"{results['machine']['device']}, threads: {args.threads}"
        plot(results["decoding"], title, args.out / "speed.png")


if __name__ == "__main__":
    main()
