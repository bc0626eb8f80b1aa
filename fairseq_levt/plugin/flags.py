"""Declares flags in fairseq's dataclasses, and finds out which of them a user has changed."""

import dataclasses
from typing import Any


def flag(default: Any, description: str) -> Any:
    """Declare a field of a fairseq dataclass, from which fairseq makes a flag."""
    return dataclasses.field(default=default, metadata={"help": description})


def changed(values: Any, defaults: type) -> list[str]:
    """Return the names of the flags in the dataclass `defaults` that differ in `values`."""
    return [
        item.name
        for item in dataclasses.fields(defaults)
        if item.name != "_name"
        and not str(item.default).startswith("${")  # It mirrors one of fairseq's own flags.
        and getattr(values, item.name, item.default) != item.default
    ]
