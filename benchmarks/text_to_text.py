"""An exported model beside its autoregressive peer in CTranslate2, from raw text to raw text.

Both run on one thread, in int8, with the same shortlist. The peer is timed with SentencePiece, but
its protected spans are masked and restored outside the timing, which favours it.
"""

import argparse
import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import ctranslate2
import sacrebleu

import fairseq_levt
from benchmarks.common import describe_machine, print_table, timed
from benchmarks.untrained import write_vocabulary_map
from fairseq_levt.errors import SentenceError
from fairseq_levt.files.arrays import map_arrays
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.restoring import restore
from fairseq_levt.translation.exported.folder import WEIGHTS
from fairseq_levt.translation.opening import locate
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.stages import prepare

PEER_BATCHES = (8, 16, 32, 64, 128)  # sentences; the peer gets the one that is fastest
PART, TURN = 1000, 25  # lines that a system translates in one turn, together or one by one


class System(NamedTuple):
    inputs: list[str]
    translate: Callable[[list[str]], list[str]]
    finish: Callable[[list[str]], list[str]] = list


def ours(model: str, sources: list[str], **options) -> System:
    translator = fairseq_levt.load(model, device="cpu", threads=1, **options)

    def translate(lines: list[str]) -> list[str]:
        results = translator.translate_segments(list(map(Segment, lines)))
        return [getattr(result, "text", "") for result in results]

    return System(sources, translate)


def peers(args: argparse.Namespace, sources: list[str]) -> dict[str, System]:
    translator = fairseq_levt.load(args.model, device="cpu")
    model, prepared = translator.model, prepare(map(Segment, sources), translator.preprocessor)
    with tempfile.TemporaryDirectory() as folder:
        converter = ctranslate2.converters.FairseqConverter(args.peer, args.data, *model.languages)
        converter.convert(folder, force=True)
        shortlist = map_arrays(locate(args.model) / WEIGHTS)[0]
        write_vocabulary_map(Path(folder), model.target.symbols, shortlist)
        peer = ctranslate2.Translator(folder, compute_type="int8", intra_threads=1)
    pieces = model.tokenizer.processor
    inputs = [model.source.text(each.source) for each in prepared]

    def translate(beam: int, batch: int, lines: list[str]) -> list[str]:
        encoded = pieces.encode(lines, out_type=str, num_threads=1)
        results = peer.translate_batch(encoded, max_batch_size=batch, beam_size=beam, use_vmap=True)
        return [pieces.decode(result.hypotheses[0]) for result in results]

    def restored(segment, text: str) -> str:
        try:
            return restore(segment.masked, text, case=segment.case).text
        except SentenceError:
            return text

    systems = {}
    for name, beam in {"greedy": 1, "beam 5": 5}.items():
        settings = [functools.partial(translate, beam, batch) for batch in PEER_BATCHES]
        trial = inputs[: args.trial_sentences]
        fastest = min(settings, key=lambda each: timed(functools.partial(each, trial), "cpu")[0])
        systems[f"CTranslate2, {name}, batches of {fastest.args[1]}"] = System(
            inputs, fastest, lambda texts: list(map(restored, prepared, texts))
        )
    return systems


def take_turns(systems: dict[str, System], count: int, turn: int, size: int) -> dict[str, tuple]:
    """Translate `count` lines in calls of `size`. Return each system's times and outputs."""
    results = {name: ([], []) for name in systems}
    for first in range(0, count, turn):
        for name, system in systems.items():
            lines = iter(system.inputs[first : min(first + turn, count)])
            while batch := list(itertools.islice(lines, size)):
                seconds, texts = timed(functools.partial(system.translate, batch), "cpu")
                results[name][0].append(seconds)
                results[name][1].extend(texts)
    return results


def python_share(system: System, count: int) -> float:
    """Return the share of the time for single lines that is spent outside the native runtime."""
    call, native = Engine._call, []

    def timed_call(*arguments):
        start = time.perf_counter()
        reply = call(*arguments)
        native.append(time.perf_counter() - start)
        return reply

    with mock.patch.object(Engine, "_call", timed_call):
        seconds, _ = take_turns({"": system}, count, count, 1)[""]
    return 1 - sum(native) / sum(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="with a shortlist and an n-gram model, such as en-fr")
    add("--peer", required=True, help="a Transformer checkpoint with the same vocabulary")
    add("--data", required=True, help="its prepared data")
    add("--source", type=Path, required=True, help="test sentences, as raw text")
    add("--reference", type=Path, required=True, help="their references")
    add("--latency-sentences", type=int, default=300)
    add("--trial-sentences", type=int, default=384, help="to choose the peer's batch size on")
    args = parser.parse_args()
    sources, references = list(read_lines(args.source)), list(read_lines(args.reference))
    systems = {
        "ours": ours(args.model, sources),
        "ours, no search": ours(args.model, sources, beam=1, blank_penalty=2.0),
        "ours, no search, refined": ours(
            args.model, sources, beam=1, blank_penalty=1.5, max_iterations=2
        ),
        **peers(args, sources),
    }
    take_turns(systems, TURN, TURN, 1)
    count = min(args.latency_sentences, len(sources))
    alone, together = (
        take_turns(systems, count, TURN, 1),
        take_turns(systems, len(sources), PART, PART),
    )
    words, rows = sum(len(line.split()) for line in sources), []
    for name, system in systems.items():
        (seconds, texts), latencies = together[name], alone[name][0]
        texts = system.finish(texts)
        rows.append(
            {
                "system": name,
                "BLEU": sacrebleu.corpus_bleu(texts, [references]).score,
                "chrF++": sacrebleu.corpus_chrf(texts, [references], word_order=2).score,
                "median ms": 1000 * statistics.median(latencies),
                "words/s": round(words / sum(seconds)),
            }
        )
    print(describe_machine("cpu"))
    print_table(rows)
    print(f"Python takes {python_share(systems['ours'], count):.0%} of our time for single lines.")


if __name__ == "__main__":
    main()
