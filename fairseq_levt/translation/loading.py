"""`load` opens a model by its name, and returns a `Translator` for it."""

import difflib
import functools
import inspect
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_levt.errors import LevtError
from fairseq_levt.translation.devices import faster_device
from fairseq_levt.translation.opening import locate, open_model
from fairseq_levt.translation.pipeline.resources import (
    ALL_OPTIONS,
    REPEATABLE,
    RESOURCE_OPTIONS,
    Resources,
    listed,
)
from fairseq_levt.translation.translator import Translator, survive_fork

if TYPE_CHECKING:
    import torch

_KEYWORDS = {option.keyword: option for option in ALL_OPTIONS.values() if option.keyword}


def load(
    checkpoint: str | os.PathLike[str],
    data_dir: str | os.PathLike[str] | None = None,
    *,
    device: "str | torch.device | None" = None,
    threads: int | None = None,
    split_sentences: bool = True,
    **options: Any,
) -> Translator:
    """Open a model for translating and editing.

    An option that is left out, or is None, has the value that the model stores. If the model
    stores none, it has the default that is shown here.

    Args:
        checkpoint: an exported folder, a model that comes with the package ("en-fr"), a Hugging
            Face repository ("owner/name"), or a checkpoint file.
        data_dir: for a checkpoint file, the folder of prepared data that holds its vocabulary.
        device: where to decode. The default is the one that should be faster for the model.
        threads: how many threads to decode with. The default is one for each core.
        split_sentences: translate a paragraph one sentence at a time, and keep its line breaks.
    """
    if unknown := sorted(options.keys() - _KEYWORDS.keys()):
        raise _unknown_keyword(unknown[0])
    given = {keyword: value for keyword, value in options.items() if value is not None}
    for keyword, value in given.items():
        if keyword in REPEATABLE:
            given[keyword] = [_checked(keyword, each) for each in listed(value)] or None
        else:
            given[keyword] = _checked(keyword, value)
    path, data = locate(checkpoint).absolute(), _absolute(data_dir)
    if path.is_dir() and data:
        raise LevtError(f"{path} is a folder; an exported model needs no data_dir, so drop it.")

    settings = {_KEYWORDS[keyword].name: value for keyword, value in given.items()}
    resources = Resources(**{n: settings.pop(n) for n in RESOURCE_OPTIONS if n in settings})
    survive_fork()
    model = open_model(path, data, faster_device(device, path, settings, threads))
    translator = Translator(
        model, settings, resources, splits_sentences=split_sentences, threads=threads
    )
    translator.reopen = functools.partial(
        load, path, data, device=device, threads=threads, split_sentences=split_sentences, **given
    )
    return translator


def _checked(keyword: str, value: Any) -> Any:
    """Check an option's value, and return it in a form that can be pickled."""
    _KEYWORDS[keyword].check(value)
    if _KEYWORDS[keyword].type is not Path:
        return value
    return dict(value) if isinstance(value, Mapping) else _absolute(value)


def _absolute(path: str | os.PathLike[str] | None) -> Path | None:
    """Make a path absolute, since a pickled translator may be opened in another working folder."""
    return Path(path).absolute() if path else None


def _unknown_keyword(keyword: str) -> TypeError:
    similar = difflib.get_close_matches(keyword, inspect.signature(load).parameters, n=1)
    advice = f"did you mean '{similar[0]}'?" if similar else "help(fairseq_levt.load) lists them."
    return TypeError(f"load() has no keyword '{keyword}'; {advice}")


def _document_options() -> None:
    """Add the declared options to the signature and the docstring of `load`, for `help`."""
    signature = inspect.signature(load)
    *parameters, _ = signature.parameters.values()
    lines = [inspect.getdoc(load) or ""]
    for keyword, option in _KEYWORDS.items():
        parameters.append(inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None))
        entry = f"{keyword}: {option.description}."
        lines += textwrap.wrap(entry, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
    vars(load)["__signature__"] = signature.replace(parameters=parameters)
    load.__doc__ = "\n".join(lines)


_document_options()
