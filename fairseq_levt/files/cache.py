"""Finds the folder for files that can be made again, such as compiled kernels and indices."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fairseq-levt")
