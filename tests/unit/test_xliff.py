"""XLIFF's rules for annotations, codes, segments and states, and the codes and dates of TMX."""

import re

import pytest

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.catalogues.xliff import XliffCatalogue
from fairseq_levt.files.memory import Memory
from fairseq_levt.text.markup.spans import Protection

EN_FR = ("en", "fr")
FIRST = '<xliff version="1.2"><file source-language="en" target-language="fr">{}</file></xliff>'
SECOND = '<xliff version="2.0" srcLang="en" trgLang="fr"><file>{}</file></xliff>'
REVIEW = 'state="needs-review-translation"'


def shout(text):
    return re.sub(r"<[^>]*>|\w", lambda found: found[0] if found[0][1:] else found[0].upper(), text)


def backwards(text):
    return "".join(reversed(re.split("(<[^>]*>)", text)))


def filled(units, translate=shout, comment=None):
    frame = FIRST if "<trans-unit" in units else SECOND
    catalogue = XliffCatalogue("a.xlf", EN_FR, frame.format(units).encode())
    for blank in catalogue.blanks():
        blank.fill([translate(blank.sources[0])])
        if comment:
            blank.comment(comment)
    return re.fullmatch(frame.format("(.*)"), catalogue.as_bytes().decode())[1]


def targets(sources, translate=shout, unit="<unit>"):
    segments = "".join(f"<segment><source>{source}</source></segment>" for source in sources)
    return re.findall("<target>(.*?)</target>", filled(f"{unit}{segments}</unit>", translate))


# What is to be translated is in capitals.
@pytest.mark.parametrize(
    "expected",
    [
        ['DRINK <sm id="1" translate="no"/>red water<em startRef="1"/> NOW'],
        ['A <sm id="1" translate="no"/>b', "c", 'd<em startRef="1"/> E'],
        ['<mrk id="1" translate="no">a <mrk id="2" translate="yes">B</mrk> c</mrk> D'],
        ['<sm id="1" translate="no"/>a<pc id="2">b<em startRef="1"/> C</pc>'],
        ['<sm id="1" type="term"/>A<em startRef="1"/>'],
    ],
)
def test_annotations_say_what_is_translated(expected):
    assert targets([each.lower().replace("startref", "startRef") for each in expected]) == expected


def test_an_annotation_overrides_its_unit():
    sources = ["a", 'b <mrk id="1" translate="yes">c</mrk>']
    assert targets(sources, unit='<unit translate="no">') == [sources[1].replace(">c", ">C")]


@pytest.mark.parametrize(
    ("source", "is_fixed"),
    [
        ('<ph id="1"/>a<ph id="2"/>', False),
        ('<ph id="1" canReorder="firstNo"/>a<ph id="2" canReorder="no"/>', True),
        ('<sm id="1"/>a<em startRef="1"/>', True),
        ('<sc id="1"/>a<ec startRef="1"/>', True),
        ('<pc id="1">a</pc>', True),
    ],
)
def test_codes_move_only_where_they_may(source, is_fixed):
    assert targets([source], backwards) == [source if is_fixed else backwards(source)]


def test_a_translation_without_a_code_is_refused():
    with pytest.raises(SentenceError, match="lacks an inline element"):
        targets(['a<ph id="1"/>'], lambda _: "A")


def test_a_new_target_has_its_own_language_and_the_sources_spacing():
    unit = '<unit><segment><source xml:space="preserve" xml:lang="en">a</source></segment></unit>'
    assert '<target xml:space="preserve" xml:lang="fr">A' in filled(unit)


def test_a_filled_unit_is_not_approved():
    unit = '<trans-unit approved="{}"><source>a</source>{}</trans-unit>'
    assert filled(unit.format("yes", "")) == unit.format("no", f"<target {REVIEW}>A</target>")


@pytest.mark.parametrize("target", ["", "<target/>", '<target state="new">a. b.</target>'])
def test_a_target_gets_the_marks_of_its_segments(target):
    marks = '<g id="1"><mrk mtype="seg" mid="1">{}</mrk> <mrk mtype="seg" mid="2">{}</mrk></g>'
    start = f"<trans-unit><source>a. b.</source><seg-source>{marks.format('a.', 'b.')}</seg-source>"
    expected = f"{start}<target {REVIEW}>{marks.format('A.', 'B.')}</target></trans-unit>"
    assert filled(f"{start}{target}</trans-unit>") == expected


def test_translations_that_are_too_wide_are_counted(caplog):
    unit = '<trans-unit {} size-unit="char"><source>été</source></trans-unit>'
    filled("".join(map(unit.format, ('maxwidth="2"', 'maxwidth="3"', 'maxbytes="4"'))))
    assert "2 of the new translations in a.xlf are too wide" in caplog.text
    sizes = 'xmlns:s="urn:oasis:names:tc:xliff:sizerestriction:2.0" s:sizeRestriction="1,3"'
    targets(["ab", "cd"], unit=f"<unit {sizes}>")
    assert "1 of the new translations" in caplog.text


@pytest.mark.parametrize("notes", ["", "<note>mine</note>", "<note>levt: old</note>"])
def test_a_comment_is_one_note(notes):
    expected = notes * ("mine" in notes) + "<note>levt: a &amp; b</note>"
    first = filled(f"<trans-unit><source>a</source>{notes}</trans-unit>", comment="a & b")
    assert first.endswith(f">A</target>{expected}</trans-unit>")
    segments = "<segment><source>a</source></segment>" * 2
    second = filled(
        f"<unit>{notes and f'<notes>{notes}</notes>'}{segments}</unit>", comment="a & b"
    )
    assert second.startswith(f"<unit><notes>{expected}</notes><segment")


def test_utf_16_keeps_the_order_of_its_bytes():
    content = f"\ufeff{SECOND.format('')}".encode("utf-16-be")
    assert XliffCatalogue("a.xlf", EN_FR, content).as_bytes() == content


def test_a_memory_gives_its_newest_translation_without_codes(tmp_path):
    def unit(source, target, date=""):
        sides = (
            f'<tuv xml:lang="{x}"><seg>{y}</seg></tuv>'
            for x, y in zip(EN_FR, (source, target), strict=True)
        )
        return f"<tu {date}>{''.join(sides)}</tu>"

    bold = '<bpt i="1">[</bpt>{}<ept i="1">]</ept>'
    units = [
        unit("cold", '<ph x="2"/>' + bold.format("froide")),
        unit(bold.format("hot"), bold.format("chaude")),
        unit("water", "eau", 'creationdate="20010101T000000Z" changedate="20240101T000000Z"'),
        unit("water", "onde", 'changedate="20200101T000000Z"'),
    ]
    (tmp_path / "a.tmx").write_text(f"<tmx><body>{''.join(units)}</body></tmx>")
    memory = Memory.read([tmp_path / "a.tmx"], EN_FR, Protection())
    found = [memory.exact(source).target for source in ("cold", "hot", "water", "<bpt1>hot</bpt1>")]
    assert found == ["froide", "chaude", "eau", "<bpt1>chaude</bpt1>"]
