"""The Python side of the compiled code in `csrc/`, and helpers for processes.

It holds the edit oracle, CTC's alignments, the training kernels and the native runtime. Only
`align` is public.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairseq_levt.ops.alignment import align

__all__ = ["align"]


def __getattr__(name: str) -> Any:
    """Import `align` lazily, because the native runtime uses this package without torch."""
    if name != "align":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fairseq_levt.ops.alignment import align

    return align
