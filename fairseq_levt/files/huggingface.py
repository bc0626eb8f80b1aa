"""Loads models with `transformers`, from the Hugging Face hub or from a folder."""

from typing import Any

from fairseq_levt.errors import LevtError, import_extra


def open_part(kind: str, name: str, flag: str, **options: Any) -> Any:
    """Load a model, tokeniser or config with the `Auto` class `kind`, without remote code."""
    transformers = import_extra("transformers", "transformers>=5", f"{flag} {name}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # The hub, formats and models raise many different types.
        said = str(error).strip().partition("\n")[0]
        raise LevtError(
            f"Cannot open {flag} {name}; check the name, the folder or the network. "
            f"transformers said: {said}"
        ) from None
