"""Models that `transformers` opens, by their name on the Hugging Face hub or from a folder."""

from typing import Any

from fairseq_levt.errors import LevtError, import_extra


def open_part(kind: str, name: str, flag: str, **options: Any) -> Any:
    """`kind` names one of the library's `Auto` classes. Code that a model brings is never run."""
    transformers = import_extra("transformers", "pretrained", f"{flag} {name}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub, the file formats and the models each have their own.
        said = str(error).strip().partition("\n")[0]
        raise LevtError(
            f"Cannot open {flag} {name}; check the name, the folder or the network. "
            f"transformers said: {said}"
        ) from None
