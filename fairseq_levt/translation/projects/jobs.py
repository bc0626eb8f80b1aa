"""Opens the job that translates a file, by its format."""

import dataclasses
from collections.abc import Iterable

from fairseq_levt.files.formats import CATALOGUE_FORMATS, LOCALE_FORMATS, format_of
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.translation.projects.job import Earlier, Job
from fairseq_levt.translation.translator import Translator


def for_formats(translator: Translator, formats: Iterable[str | None]) -> Translator:
    """Return the translator to use for files of these formats.

    Whatever --protect says, a message that lost a field would break its program.
    """
    if {*CATALOGUE_FORMATS.values(), *LOCALE_FORMATS.values()}.isdisjoint(formats):
        return translator
    # `copy.copy` would load the model again, as pickling does.
    other, old = object.__new__(Translator), translator.preprocessor
    vars(other).update(vars(translator))
    vars(other).pop("with_history", None)
    protection = old.protection | Protection.of("tags,fields,literals")
    other.preprocessor = dataclasses.replace(old, protection=protection)
    return other


def open_job(
    name: str,
    content: bytes | str,
    translator: Translator,
    earlier: Earlier | None = None,
    file_format: str | None = None,
) -> Job:
    """Read a file's content, and return the job that translates it.

    Args:
        name: tells the format by its ending, and stands in messages. Nothing is read from it.
        content: the file's bytes, or its text, for which the result is in UTF-8.
        translator: gives the languages and the memory. The job does not run it.
        earlier: the file's last translation, to bring that up to date.
        file_format: replaces the format that the name stands for.

    Raises:
        LevtError: if the format cannot be translated, or the file is malformed.
    """
    file_format = file_format or format_of(name)
    if file_format in LOCALE_FORMATS.values():
        from fairseq_levt.translation.projects.locales import LocaleJob

        return LocaleJob(name, file_format, content, translator, earlier)
    if file_format in CATALOGUE_FORMATS.values():
        from fairseq_levt.translation.projects.catalogues import CatalogueJob

        return CatalogueJob(name, file_format, content, translator, earlier)
    from fairseq_levt.translation.projects.documents import DocumentJob

    return DocumentJob(name, file_format, content, translator, earlier)
