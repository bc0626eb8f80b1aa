"""Everything that touches fairseq. Importing it registers the task, models and criteria."""

from fairseq_levt.plugin import compat, criterion, model, task

compat.install()

__all__ = ["compat", "criterion", "model", "task"]
