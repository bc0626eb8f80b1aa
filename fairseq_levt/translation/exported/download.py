"""Downloads an exported model from a Hugging Face repository."""

from pathlib import Path

from fairseq_levt.errors import LevtError, MissingFile, import_extra
from fairseq_levt.translation.exported.folder import CONFIG, FILE_NAMES, read_config


def download_model(repository: str) -> Path:
    """Return the model's folder in the cache. Without a network, an earlier download is used."""
    missing = f"There is no checkpoint or exported model {repository}"
    purpose = f"{missing}, and to look for such a repository"
    hub = import_extra("huggingface_hub", "huggingface_hub>=1.0", purpose)
    try:
        # Another library's model is refused before its weights are fetched.
        folder = Path(hub.hf_hub_download(repository, CONFIG)).parent
        read_config(folder)
        hub.snapshot_download(repository, revision=folder.name, allow_patterns=list(FILE_NAMES))
    except LevtError:
        raise
    except Exception as error:  # The library and its HTTP client raise unrelated classes.
        said = str(error).strip().partition("\n")[0]
        raise MissingFile(f"{missing}; check the path or the name. Hugging Face: {said}") from None
    return folder


def is_in_cache(path: Path) -> bool:
    """Tell whether a path is in the cache, which has `models--OWNER--NAME/snapshots/COMMIT`."""
    return any(folder.name.startswith("models--") for folder in path.parents)
