"""What a training inherits from the model that `--finetune-from-model` names."""


def inherited_flags(arguments: list[str]) -> list[str]:
    """Return the flags to put before fairseq-train's own `arguments`, such as --arch and sizes."""
    return []
