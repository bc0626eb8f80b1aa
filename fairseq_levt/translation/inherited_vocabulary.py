"""The vocabulary and the protected spans that new data takes from older data, or from a model."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files import prepared
from fairseq_levt.files.tokenizers import find_tokenizer
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.subwords.tokenizer import MODEL_FILE
from fairseq_levt.translation.exported.folder import CONFIG, read_model


@dataclasses.dataclass(frozen=True)
class InheritedVocabulary:
    name: str  # as the user gave it
    protection: Protection
    files: Sequence[Path]  # to copy as they are
    symbols: Mapping[str, Sequence[str]]  # for the dictionaries that are not among `files`

    @classmethod
    def read(cls, name: str, folder: Path, languages: Sequence[str]) -> "InheritedVocabulary":
        """Read a prepared folder or an exported model, for a source and a target language."""
        if not folder.is_dir():
            raise LevtError(
                f"--vocab-from {name} is not a folder; give an exported model or prepared data. "
                "For a checkpoint, give the data that it trained on."
            )
        if (folder / CONFIG).is_file():
            return cls._of_model(name, folder, languages)
        files = [find_tokenizer(folder) or folder / MODEL_FILE]
        files += [folder / f"dict.{language}.txt" for language in languages]
        for path in files:
            if not path.is_file():
                raise LevtError(
                    f"--vocab-from {name} has no {path.name}; give an exported model, or a folder "
                    "prepared for these languages."
                )
        files += folder.glob(prepared.PRETRAINED_FILE)
        return cls(name, prepared.read_protection(folder), files, {})

    @classmethod
    def _of_model(cls, name: str, folder: Path, languages: Sequence[str]) -> "InheritedVocabulary":
        model = read_model(folder, "cpu")
        if not model.tokenizer:
            raise LevtError(
                f"--vocab-from {name} has no tokeniser; prepare text for it as its training text "
                "was, with fairseq-preprocess."
            )
        own = dict(zip(model.languages, (model.source.symbols, model.target.symbols), strict=True))
        if model.source.digest() == model.target.digest():
            own = dict.fromkeys(languages, model.source.symbols)
        elif set(languages) != set(own):
            raise LevtError(
                f"--vocab-from {name} has one vocabulary for {' and one for '.join(own)}; "
                "give those as -s and -t."
            )
        return cls(name, model.protection, [model.tokenizer.path], own)

    def write(self, folder: Path) -> None:
        for path in self.files:
            shutil.copyfile(path, folder / path.name)
        for language, symbols in self.symbols.items():
            prepared.write_symbols(folder / f"dict.{language}.txt", symbols)

    def extended_protection(self, given: Protection) -> Protection:
        """Join the `given` spans to the inherited ones. A list of kinds must not leave any out."""
        joined = given | self.protection
        if given.kinds and given.kinds != joined.kinds:
            raise LevtError(
                f"{self.name} protects {','.join(self.protection.kinds)}, and new data for it must "
                f"too; drop --protect, or give --protect {','.join(joined.kinds)}."
            )
        return joined

    def without_learned_subtypes(self, protection: Protection) -> Protection:
        """Do not count a subtype as rare if the earlier training text had enough of it."""
        rare = tuple(subtype for subtype in protection.rare if not self.protection.covers(subtype))
        return dataclasses.replace(protection, rare=rare)
