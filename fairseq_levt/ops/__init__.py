"""Compiled operations. `align` is public."""

from fairseq_levt.ops.alignment import align

__all__ = ["align"]
