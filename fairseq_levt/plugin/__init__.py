"""Everything that touches fairseq. Importing it registers the task, models and criteria."""

import importlib
import logging
import pkgutil

# Importing fairseq turns on INFO logging for the whole program, unless a handler is there already.
logging.root.addHandler(_stand_in := logging.NullHandler())
try:
    importlib.import_module("fairseq")
finally:
    logging.root.removeHandler(_stand_in)


def _register() -> None:
    patches = importlib.import_module(f"{__name__}.patches")
    importlib.import_module(f"{__name__}.task")
    importlib.import_module(f"{__name__}.optimizer")
    for folder in ("models", "criteria"):
        package = importlib.import_module(f"{__name__}.{folder}")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    patches.install()


_register()
