"""What `patches` changes in fairseq's trainer."""


def install() -> None:
    pass
