"""Lets fairseq's commands and its hub interface use an exported model, as `--path` and as data."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from omegaconf import OmegaConf

from fairseq_levt.decoding.trained import TrainedNetwork, from_modules
from fairseq_levt.errors import LevtError, MissingFile
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.translation.exported.folder import CONFIG, read_model
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.opening import locate

_load_checkpoints = checkpoint_utils.load_model_ensemble


class ExportedModel(FamilyModel):
    """An exported model in the place of one that fairseq builds from a checkpoint."""

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__()
        self.loaded, self.network = loaded, loaded.network
        self.family = loaded.family  # type: ignore[misc]
        self._versions = self._weight_versions()

    def trained(self) -> TrainedNetwork:
        """Return the stored weights and shortlist, unless the network was moved or changed."""
        present = from_modules(self.network)
        is_as_stored = present.packed and self._weight_versions() == self._versions
        return self.loaded if is_as_stored else present

    def _weight_versions(self) -> list[tuple[int, int]]:
        return [(id(weight), weight._version) for weight in self.network.parameters()]


def find_exported(name: str | os.PathLike[str]) -> Path | None:
    """Return the folder of the exported model that has this name or path, if there is one."""
    try:
        path = locate(name)
    except MissingFile:
        return None
    return path if (path / CONFIG).is_file() else None


def task_for_model(kind: Any, cfg: Any, folder: Path) -> Any:
    """Set up a task of this `kind` that has an exported model's folder as its data."""
    model = read_model(folder, "cpu")
    given = (cfg.source_lang or model.languages[0], cfg.target_lang or model.languages[1])
    if given != model.languages:
        raise LevtError(f"{cfg.data} translates {' to '.join(model.languages)}; drop -s and -t.")
    cfg.data, (cfg.source_lang, cfg.target_lang) = str(folder), given
    task = kind(cfg, TextDictionary.of(model.source), TextDictionary.of(model.target))
    task.protection, task.data_is_model = model.protection, True
    return task


def load_models(names: Sequence[str], *args: Any, task: Any = None, **kwargs: Any) -> Any:
    """Do what fairseq's `load_model_ensemble` does, for checkpoints and exported models alike.

    Returns:
        The models, and the configuration of the last checkpoint among them.
    """
    folders = list(map(find_exported, names))
    if not any(folders):
        return _load_checkpoints(names, *args, task=task, **kwargs)
    if not isinstance(getattr(task, "target_dictionary", None), TextDictionary):
        raise LevtError("An exported model needs --task levt; add that.")
    if kwargs.get("arg_overrides"):
        raise LevtError("--model-overrides does not apply to an exported model; drop it.")
    models, cfg = [], OmegaConf.create({"task": None})
    for name, folder in zip(names, folders, strict=True):
        if folder:
            models.append(_load_exported(name, folder, task))
        else:
            (model,), cfg = _load_checkpoints([name], *args, task=task, **kwargs)
            models.append(model)
    return models, cfg


def _load_exported(name: str, folder: Path, task: Any) -> ExportedModel:
    """Open a model, and give the task what a checkpoint's `task_state` would."""
    loaded = read_model(folder, "cpu")
    dictionaries = task.source_dictionary.digest(), task.target_dictionary.digest()
    if dictionaries != (loaded.source.digest(), loaded.target.digest()):
        raise LevtError(
            f"{task.cfg.data} has another dictionary than {name}; "
            f"prepare the text with --vocab-from {name}."
        )
    state = ("decoding", "longest_source", "source_is_draft")
    task.load_state_dict({key: getattr(loaded, key) for key in state})
    task.models.append(model := ExportedModel(loaded))
    return model
