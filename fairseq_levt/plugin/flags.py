"""Declaring flags in fairseq's dataclasses, and seeing which were given."""

import dataclasses
from typing import Any

# The parser's default for a number that a model may store, so that any given value overrides that.
LEFT_TO_MODEL = -1e30


def flag(default: Any, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


def changed(values: Any, defaults: type) -> list[str]:
    """The flags of the dataclass `defaults` that `values` sets otherwise."""
    return [
        item.name
        for item in dataclasses.fields(defaults)
        if item.name != "_name"
        and not str(item.default).startswith("${")  # It mirrors one of fairseq's own flags.
        and getattr(values, item.name, item.default) not in (item.default, LEFT_TO_MODEL)
    ]
