"""Imports the plugin as soon as the program has imported fairseq, and not before."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fairseq_levt.errors import LevtError

_PLUGIN = "fairseq_levt.plugin"


def import_plugin(purpose: str, module: str = "") -> Any:
    """Import the plugin or one of its modules, or say that `purpose` needs fairseq."""
    try:
        return importlib.import_module(f"{_PLUGIN}.{module}" if module else _PLUGIN)
    except ModuleNotFoundError as error:
        if error.name not in ("fairseq", "torch"):
            raise
        raise LevtError(
            f"{purpose} needs fairseq, which is not installed; "
            "install fairseq-levt with its dependencies."
        ) from None


def register_with_fairseq() -> None:
    if sys.modules.get("fairseq"):
        importlib.import_module(_PLUGIN)
    else:
        sys.meta_path.insert(0, _AfterFairseq())


class _AfterFairseq:
    """An import hook that leaves finding fairseq to the usual finders, and then removes itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "fairseq":
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _AfterFairseq))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                importlib.import_module(_PLUGIN)

        spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
