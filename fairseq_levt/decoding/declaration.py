"""Declares options as dataclass fields, and checks the values that users give them.

Every interface is generated from these declarations: the keywords of `load`, the flags of the
subcommands and of fairseq's commands, the defaults in config.json, and the table in the docs.
"""

import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

from fairseq_levt.errors import LevtError, as_flag, check_choice, check_range

# Values of options, by name. An option that is left out keeps its default.
Settings = Mapping[str, Any]

# For each type of option: the Python values that it accepts, and how messages describe them.
_TYPES: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    Path: ((str, os.PathLike, Mapping), "a file"),
}


class Prerequisite(NamedTuple):
    """A condition without which an option would have no effect.

    A condition on other options has an `is_met` function. A condition on the input or the model
    has none: the code that knows about those calls `OptionTable.refuse_if_needing`.
    """

    description: str
    is_met: Callable[[Settings], Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Option:
    """The declaration of one option. `option` describes its attributes."""

    name: str  # of the dataclass field, and of the key in config.json
    type: type  # of a value on a command line
    default: Any
    help: str
    keyword: str | None
    fairseq: str
    between: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    needs: tuple[Prerequisite, ...] = ()
    storable: bool = False
    when_true: Any = None

    @property
    def flag(self) -> str:
        """The flag that messages name. The subcommands accept fairseq's spelling too."""
        return as_flag(self.fairseq)

    @property
    def is_negatable(self) -> bool:
        """Whether it is a switch that may be on without its flag, and so needs a --no- form."""
        return self.type is bool and (self.storable or self.default is None)

    @property
    def description(self) -> str:
        """The help, followed by the choices and the default if there are any."""
        details = [" or ".join(self.choices)] if self.choices else []
        if self.type is not bool and self.default is not None:
            details.append(f"default: {self.default}")
        return f"{self.help} ({'; '.join(details)})" if details else self.help

    def check(self, value: Any) -> None:
        """Refuse a value of the wrong type, or one outside the range or the choices."""
        if value is self.default or (self.when_true and isinstance(value, type(self.when_true))):
            return
        accepted, wanted = _TYPES.get(self.type, (object, ""))
        if not isinstance(value, accepted):
            raise LevtError(f"{self.flag} is {value!r}; give {wanted}.")
        if self.between:
            check_range(self.flag, value, *self.between)
        if self.choices:
            check_choice(self.flag, value, self.choices)

    def field_value(self, value: Any) -> Any:
        """Convert a user's value to the one that the dataclass field holds."""
        if self.when_true and isinstance(value, bool):
            return self.when_true if value else self.default
        return value


def option(default: Any, help: str, **details: Any) -> Any:
    """Declare a dataclass field as an option. The first type in its annotation is its type.

    Args:
        default: the value if neither the user nor the model gives one.
        help: what the option does, as a phrase in lower case.
        keyword: its name in `load` and, with hyphens, in the subcommands. The default is the
            field's name. None offers it only in fairseq's commands.
        fairseq: its name in fairseq's commands. The default is the keyword. The task adds the
            flag unless fairseq already has it.
        between: the lowest and the highest value.
        choices: the allowed values of a string.
        needs: its prerequisites.
        storable: whether `export` and `tune` can store a value as a model's own default.
        when_true: makes the option a switch between the default and this value.
    """
    return dataclasses.field(default=default, metadata={"option": {"help": help, **details}})


class OptionTable(dict[str, Option]):
    """The options that a dataclass declares, by name."""

    def __init__(self, declaring_class: type) -> None:
        for field in dataclasses.fields(declaring_class):
            if "option" not in field.metadata:
                continue
            details = {"keyword": field.name} | field.metadata["option"]
            details.setdefault("fairseq", details["keyword"])
            types: tuple[Any, ...] = get_args(field.type) or (field.type,)
            kind = bool if "when_true" in details else types[0]
            self[field.name] = Option(name=field.name, type=kind, default=field.default, **details)

    def check_values(self, options: object) -> None:
        """Check each field of an instance of a declaring class."""
        for name, declared in self.items():
            declared.check(getattr(options, name, declared.default))

    def check_prerequisites(self, given: Settings, stored: Settings) -> None:
        """Refuse a `given` option that the other options, `stored` ones included, leave idle."""
        settings = {**stored, **given}
        for declared in self._in_use(given):
            for need in declared.needs:
                if need.is_met and not need.is_met(settings):
                    raise _unmet(declared, need.description)

    def refuse_if_needing(self, missing: Prerequisite, given: Settings, flags: str = "") -> None:
        """Refuse a `given` option that needs what is `missing`, which these `flags` would add."""
        for declared in self._in_use(given):
            if missing in declared.needs:
                raise _unmet(declared, flags or missing.description)

    def _in_use(self, given: Settings) -> list[Option]:
        """Return the options that have a value, except for switches that are off."""
        values = ((declared, given.get(name)) for name, declared in self.items())
        return [declared for declared, value in values if value is not None and value is not False]


def _unmet(declared: Option, needed: str) -> LevtError:
    return LevtError(f"{declared.flag} needs {needed}; change that, or drop {declared.flag}.")
