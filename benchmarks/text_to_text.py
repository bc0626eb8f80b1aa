"""An exported model beside autoregressive peers in CTranslate2, from raw text to raw text.

All run on one thread, in int8, and take turns. The peers decode greedily. The untrained one has
our model's encoder, vocabulary and shortlist, and must write as many tokens as our model did.
It also shows where our time goes, and how long the command takes to translate one line.
"""

import argparse
import functools
import itertools
import logging
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import ctranslate2

import fairseq_levt
from benchmarks.common import describe_machine, print_table, timed
from benchmarks.untrained import Shape, export_ctranslate2, write_vocabulary_map
from fairseq_levt.files.arrays import map_arrays
from fairseq_levt.text.lines import read_lines
from fairseq_levt.translation.exported.folder import WEIGHTS, read_model
from fairseq_levt.translation.opening import locate

System = Callable[[list[str]], list[str]]

OURS = {
    "ours": {},
    "ours, without refinement": {"max_iterations": 0},
    "ours, the first pass alone": {"beam": 1, "max_iterations": 0},
    "ours, as in the paper": {"skip_first_pass": True, "paper_decoding": True, "eos_penalty": 2},
}
PEER_BATCHES = (8, 16, 32, 64, 128)  # sentences; the untrained peer gets the one that is fastest
T5_BATCH = 32
PART, TURN = 1000, 25  # lines that a system translates in one turn, together or one by one


class Ours:
    """A system that also counts the seconds that it spends in the native runtime."""

    def __init__(self, model: str, **options) -> None:
        self.translator = fairseq_levt.load(model, device="cpu", threads=1, **options)
        backend, self.native = self.translator.decoder.backend, 0.0
        backend.engine = functools.partial(self._count, backend.engine)

    def __call__(self, lines: list[str]) -> list[str]:
        return [result.text for result in self.translator.translate(lines)]

    def _count(self, engine: Callable, operation: str, **fields):
        seconds, reply = timed(functools.partial(engine, operation, **fields), "cpu")
        self.native += seconds
        return reply


def stage_shares(systems: dict[str, System], sources: list[str]) -> list[dict]:
    """A stage's time is what is saved by turning it off. Short turns keep the noise down."""
    settings = {name: systems[name] for name in list(OURS)[:3]}
    for system in settings.values():
        system.native = 0.0
    total = sum(take_turns(settings, sources, 8, 8)["ours"])
    whole, searching, first_pass = (system.native for system in settings.values())
    seconds = {
        "the encoder and the first pass": first_pass,
        "the search": searching - first_pass,
        "refinement": whole - searching,
        "reading and writing text": total - whole,
    }
    return [{"stage": name, "%": round(100 * part / total)} for name, part in seconds.items()]


def start_seconds(model: str) -> float:
    """Time new processes that translate one short line, and return the median."""
    command = [sys.executable, "-m", "fairseq_levt", "translate", model, "--cpu"]
    line = b"The meeting starts at noon.\n"
    run = functools.partial(subprocess.run, command, input=line, capture_output=True, check=True)
    return statistics.median(timed(run, "cpu")[0] for _ in range(7))


def t5(name: str, prompt: str) -> System:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        converter = ctranslate2.converters.TransformersConverter(name)
        converter.convert(folder, quantization="int8", force=True)
        peer = ctranslate2.Translator(folder, compute_type="int8", intra_threads=1)

    def translate(lines: list[str]) -> list[str]:
        rows = [tokenizer.tokenize(f"{prompt} {line}", add_special_tokens=True) for line in lines]
        results = peer.translate_batch(rows, max_batch_size=T5_BATCH, beam_size=1)
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    return translate


def untrained(name: str, decoder_layers: int, sources: list[str], outputs: list[str]) -> System:
    """Return a peer at the batch size that is fastest on `sources`, whose `outputs` are ours."""
    model = read_model(locate(name), "cpu")
    encoder, symbols, pieces = model.config.encoder, model.target.symbols, model.tokenizer.processor
    written, read = (sum(map(len, pieces.encode(side))) for side in (outputs, sources))
    shape = Shape(encoder.layers, decoder_layers, encoder.width, encoder.heads, len(symbols))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "peer")
        export_ctranslate2(shape, folder, symbols)
        write_vocabulary_map(folder, symbols, map_arrays(locate(name) / WEIGHTS)[0])
        peer = ctranslate2.Translator(str(folder), compute_type="int8", intra_threads=1)

    def translate(size: int, lines: list[str]) -> list[str]:
        rows, texts = sorted(pieces.encode(lines, out_type=str, num_threads=1), key=len), []
        for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
            length = round(statistics.fmean(map(len, batch)) * written / read)
            limits = {"min_decoding_length": length, "max_decoding_length": length}
            results = peer.translate_batch(batch, beam_size=1, use_vmap=True, **limits)
            texts += [pieces.decode(result.hypotheses[0]) for result in results]
        return texts

    settings = [functools.partial(translate, size) for size in PEER_BATCHES]
    return min(settings, key=lambda each: timed(functools.partial(each, sources), "cpu")[0])


def take_turns(
    systems: dict[str, System], sources: list[str], turn: int, size: int
) -> dict[str, list[float]]:
    """Translate the sources in calls of `size` lines. Return the seconds of each system's calls."""
    seconds = {name: [] for name in systems}
    for first in range(0, len(sources), turn):
        for name, system in systems.items():
            lines = iter(sources[first : first + turn])
            while batch := list(itertools.islice(lines, size)):
                seconds[name].append(timed(functools.partial(system, batch), "cpu")[0])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="with a first pass and a shortlist, such as en-fr")
    add("--source", type=Path, required=True, help="test sentences, as raw text")
    add("--every", type=int, default=5, help="take only every so many lines")
    add("--latency-sentences", type=int, default=100)
    add("--t5", nargs="*", default=["google-t5/t5-small", "google-t5/t5-base"], metavar="NAME")
    add("--prompt", default="translate English to French:")
    args = parser.parse_args()
    logging.getLogger().setLevel(logging.WARNING)  # Importing fairseq has turned on all messages.
    sources = list(read_lines(args.source))[:: args.every]
    systems = {name: Ours(args.model, **options) for name, options in OURS.items()}
    peer = untrained(args.model, 1, sources, systems["ours"](sources))
    systems[f"untrained, one decoder layer, batches of {peer.args[0]}"] = peer
    systems |= {name: t5(name, args.prompt) for name in args.t5}
    take_turns(systems, sources[:3], TURN, 1)
    alone = take_turns(systems, sources[: args.latency_sentences], TURN, 1)
    together = take_turns(systems, sources, PART, PART)
    words = sum(len(line.split()) for line in sources)
    print(describe_machine("cpu"))
    print_table(
        [
            {
                "system": name,
                "median ms": 1000 * statistics.median(alone[name]),
                "words/s": round(words / sum(together[name])),
            }
            for name in systems
        ]
    )
    print_table(stage_shares(systems, sources))
    print(f"`translate` takes {start_seconds(args.model):.2f} s for one line, from its start.")


if __name__ == "__main__":
    main()
