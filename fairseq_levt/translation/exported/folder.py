"""Writes and reads the folder of an exported model. docs/deployment.md describes its format."""

import collections
import dataclasses
import json
import logging
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeGuard

import fairseq_levt
from fairseq_levt.decoding.family import Family, find_family
from fairseq_levt.decoding.options import DECODING_OPTIONS, Settings
from fairseq_levt.errors import LevtError
from fairseq_levt.files.arrays import map_arrays
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.files.tokenizers import TOKENIZER_FILES, open_tokenizer
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.translation.exported.checksums import compute_checksums, verify_checksums
from fairseq_levt.translation.exported.model_card import NO_TERMS, Terms, model_card
from fairseq_levt.translation.exported.schema import BadSetting, check_config, quoted
from fairseq_levt.translation.exported.weights import StoredWeights, write_weights
from fairseq_levt.translation.loaded_model import LoadedModel

logger = logging.getLogger(__name__)

# Version 1 did not pack the weights for the native runtime. Version 2 had the output layer twice.
FORMAT_VERSION = 3
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
VOCABULARY = "vocabulary.json"
CARD = "README.md"
# The folder keeps its own copy of a file that a stored option names, such as an n-gram model.
_OPTION_FILES = {
    name: f"{name}.safetensors"
    for name, option in DECODING_OPTIONS.items()
    if option.storable and option.type is Path
}
FILE_NAMES = (CONFIG, WEIGHTS, *_OPTION_FILES.values(), VOCABULARY, CARD, *TOKENIZER_FILES)
MODEL_FILES = re.compile("|".join(map(re.escape, FILE_NAMES)))
_IN_FOLDER = "in this folder"  # what config.json holds as the value of such an option
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can hold these, but they are not text.
_LIBRARY = "fairseq-levt"


def write_model(
    model: LoadedModel,
    folder: Path,
    shortlist: Arrays | None = None,
    *,
    int8: bool = False,
    terms: Terms = NO_TERMS,
) -> None:
    """Write a model's configuration, vocabulary, weights, tokeniser and model card."""
    if model.family.network is None:
        raise LevtError(
            f"{model.family.options.family.capitalize()} is built of fairseq's layers, so it "
            "cannot be exported; give its checkpoint, with --data, wherever a model is wanted."
        )
    if model.changed_part:
        raise LevtError(
            f"The native runtime cannot run this model's {model.changed_part}, so it cannot be "
            "exported; give its checkpoint, with --data and --user-dir, wherever a model is wanted."
        )
    config = {
        "library_name": _LIBRARY,
        "format_version": FORMAT_VERSION,
        "written_by": fairseq_levt.__version__,
        "family": model.family.name,
        "source_language": model.languages[0],
        "target_language": model.languages[1],
        "tokenizer": model.tokenizer.path.name if model.tokenizer else None,
        "vocabulary_digest": _digest(model.source, model.target),
        "source_is_draft": model.source_is_draft,
        "longest_source": model.longest_source,
        "protect": dataclasses.asdict(model.protection),
        "decoding": _store_files(model.decoding, folder, model.target),
        "network": dataclasses.asdict(model.network.config),
    }
    check_config(json.loads(json.dumps(config)), model.family)  # Write only what will open.
    _write_json(
        folder / VOCABULARY, {"source": model.source.symbols, "target": model.target.symbols}
    )
    write_weights(folder / WEIGHTS, model, shortlist or {}, int8=int8)
    if model.tokenizer:
        shutil.copyfile(model.tokenizer.path, folder / model.tokenizer.path.name)
    config["checksums"] = compute_checksums(_files_in_use(folder, config))
    _write_json(folder / CONFIG, config)
    (folder / CARD).write_text(model_card(model, terms), encoding="utf-8")


def read_model(folder: Path, device: Any) -> LoadedModel:
    """Open an exported model for a `device`, which is a torch device or the name of one."""
    config = read_config(folder)
    try:
        family = find_family(str(config.get("family")))
        if family is None or family.network is None:
            raise BadSetting.of("family", config.get("family"), "check it, or upgrade fairseq-levt")
        return _open_model(folder, config, family, device)
    except BadSetting as error:
        raise LevtError(f"{folder / CONFIG}: {error}") from None


def read_shortlist(folder: Path, source: Sequence[str], target: Sequence[str]) -> Arrays:
    """Return an exported model's shortlist, for use with vocabularies of these symbols."""
    model = read_model(folder, "cpu")
    if [model.source.symbols, model.target.symbols] != [list(source), list(target)]:
        raise LevtError(f"--shortlist {folder} has another vocabulary; export this model instead.")
    arrays = map_arrays(folder / WEIGHTS)[0]
    if not (shortlist := {k: v for k, v in arrays.items() if k.startswith("shortlist.")}):
        raise LevtError(f"{folder} has no shortlist; export it again with --shortlist.")
    return shortlist


def store_decoding(folder: Path, settings: Settings) -> None:
    """Add to the decoding defaults in a folder's config.json."""
    config = read_config(folder)
    target = Vocabulary(_read_json(folder / VOCABULARY)["target"])
    stored = _store_files(settings, folder, target)
    config["decoding"] |= stored
    # The other files keep their checksums, so that any damage to them is still found.
    written = [folder / _OPTION_FILES[name] for name in settings if stored[name] != settings[name]]
    config["checksums"] = config.get("checksums", {}) | compute_checksums(written)
    _write_json(partial := folder / f".{CONFIG}.partial", config)
    partial.replace(folder / CONFIG)


def _store_files(settings: Settings, folder: Path, target: Vocabulary) -> dict[str, Any]:
    """Copy the files that settings name into the folder, and return what config.json holds."""
    files = {name: value for name, value in settings.items() if isinstance(value, Path)}
    for name, path in files.items():
        # Another process may have the old file mapped, so it must not be written in place.
        partial = folder / f".{name}.partial"
        if name == "ngram_model":  # An ARPA file is converted now, so that it opens quickly.
            Ngrams.read(path, target).write(partial, target.digest())
        else:
            shutil.copyfile(path, partial)
        partial.replace(folder / _OPTION_FILES[name])
    return {**settings, **dict.fromkeys(files, _IN_FOLDER)}


def _files_in_use(folder: Path, config: dict[str, Any]) -> list[Path]:
    """List the weights, and the tokeniser and the options' files that `config` names."""
    options = [v for k, v in _OPTION_FILES.items() if config["decoding"].get(k) == _IN_FOLDER]
    return [folder / name for name in (WEIGHTS, config["tokenizer"], *options) if name]


def _open_model(folder: Path, config: dict[str, Any], family: Family, device: Any) -> LoadedModel:
    shape = check_config(config, family)
    source, target = _read_vocabularies(folder / VOCABULARY, config["vocabulary_digest"], shape)
    if not config["tokenizer"] and target.has_pieces:
        advice = f"a vocabulary of pieces needs {' or '.join(map(quoted, TOKENIZER_FILES))}"
        raise BadSetting.of("tokenizer", None, advice)
    try:
        protection = Protection.from_json(config.get("protect"))
    except LevtError as error:
        raise BadSetting(f"`protect` has a bad value: {error}") from None
    verify_checksums(_files_in_use(folder, config), config.get("checksums", {}))
    tokenizer = config["tokenizer"] and open_tokenizer(folder / config["tokenizer"], source)
    weights = StoredWeights(folder / WEIGHTS, family, shape, device)
    if config.get("halting"):
        logger.warning(f"The halting policy of {folder} is not used; refinement stops by itself.")
    runs_natively = str(device).partition(":")[0] == "cpu"
    return LoadedModel(
        family=family,
        config=shape,
        modules=weights.modules,
        packed=weights.packed if runs_natively else None,
        languages=(config["source_language"], config["target_language"]),
        source=source,
        target=target,
        tokenizer=tokenizer,
        max_source=shape.encoder.max_positions - 2,
        longest_source=config["longest_source"],
        source_is_draft=config["source_is_draft"],
        protection=protection,
        decoding={
            name: folder / _OPTION_FILES[name] if value == _IN_FOLDER else value
            for name, value in config["decoding"].items()
        },
    )


def _read_vocabularies(path: Path, digest: str, shape: NetworkConfig) -> list[Vocabulary]:
    content = _read_json(path)
    vocabularies: list[Vocabulary] = []
    for side in ("source", "target"):
        symbols = content.get(side) if isinstance(content, dict) else None
        if not _are_symbols(symbols):
            raise LevtError(f"{path} has no proper list of {side} symbols; copy it again.")
        is_joint = vocabularies and vocabularies[0].symbols == symbols
        vocabularies.append(vocabularies[0] if is_joint else Vocabulary(symbols))
    if _digest(*vocabularies) != digest:
        raise LevtError(
            f"{path} belongs to another model, according to `vocabulary_digest` in {CONFIG}; "
            "copy the whole folder."
        )
    for key, vocabulary in zip(
        ("source_vocabulary", "target_vocabulary"), vocabularies, strict=True
    ):
        if (size := getattr(shape, key)) != len(vocabulary):
            raise BadSetting.of(
                f"network.{key}", size, f"{path.name} has {len(vocabulary)} symbols"
            )
    return vocabularies


def _are_symbols(symbols: Any) -> TypeGuard[list[str]]:
    are_strings = isinstance(symbols, list) and set(map(type, symbols)) <= {str}
    return are_strings and not _SURROGATE.search("".join(symbols))


def read_config(folder: Path) -> dict[str, Any]:
    """Read a folder's config.json, and refuse one that this release cannot open."""
    if not (folder / CONFIG).is_file():
        raise LevtError(
            f"{folder} has no {CONFIG}; give a folder that `fairseq-levt export` wrote, "
            "or a checkpoint with its data folder."
        )
    config = _read_json(folder / CONFIG)
    if not isinstance(config, dict) or config.get("library_name") != _LIBRARY:
        raise LevtError(
            f"{folder} holds another library's model, according to `library_name` in its {CONFIG}; "
            "give one of fairseq-levt's."
        )
    if (version := config.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise LevtError(
            f"{folder / CONFIG}: `format_version` is {quoted(version)}, but this release reads "
            f"1 to {FORMAT_VERSION}; check it, or upgrade fairseq-levt."
        )
    if isinstance(decoding := config.get("decoding"), dict) and "candidates" in decoding:
        decoding["beam_size"] = decoding.pop("candidates")  # its name in formats 1 and 2
    return config


def _digest(source: Vocabulary, target: Vocabulary) -> str:
    return (source.digest() + target.digest()).hex()


def _read_json(path: Path) -> Any:
    try:
        # NaN is read as a string, so that the schema refuses it by its key.
        return json.loads(path.read_bytes(), parse_constant=str, object_pairs_hook=_without_repeats)
    except (OSError, ValueError, RecursionError) as error:
        raise LevtError(f"Cannot read {path} ({error}); mend it, or copy it again.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object, and refuse a repeated key, whose first value would be ignored."""
    for key, count in collections.Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it has the key {quoted(key)} twice")
    return dict(pairs)


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
