"""The formats that `translate` reads, by the ending of a file's name."""

from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files.documents.document import FORMATS
from fairseq_levt.text.lines import without_gzip

LOCALE_FORMATS = {
    **dict.fromkeys((".json", ".arb"), "JSON"),
    **dict.fromkeys((".yaml", ".yml"), "YAML"),
    ".xml": "Android XML",
    ".strings": "Apple strings",
    ".stringsdict": "Apple stringsdict",
    ".properties": "Java properties",
}
CATALOGUE_FORMATS = {
    **dict.fromkeys((".po", ".pot"), "PO"),
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff"), "XLIFF"),
}
SUFFIXES = {
    ".txt": "lines",
    **FORMATS,
    **dict.fromkeys((".srt", ".vtt"), "subtitles"),
    **LOCALE_FORMATS,
    **CATALOGUE_FORMATS,
}
# Read as lines, each of these would be damaged. Endings that a corpus may have as its language,
# such as `.cs`, `.pl`, `.ps` or `.tsv`, are not among them.
_UNREAD = {
    "an office document": "doc docm docx dot dotx epub fodt idml key numbers odp ods odt pages pdf "
    "ppt pptx rtf xls xlsb xlsm xlsx",
    "markup": "adoc asciidoc astro dita docbook ejs erb haml hbs ipynb j2 jinja jinja2 jsp latex "
    "liquid mdx mediawiki mjml njk org pod pug qmd rmd rst svelte svg tex texi textile twig typ "
    "vue wiki",
    "a file of data or settings": "cfg conf csv ini json5 jsonc jsonl ndjson plist tbx toml",
    "a locale file": "dtd ftl mo nib qm rc resjson resw resx storyboard xaml xcloc xcstrings xib",
    "a file of subtitles": "ass dfxp sbv scc smi ssa stl sub ttml",
    "source code": "c cc cjs cpp css dart go h hpp java js jsx kt lua mjs php py rb rs scss sh sql "
    "swift ts tsx",
    "an archive": "7z bz2 jar rar tar tgz xz zip zst",
    "a picture, a sound or a film": "avi bmp gif ico jpeg jpg mkv mov mp3 mp4 ogg png tif tiff wav "
    "webm webp",
}
_KINDS = {f".{suffix}": kind for kind, suffixes in _UNREAD.items() for suffix in suffixes.split()}


def suffix_of(name: str | Path) -> str:
    return Path(without_gzip(name)).suffix.lower()


def format_of(name: str | Path) -> str:
    """Return the format that a name stands for. One that names none is `lines`.

    Raises:
        LevtError: if it names a format that cannot be translated.
    """
    suffix = suffix_of(name)
    if kind := _KINDS.get(suffix):
        raise LevtError(
            f"{name} is {kind} in a format that cannot be translated ({suffix}); convert it to "
            "Markdown, HTML, PO or XLIFF. If it is plain text, add --format lines."
        )
    return SUFFIXES.get(suffix, "lines")
