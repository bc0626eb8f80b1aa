"""Declaring flags in fairseq's dataclasses, and seeing which were given."""

import dataclasses
from typing import Any


def flag(default: Any, description: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": description})


def changed(values: Any, defaults: type) -> list[str]:
    """The fields of the dataclass `defaults` that `values` sets otherwise."""
    return [
        item.name
        for item in dataclasses.fields(defaults)
        if item.name != "_name" and getattr(values, item.name, item.default) != item.default
    ]
