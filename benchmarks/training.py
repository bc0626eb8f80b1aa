"""The time and memory of a training update, ours and the built-in model's, on the same batches."""

import functools
import itertools
import multiprocessing
import statistics
from multiprocessing.connection import Connection
from typing import Any

import torch
from fairseq import checkpoint_utils, options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from benchmarks.common import has_loaded, peak_megabytes, settle_built_in_oracle, timed
from benchmarks.systems import Setting
from fairseq_levt.plugin.models.architectures import SIZE_FLAGS

WARM_UP = 3
_OURS = "--task levt --arch levt_base --criterion levt_loss"
_BUILT_IN = (
    "--task translation_lev --arch levenshtein_transformer --criterion nat_loss "
    "--noise random_delete "
    "--label-smoothing 0.1 --apply-bert-init --encoder-learned-pos --decoder-learned-pos"
)
AUTOREGRESSIVE = "--task translation --arch transformer --criterion label_smoothed_cross_entropy"
RECIPES = {
    "ours, --first-pass ctc": f"{_OURS} --first-pass ctc",
    "ours": _OURS,
    "ours, --paper-roll-in": f"{_OURS} --paper-roll-in",
    "built-in": _BUILT_IN,
}


def measure(setting: Setting, like: str, max_tokens: int, updates: int) -> list[dict[str, Any]]:
    """Compare models of the size of the checkpoint `like`."""
    shape = checkpoint_utils.load_checkpoint_to_cpu(like)["cfg"].model
    names = [f"{side}_{name}" for side in ("encoder", "decoder") for name in SIZE_FLAGS]
    sizes = " ".join(f"--{name.replace('_', '-')} {getattr(shape, name)}" for name in names)
    return compare(setting, RECIPES, sizes, max_tokens, updates)


def compare(
    setting: Setting, recipes: dict[str, str], sizes: str, max_tokens: int, updates: int
) -> list[dict[str, Any]]:
    """The `recipes` take turns, each in its own process, with the flags `sizes` and with Adam."""
    common = (
        f"{sizes} --share-all-embeddings --dropout 0.1 --optimizer adam --lr 0.0005 "
        f"--max-tokens {max_tokens}"
    )
    common += (
        " --distributed-world-size 1"
        + " --cpu" * (setting.device == "cpu")
        + " --fp16 --fp16-init-scale 1" * setting.fp16
    )
    context = multiprocessing.get_context("spawn")
    connections = {}
    for name, recipe in recipes.items():
        connections[name], theirs = context.Pipe()
        context.Process(
            target=_serve, args=(f"{recipe} {common}", setting, theirs), daemon=True
        ).start()
        theirs.close()
    loaded = {name: has_loaded(name, connection) for name, connection in connections.items()}
    connections = {name: each for name, each in connections.items() if loaded[name] is not None}

    results: dict[str, list[tuple[float, float]]] = {name: [] for name in connections}
    for batch in _batches(setting, max_tokens, WARM_UP + updates):
        for name, connection in connections.items():
            connection.send(batch)
            results[name].append(connection.recv())
    for connection in connections.values():
        connection.send(None)
    # On a GPU, a batch with a new length may first compile a kernel.
    average = statistics.median if setting.device == "cuda" else statistics.mean
    return [
        {
            "recipe": name,
            "ms an update": round(1000 * average(seconds for seconds, _ in runs[WARM_UP:])),
            "peak MB": round(runs[-1][1]),
            "of which training, MB": round(runs[-1][1] - loaded[name]),
        }
        for name, runs in results.items()
    ]


def _set_up(flags: str, setting: Setting) -> tuple[Any, Any]:
    arguments = [str(setting.data), *flags.split()]
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), arguments)
    )
    task = tasks.setup_task(cfg.task)
    task.load_dataset("train")
    return cfg, task


def _batches(setting: Setting, max_tokens: int, count: int) -> list[list[int]]:
    _, task = _set_up(_OURS, setting)
    batches = task.get_batch_iterator(
        task.dataset("train"), max_tokens=max_tokens, required_batch_size_multiple=8
    ).frozen_batches
    order = torch.randperm(len(batches), generator=torch.Generator().manual_seed(1)).tolist()
    return [batches[index].tolist() for index in itertools.islice(itertools.cycle(order), count)]


def _serve(flags: str, setting: Setting, connection: Connection) -> None:
    torch.set_num_threads(setting.threads)
    if _BUILT_IN in flags and not settle_built_in_oracle():
        raise SystemExit("This fairseq has no edit oracle.")
    cfg, task = _set_up(flags, setting)
    connection.send(peak_megabytes(setting.device))
    model = task.build_model(cfg.model)
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    data = task.dataset("train")
    while batch := connection.recv():
        sample = data.collater([data[row] for row in batch])
        seconds, _ = timed(functools.partial(trainer.train_step, [sample]), setting.device)
        connection.send((seconds, peak_megabytes(setting.device)))
