"""The folder that `fairseq-levt export` writes. docs/deployment.md gives the format."""

import dataclasses
import json
import re
import shutil
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

import fairseq_levt
from fairseq_levt.decoding.options import Settings
from fairseq_levt.errors import LevtError
from fairseq_levt.families import Family, find_family
from fairseq_levt.formats.model_card import model_card
from fairseq_levt.loaded_model import LoadedModel, check_finite
from fairseq_levt.nn.config import StackConfig
from fairseq_levt.nn.halting import Halting
from fairseq_levt.text.spans import Protection
from fairseq_levt.text.tokenizer import MODEL_FILE, Tokenizer
from fairseq_levt.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
CONFIG, WEIGHTS, VOCABULARY, CARD = (
    "config.json",
    "model.safetensors",
    "vocabulary.json",
    "README.md",
)
MODEL_FILES = re.compile(
    "|".join([*map(re.escape, (CONFIG, VOCABULARY, CARD, MODEL_FILE)), r"\w*model\.safetensors"])
)
_A_FILE = "in this folder"
_LIBRARY = "fairseq-levt"
_UPGRADE = "comes from a later release; upgrade fairseq-levt."


def write_model(model: LoadedModel, folder: Path) -> None:
    if model.family.network is None:
        raise LevtError(
            f"{model.family.options.family.capitalize()} is built of fairseq's layers, so it "
            "cannot be exported; give its checkpoint, with --data, wherever a model is wanted."
        )
    config = {
        "library_name": _LIBRARY,
        "format_version": FORMAT_VERSION,
        "written_by": fairseq_levt.__version__,
        "family": model.family.name,
        "source_language": model.languages[0],
        "target_language": model.languages[1],
        "tokenizer": MODEL_FILE if model.tokenizer else None,
        "vocabulary_digest": _digest(model.source, model.target),
        "source_is_draft": model.source_is_draft,
        "longest_source": model.longest_source,
        "protect": dataclasses.asdict(model.protection),
        "decoding": _with_files_copied(model.decoding, folder),
        "halting": model.halting is not None,
        "network": dataclasses.asdict(model.network.config),
    }
    _write_json(folder / CONFIG, config)
    _write_json(
        folder / VOCABULARY, {"source": model.source.symbols, "target": model.target.symbols}
    )
    weights = _stored_weights(_modules(model.network, model.halting))
    # `save_file` would make a file that only its owner can read.
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(weights, {"format": "pt"}))
    if model.tokenizer:
        shutil.copyfile(model.tokenizer.path, folder / MODEL_FILE)
    (folder / CARD).write_text(model_card(model), encoding="utf-8")


def read_model(folder: Path, device: torch.device) -> LoadedModel:
    config = _read_config(folder)
    family = find_family(str(config.get("family")))
    if family is None or family.network is None:
        raise LevtError(f"{folder} holds a '{config.get('family')}' model, which {_UPGRADE}")
    try:
        model = _build(folder, config, family)
    except LevtError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise LevtError(
            f"{folder} is damaged ({type(error).__name__}: {error}); copy or export it again."
        ) from None
    modules = _modules(model.network, model.halting)
    _read_weights(folder / WEIGHTS, modules)
    modules.eval().to(device)
    return model


def store_decoding(folder: Path, settings: Settings) -> None:
    """Adds to the folder's decoding defaults."""
    config = _read_config(folder)
    config["decoding"] |= _with_files_copied(settings, folder)
    _write_json(partial := folder / f".{CONFIG}.partial", config)
    partial.replace(folder / CONFIG)


def _with_files_copied(settings: Settings, folder: Path) -> dict[str, Any]:
    """A setting that names a file, such as an n-gram model, brings that file along."""
    files = {name: value for name, value in settings.items() if isinstance(value, Path)}
    for name, path in files.items():
        shutil.copyfile(path, _file_of(name, folder))
    return {**settings, **dict.fromkeys(files, _A_FILE)}


def _file_of(setting: str, folder: Path) -> Path:
    return folder / f"{setting}.safetensors"


def _build(folder: Path, config: dict[str, Any], family: Family) -> LoadedModel:
    """The model, with weights that are yet to be read."""
    assert family.config and family.network
    symbols = _read_json(folder / VOCABULARY)
    source, target = Vocabulary(symbols["source"]), Vocabulary(symbols["target"])
    if _digest(source, target) != config["vocabulary_digest"]:
        raise LevtError(f"{folder / VOCABULARY} belongs to another model; copy the whole folder.")
    tokenizer = Tokenizer(folder / MODEL_FILE) if config["tokenizer"] else None
    if tokenizer:
        tokenizer.check_fits(source)
    settings: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in config["network"].items()
    }
    settings.update((side, StackConfig(**settings[side])) for side in ("encoder", "decoder"))
    shape = family.config(**settings)
    with torch.random.fork_rng(devices=[]):  # Initialisation would use up the host's randomness.
        network = family.network(shape)
        halting = Halting(shape.decoder.width) if config["halting"] else None
    model = LoadedModel(
        family=family,
        network=network,
        halting=halting,
        languages=(config["source_language"], config["target_language"]),
        source=source,
        target=target,
        tokenizer=tokenizer,
        max_source=shape.encoder.max_positions - 2,
        longest_source=config["longest_source"],
        source_is_draft=config["source_is_draft"],
        protection=Protection.from_json(config.get("protect")),
        decoding={
            name: _file_of(name, folder) if value == _A_FILE else value
            for name, value in config["decoding"].items()
        },
    )
    try:
        model.options({})
    except LevtError as error:
        raise LevtError(f"{folder / CONFIG} has a bad decoding default: {error}") from None
    return model


def _modules(network: nn.Module, halting: Halting | None) -> nn.Module:
    return nn.ModuleDict({"network": network} | ({"halting": halting} if halting else {}))


def _stored_weights(modules: nn.Module) -> dict[str, torch.Tensor]:
    """A weight that is tied to an earlier one is stored once, under that one's name."""
    first_names: dict[int, str] = {}
    return {
        name: weight.detach()
        for name, weight in modules.state_dict(keep_vars=True).items()
        if first_names.setdefault(id(weight), name) == name
    }


def _read_weights(path: Path, modules: nn.Module) -> None:
    try:
        found = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise LevtError(f"Cannot read {path} ({error}); copy it again.") from None
    wanted = _stored_weights(modules)
    if {k: w.shape for k, w in found.items()} != {k: w.shape for k, w in wanted.items()}:
        raise LevtError(f"{path} does not fit the {CONFIG} beside it; copy the whole folder.")
    check_finite(found, path)
    for name, weight in wanted.items():
        weight.copy_(found[name])


def _read_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise LevtError(
            f"{folder} has no {CONFIG}; give a folder that `fairseq-levt export` wrote, "
            "or a checkpoint with its data folder."
        )
    config = _read_json(folder / CONFIG)
    if not isinstance(config, dict) or config.get("library_name") != _LIBRARY:
        raise LevtError(f"{folder} holds another library's model; give one of fairseq-levt's.")
    if config.get("format_version") != FORMAT_VERSION:
        raise LevtError(f"{folder} {_UPGRADE}")
    return config


def _digest(source: Vocabulary, target: Vocabulary) -> str:
    return (source.digest() + target.digest()).hex()


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise LevtError(f"Cannot read {path} ({error}); mend it, or copy it again.") from None


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
