"""The decoders under test. Each takes sentences as pieces, and returns pieces.

Each lives in a process of its own, so that its memory is its own and its threads rest while
another is timed.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, options, tasks
from fairseq.data import data_utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from benchmarks.common import has_loaded, peak_megabytes, timed
from benchmarks.untrained import write_vocabulary_map
from fairseq_levt.files.arrays import map_arrays
from fairseq_levt.ops import process
from fairseq_levt.plugin.data import literals
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import BOS, EOS, PAD
from fairseq_levt.translation.exported.folder import WEIGHTS, read_model
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.segment import Segment, Tokens
from fairseq_levt.translation.translator import Translator

Pieces = list[str]
# Sources, and terms for each or None, to outputs and each one's decoder passes.
Translate = Callable[[list[Pieces], list[list[Pieces]] | None], tuple[list[Pieces], list[int]]]


@dataclass(frozen=True)
class System:
    name: str
    engine: str  # a fairseq task, exported or ctranslate2
    path: str
    flags: str = ""


@dataclass(frozen=True)
class Setting:
    data: Path
    device: str
    threads: int
    fp16: bool = False


class Worker:
    def __init__(self, system: System, setting: Setting) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(system, setting, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def run(self, batches: list[tuple[list[Pieces], Any]]) -> dict[str, Any]:
        """Each batch's seconds, all outputs, their passes, and the peak memory so far."""
        self.connection.send(batches)
        return self.connection.recv()


@contextlib.contextmanager
def workers(systems: list[System], setting: Setting) -> Iterator[dict[str, Worker]]:
    started = {system.name: Worker(system, setting) for system in systems}
    try:
        # None is timed while another still loads.
        yield {name: each for name, each in started.items() if has_loaded(name, each.connection)}
    finally:
        for worker in started.values():
            worker.process.kill()


def _serve(system: System, setting: Setting, connection: Connection) -> None:
    process.silence_dependencies()
    torch.set_num_threads(setting.threads)
    engines = {"ctranslate2": _ctranslate2, "exported": _exported}
    translate = engines.get(system.engine, in_fairseq)(system, setting)
    connection.send("ready")
    while True:
        runs = [
            timed(functools.partial(translate, *batch), setting.device)
            for batch in connection.recv()
        ]
        connection.send(
            {
                "seconds": [seconds for seconds, _ in runs],
                "outputs": [output for _, (outputs, _) in runs for output in outputs],
                "passes": [count for _, (_, passes) in runs for count in passes],
                "megabytes": peak_megabytes(setting.device),
            }
        )


def in_fairseq(system: System, setting: Setting) -> Translate:
    """Does for one batch what fairseq-generate does."""
    flags = [str(setting.data), "--task", system.engine, *shlex.split(system.flags)]
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_generation_parser(), flags)
    )
    task = tasks.setup_task(cfg.task)
    models, _ = checkpoint_utils.load_model_ensemble(system.path.split(os.pathsep), task=task)
    for model in models:
        model.to(setting.device, torch.float16 if setting.fp16 else torch.float32)
        model.prepare_for_inference_(cfg)
    generator = task.build_generator(models, cfg.generation)
    source, target = task.source_dictionary, task.target_dictionary
    vocabulary = Vocabulary(target.symbols)
    built_in = system.engine == "translation_lev"
    built_in_passes = _count_passes(models[0].decoder) if built_in else []

    def translate(
        sentences: list[Pieces], terms: list[list[Pieces]] | None
    ) -> tuple[list[Pieces], list[int]]:
        rows = [torch.tensor([BOS] * built_in + [*map(source.index, s), EOS]) for s in sentences]
        tokens = data_utils.collate_tokens(rows, PAD, left_pad=True).to(setting.device)
        sample = {"net_input": {"src_tokens": tokens, "src_lengths": tokens.ne(PAD).sum(1)}}
        constraints = None
        if terms and cfg.generation.constraints:
            # fairseq's format. Its own packer is slow enough to blur the comparison.
            packed = [
                [len(row), *(t for term in row for t in (*map(target.index, term), 0))]
                for row in terms
            ]
            constraints = data_utils.collate_tokens([torch.tensor(row) for row in packed], 0)
        built_in_passes.clear()
        best = [
            ranked[0]
            for ranked in task.inference_step(generator, models, sample, constraints=constraints)
        ]
        written = ([t for t in h["tokens"].tolist() if t not in (BOS, PAD, EOS)] for h in best)
        # Our generator spells characters outside the vocabulary as negative tokens.
        outputs = [literals.symbols(row, target.__getitem__, vocabulary) for row in written]
        return outputs, [len(built_in_passes) or h.get("passes", len(h["tokens"])) for h in best]

    return translate


def _exported(system: System, setting: Setting) -> Translate:
    """All of `translate` but SentencePiece. Its flags are settings, as JSON."""
    model = read_model(Path(system.path), setting.device)
    decoder = Translator(model, json.loads(system.flags or "{}"), threads=setting.threads)

    def tokens(pieces: Pieces) -> Tokens:
        return Tokens(map(model.source.index, pieces))

    def translate(sentences: list[Pieces], terms: Any) -> tuple[list[Pieces], list[int]]:
        segments = [
            Segment(tokens(pieces), None, list(map(tokens, terms[row])) if terms else None)
            for row, pieces in enumerate(sentences)
        ]
        translated = stages.prepare(segments, decoder.preprocessor)
        stages.translate(translated, decoder.decoder)
        stages.raise_first_error(translated)
        best = [sentence.outcomes[0].hypothesis for sentence in translated]
        return [[model.target.symbols[t] for t in h.tokens] for h in best], [h.passes for h in best]

    return translate


def _count_passes(decoder: Any) -> list[None]:
    """The list grows by one at each decoder pass."""
    calls: list[None] = []
    decoder.embed_tokens = _Counting(decoder.embed_tokens, calls)
    return calls


class _Counting(torch.nn.Module):
    def __init__(self, embedding: torch.nn.Module, calls: list[None]) -> None:
        super().__init__()
        self.weight, self.calls = embedding.weight, calls

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        self.calls.append(None)
        return torch.nn.functional.embedding(tokens, self.weight)


def _ctranslate2(system: System, setting: Setting) -> Translate:
    """The flags: the beam, then perhaps a compute type, and a model to take a shortlist from."""
    import ctranslate2

    beam, *precision = system.flags.split(maxsplit=2)
    with tempfile.TemporaryDirectory() as folder:
        source, target = data_utils.infer_language_pair(str(setting.data))
        converter = ctranslate2.converters.FairseqConverter(
            system.path, str(setting.data), source, target
        )
        converter.convert(folder, force=True)
        for exported in precision[1:]:
            symbols = read_model(Path(exported), "cpu").target.symbols
            write_vocabulary_map(Path(folder), symbols, map_arrays(Path(exported, WEIGHTS))[0])
        translator = ctranslate2.Translator(
            folder,
            device=setting.device,
            compute_type=precision[0] if precision else "float16" if setting.fp16 else "float32",
            intra_threads=setting.threads,
        )

    def translate(sentences: list[Pieces], terms: Any) -> tuple[list[Pieces], list[int]]:
        search = {"beam_size": int(beam), "use_vmap": len(precision) > 1}
        outputs = [r.hypotheses[0] for r in translator.translate_batch(sentences, **search)]
        return outputs, [len(output) + 1 for output in outputs]

    return translate
