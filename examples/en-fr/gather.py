"""gather.py OUT: collect text that is unlike Europarl.

English-French pairs from LibreOffice (MPL 2.0) and Unicode's CLDR (Unicode licence) go to TSV files
in OUT. English from WordNet (WordNet licence) goes to wordnet.txt and topics.txt. Their Debian
packages are downloaded but not installed, and their copyright files go to OUT/licences.
"""

import datetime
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import wordnet
from babel import Locale, dates, numbers, units
from babel.messages.mofile import read_mo
from lxml import etree, html

Pair = tuple[str, str]

PACKAGES = """libreoffice-help-en-us libreoffice-help-fr libreoffice-l10n-fr unicode-cldr-core
wordnet-base""".split()
ENGLISH, FRENCH = Locale("en", "US"), Locale("fr")
UNITS = """length-kilometer length-meter length-centimeter length-mile length-foot length-inch
length-yard mass-kilogram mass-gram mass-pound mass-ounce volume-liter volume-gallon area-acre
area-hectare area-square-meter area-square-foot area-square-kilometer speed-mile-per-hour
speed-kilometer-per-hour temperature-celsius duration-year duration-month duration-week duration-day
duration-hour duration-minute duration-second power-megawatt digital-gigabyte""".split()
# Placeholders, formulas, macros and paths, which only LibreOffice's own users would type.
TECHNICAL = re.compile(r"[$%#&][A-Za-z({]|[$%]\d|[=<>{}\[\]\\|_*^@]|\w\(|[a-z][A-Z]\w*[A-Z]")


def unpack(folder: Path) -> None:
    """Download the packages into `folder`, and unpack them there."""
    # With lists of its own, apt needs no root and leaves the system's alone.
    (folder / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", *PACKAGES], check=True, cwd=folder)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


def paragraphs(page: Path) -> dict[str, str]:
    """The paragraphs and headings of a help page, by the identifier that all languages share."""
    tree = html.fromstring(page.read_text(encoding="utf-8"))
    # These hold each system's variant of a phrase, side by side.
    plain = "[@id][not(.//span[contains(@class, 'switch')])]"
    found = tree.xpath(f"//*[self::p or self::h1 or self::h2 or self::h3]{plain}")
    return {element.get("id"): " ".join(element.text_content().split()) for element in found}


def sentences(english: str, french: str) -> Iterable[Pair]:
    """A paragraph's sentences in pairs, or the whole if the two sides have not as many."""
    sides = [re.split(r"(?<=[a-zé)][.?!]) (?=[A-ZÀÉ])", text) for text in (english, french)]
    return zip(*sides, strict=True) if len(sides[0]) == len(sides[1]) else [(english, french)]


def libreoffice_help(root: Path) -> Iterator[Pair]:
    pages = root / "usr/share/libreoffice/help"
    for page in sorted((pages / "en-US").rglob("*.html")):
        translated = pages / "fr" / page.relative_to(pages / "en-US")
        if translated.exists() and "sbasic" not in page.parts:
            french = paragraphs(translated)
            for key, english in paragraphs(page).items():
                yield from sentences(english, french.get(key, ""))


def libreoffice_interface(root: Path) -> Iterator[Pair]:
    for path in sorted((root / "usr/lib/libreoffice/program/resource/fr").rglob("*.mo")):
        with path.open("rb") as file:
            messages = [(message.id, message.string) for message in read_mo(file)]
        for english, french in messages:
            if isinstance(english, str) and isinstance(french, str):
                # Both signs mark a menu's shortcut key.
                yield from sentences(re.sub("[~_]", "", english), re.sub("[~_]", "", french))


def shared(english: dict[str, str], french: dict[str, str]) -> list[Pair]:
    return [(english[key], french[key]) for key in sorted(english) if key in french]


def cldr_file(root: Path, folder: str, path: str, key: str) -> list[Pair]:
    """The texts at the XPath `path` in a folder of CLDR, paired by their attribute `key`."""
    common = root / "usr/share/unicode/cldr/common"
    trees = (etree.parse(common / folder / f"{language}.xml") for language in ("en", "fr"))
    return shared(*({node.get(key): node.text for node in tree.xpath(path)} for tree in trees))


def cldr_words(root: Path) -> Iterator[Pair]:
    """Names of countries, languages, currencies, cities, states and everyday things."""
    for table in ("territories", "languages", "currencies"):
        yield from shared(getattr(ENGLISH, table), getattr(FRENCH, table))
    for zone, names in sorted(FRENCH.time_zones.items()):
        if "city" in names and not zone.startswith("Etc"):
            yield zone.rpartition("/")[2].replace("_", " "), names["city"]
    countries = " or ".join(f"starts-with(@type, '{code}')" for code in "us ca au de es it".split())
    yield from cldr_file(root, "subdivisions", f"//subdivision[{countries}]", "type")
    # The names of emoji: animals, food, clothes, sports and trades, which Parliament seldom needs.
    yield from cldr_file(root, "annotations", "//annotation[@type='tts']", "cp")


def cldr_quantities(draw: random.Random) -> Iterator[Pair]:
    """Random dates, times, measures and sums, in each language's format."""
    for _ in range(600):
        moment = datetime.datetime(1940, 1, 1) + datetime.timedelta(
            minutes=draw.randrange(90 * 365 * 24 * 60)
        )
        style = draw.choice(["full", "long"])
        english, french = (dates.format_date(moment, style, side) for side in (ENGLISH, FRENCH))
        yield english, re.sub(r"\b1 ", "1er ", french)

        minutes = draw.choice([0, 0, 30, 15, 45, moment.minute])
        half = draw.choice([" a.m.", "am", " am"] if moment.hour < 12 else [" p.m.", "pm", " pm"])
        clock = f"{moment.hour % 12 or 12}" + (f":{minutes:02}" if minutes else "") + half
        heure = f"{moment.hour} h {minutes:02}" if minutes else f"{moment.hour} heures"
        day, jour = (dates.format_date(moment, "EEEE", side) for side in (ENGLISH, FRENCH))
        if moment.hour > 1:
            yield f"at {clock} on {day}", f"{jour} à {heure}"

        amount = round(10 ** draw.uniform(0.4, 5), draw.choice([0, 0, 1]))
        unit = draw.choice(UNITS)
        english, french = (units.format_unit(amount, unit, locale=s) for s in (ENGLISH, FRENCH))
        yield english, french

        sign, name = draw.choice([("$", "dollars"), ("£", "livres"), ("€", "euros")])
        english, french = (numbers.format_decimal(int(amount), locale=s) for s in (ENGLISH, FRENCH))
        yield sign + english, f"{french} {name}"


def prose(pairs: Iterable[Pair]) -> Iterator[Pair]:
    return (pair for pair in pairs if not TECHNICAL.search(" ".join(pair)))


def write(path: Path, pairs: Iterable[Pair]) -> None:
    """Write the first translation of each English text."""
    first: dict[str, str] = {}
    for english, french in pairs:
        if english.strip() and french.strip():
            first.setdefault(" ".join(english.split()), " ".join(french.split()))
    path.write_text("".join(f"{en}\t{fr}\n" for en, fr in first.items()), encoding="utf-8")
    print(f"{path}: {len(first):,} pairs")


def main(out: Path) -> None:
    (out / "licences").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        unpack(root)
        for package in PACKAGES:
            shutil.copy(root / "usr/share/doc" / package / "copyright", out / "licences" / package)
        write(out / "libreoffice-help.tsv", prose(libreoffice_help(root)))
        write(out / "libreoffice-interface.tsv", prose(libreoffice_interface(root)))
        write(out / "cldr-words.tsv", prose(cldr_words(root)))
        texts, topics = wordnet.read(root / "usr/share/wordnet", random.Random(1))
    for name, english in {"wordnet.txt": texts, "topics.txt": topics}.items():
        (out / name).write_text("".join(f"{line}\n" for line in english), encoding="utf-8")
    write(out / "cldr-quantities.tsv", cldr_quantities(random.Random(1)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
