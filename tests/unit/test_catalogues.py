"""Catalogues as real projects write them."""

import re
import shutil
import subprocess

import pytest
from translate.storage import pypo

from fairseq_levt import LevtError
from fairseq_levt.files import bilingual
from fairseq_levt.files.catalogues.po import PoCatalogue
from fairseq_levt.text.markup.spans import KINDS, MASKED_KINDS
from tests.scripted_models import scripted, translated_file, word_for_word

EN_DE = ("en", "de")
HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\nLanguage: {}\\n{}"\n\n'


def write_po(path, entries, language="de", plurals=""):
    path.write_text(HEADER.format(language, plurals) + entries, "utf-8")
    return path


def filled_po(folder, source, flag="", context="", translator=None):
    entry = f"#, {flag}\n" * bool(flag) + f'msgctxt "{context}"\n' * bool(context)
    entry += f'msgid "{pypo.escapeforpo(source)}"\nmsgstr ""\n'
    content = translated_file(write_po(folder / "a.po", entry), translator or scripted()).content
    (folder / "a.po").write_bytes(content)
    if shutil.which("msgfmt"):
        for mark in "&_":
            checks = ["--check-format", f"--check-accelerators={mark}", "--use-fuzzy"]
            subprocess.run(["msgfmt", *checks, "-o", folder / "a.mo", folder / "a.po"], check=True)
    return pypo.pofile.parsestring(content).units[1].target


MESSAGES = [
    ("A <b>black</b> dog runs.", "", "Ein <b>schwarzer</b> Hund rennt."),
    ("A _black dog", "", "_Ein schwarzer Hund"),
    ("Re&start", "", "Neu&start"),
    ("Open the _file", "", "Ö_ffne der Datei"),
    ("_Open the file_name", "", "Öffne _der file_name"),
    ("a dog & a man", "", "ein Hund & ein Mann"),
    ("AT&T reads &now", "", "AT&T &liest jetzt"),
    ("\u00d7", "", "\u00d7"),
    ("...", "", "..."),
    ("translator-credits", "", ""),
    ("%<PRIu64> dogs and % d files: %m", "c-format", "%<PRIu64> Hunde und % d Dateien: %m"),
    ("%d%% for a dog", "c-format", "%d%% für ein Hund"),
    ("%n dogs for %L1", "qt-plural-format", "%n Hunde für %L1"),
    ("a $x dog", "sh-format", "ein $x Hund"),
    ("it''s {0,number} dogs", "java-format", "ist''s {0,number} Hunde"),
    ("{{ a dog {name!r:>{width}}", "python-brace-format", "{{ ein Hund {name!r:>{width}}"),
    ("  -a, --open=FILE   open a file\n", "", "  -a, --open=FILE   öffne ein Datei\n"),
    ("One dog runs.|Two dogs run.", "", "Eins Hund rennt.|Zwei Hunde rennen."),
    ("{0} a dog|]1,Inf[ %count% dogs", "", "{0} ein Hund|]1,Inf[ %count% Hunde"),
    (
        "See {count, plural, one {# file} other {# files for {a, select, dog {a dog}}}} now",
        "",
        "Siehe {count, plural, one {# Datei} other {# Dateien für {a, select, dog {ein Hund}}}} "
        "jetzt",
    ),
    ("{n, plural, one {a dog}", "", ""),
    (
        "See **the dog** and [a man](dog.md)\n",
        "markdown-text",
        "Siehe **der Hund** und [ein Mann](dog.md)\n",
    ),
    ("See B<--dog> or I<a C<dog> man>", "", "Siehe B<--dog> or I<ein C<dog> Mann>"),
    ("a C<< $a->dog >> E<lt> L<the man|dog(1)>", "", "ein C<< $a->dog >> E<lt> L<der Mann|dog(1)>"),
]


@pytest.mark.parametrize(("source", "flag", "expected"), MESSAGES)
def test_a_message_keeps_its_syntax(source, flag, expected, tmp_path):
    assert filled_po(tmp_path, source, flag, translator=scripted(masks=KINDS)) == expected


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("", "%Y-%m-%d %H:%M"),
        ("", "EEE, MMM d, yyyy h:mm a"),
        ("", "yyyy-MM-dd'T'HH:mm:ss"),
        ("a dog", " (*.png *.jpg);;"),
    ],
)
def test_date_formats_and_file_filters_still_work(start, end, tmp_path):
    translator = scripted(lambda text: "ein Hund")
    assert filled_po(tmp_path, start + end, translator=translator) == (start and "ein Hund") + end


def test_a_wrapped_message_is_one_sentence(tmp_path):
    translator = scripted()
    assert filled_po(tmp_path, "The black dog\nruns now.", translator=translator).count("\n") == 1
    assert translator.decoder.backend.sources == ["The black dog runs now."]


@pytest.mark.parametrize(
    ("source", "flag", "output", "expected"),
    [
        ("all files", "c-format", "100% Dateien", "100%% Dateien"),
        ("the dog {0}", "java-format", "l'ami {}", "l''ami {0}"),
        ("{n, plural, other {for #}}", "", "d'{}", "{n, plural, other {d\u2019#}}"),
        ("_Open...", "", "開く...", "開く(_O)..."),
        ("a dog", "", "ein _Hund", ""),
    ],
)
def test_what_the_model_writes_stays_text(source, flag, output, expected, tmp_path):
    translator = scripted(lambda text: output.format(text[-1]), masks=MASKED_KINDS, protect="none")
    assert filled_po(tmp_path, source, flag, translator=translator) == expected


def test_a_memory_is_used_by_context_and_without_marks(tmp_path):
    entries = (
        'msgctxt "verb"\nmsgid "Open"\nmsgstr "Öffnen"\n\n'
        'msgctxt "state"\nmsgid "Open"\nmsgstr "Offen"\n\n'
        'msgid "Restart"\nmsgstr "Neu starten"\n\nmsgid "_Quit"\nmsgstr "Be_enden"\n\n'
        'msgid "%s for %d"\nmsgstr "%2$d: %1$s"\n'
    )
    translator = scripted(memory=write_po(tmp_path / "memory.po", entries))
    for source, flag, context, expected in [
        ("Open", "", "verb", "Öffnen"),
        ("Open", "", "state", "Offen"),
        ("Re&start", "", "", "Neu &starten"),
        ("_Quit", "", "", "Be_enden"),
        ("Quit", "", "", "Beenden"),
        ("%s for %d", "c-format", "", "%2$d: %1$s"),
    ]:
        assert filled_po(tmp_path, source, flag, context, translator) == expected


def test_plural_forms_are_paired_by_the_rule(tmp_path):
    rule = "n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5"
    forms = "".join(f'msgstr[{k}] "form {k}"\n' for k in range(6))
    entry, plurals = f'msgid "a"\nmsgid_plural "b"\n{forms}', f"nplurals=6; plural={rule};"
    path = write_po(tmp_path / "a.po", entry, "ar", f"Plural-Forms: {plurals}\\n")
    assert list(bilingual.read_pairs(path, ("en", "ar"))) == [("a", "form 1"), ("b", "form 3")]


@pytest.mark.parametrize(
    ("model", "file", "fits"),
    [("zh_CN", "zh_TW", False), ("no", "nb_NO", True), ("sr_RS", "sr@latin", False)],
)
def test_a_locale_must_have_the_models_language_and_script(model, file, fits, tmp_path):
    path = write_po(tmp_path / "a.po", 'msgid "a"\nmsgstr ""\n', file)
    if fits:
        assert len(list(PoCatalogue(path, ("en", model)).blanks())) == 1
    else:
        with pytest.raises(LevtError, match=file):
            PoCatalogue(path, ("en", model))


FIRST = (
    "<?xml version='1.0' encoding='{}'?>\r\n<xliff version='1.2' xmlns='urn:x'>\r\n"
    "<file source-language='en' target-language='de'><body>\r\n"
    "<trans-unit id='0'><source><![CDATA[a < b]]></source ><target>&apos;ä</target></trans-unit>"
    "\r\n<trans-unit id='1'>\r\n  {}\r\n</trans-unit></body></file></xliff>"
)
SECOND = '<xliff version="2.0" srcLang="en" trgLang="de"><file><unit>{1}</unit></file></xliff>'
REVIEW = '<target state="needs-review-translation">'
LINK = '<x id="START_LINK_1"/>{}<x id="CLOSE_LINK"/>'
PROTECTED = '<mrk mtype="protected">a dog</mrk>'
UNITS = [
    ("<source>a dog</source>", f"<source>a dog</source>\r\n  {REVIEW}ein Hund</target>"),
    ("<source>a dog</source><target/>", f"<source>a dog</source>{REVIEW}ein Hund</target>"),
    (
        "<source>{0}</source><target state='new'>{0}</target>".format("a " + LINK.format("dog")),
        f"<source>a {LINK.format('dog')}</source>{REVIEW}ein {LINK.format('Hund')}</target>",
    ),
    (
        f"<source>see {PROTECTED}</source><target/>",
        f"<source>see {PROTECTED}</source>{REVIEW}siehe {PROTECTED}</target>",
    ),
    (
        "<source>a\n     dog</source><target/>",
        f"<source>a\n     dog</source>{REVIEW}ein Hund</target>",
    ),
    (
        '<segment state="initial"><source>a dog</source><target>a dog</target></segment>',
        '<segment state="translated" subState="levt:needs-review"><source>a dog</source>'
        "<target>ein Hund</target></segment>",
    ),
]


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "UTF-16"])
@pytest.mark.parametrize(("unit", "expected"), UNITS)
def test_only_the_filled_units_of_xliff_change(unit, expected, encoding, tmp_path):
    frame, encoding = (SECOND, "UTF-8") if "<segment" in unit else (FIRST, encoding)
    path = tmp_path / "a.xlf"
    path.write_bytes(frame.format(encoding, unit).encode(encoding))
    assert [pair[0] for pair in bilingual.read_pairs(path, EN_DE)] == ["a < b"] * (frame is FIRST)
    text = translated_file(path, scripted(word_for_word, masks=KINDS)).content.decode(encoding)
    notes = r"(?:<notes>)?<note>levt: machine translation</note>(?:</notes>)?"
    assert re.sub(rf"\s*{notes}" if frame is FIRST else rf"{notes}\s*", "", text) == frame.format(
        encoding, expected
    )


def test_a_rejected_unit_is_no_pair(tmp_path):
    unit = "<source>a</source><target state-qualifier='rejected-grammar'>b</target>"
    (tmp_path / "a.xlf").write_text(FIRST.format("UTF-8", unit), "utf-8")
    assert [pair[0] for pair in bilingual.read_pairs(tmp_path / "a.xlf", EN_DE)] == ["a < b"]


def test_the_codes_of_tmx_match_by_x(tmp_path):
    def styled(text, i, x):
        return f'<bpt i="{i}" x="{x}">[</bpt>{text}<ept i="{i}">]</ept>'

    (tmp_path / "a.tmx").write_text(
        f'<tmx><body><tu><tuv xml:lang="en"><seg>{styled("a", 1, 1)}{styled("b", 2, 2)}</seg></tuv>'
        f'<tuv xml:lang="de"><seg>{styled("B", 1, 2)}{styled("A", 2, 1)}</seg></tuv>'
        "</tu></body></tmx>"
    )
    assert list(bilingual.read_pairs(tmp_path / "a.tmx", EN_DE)) == [
        ("<bpt1>a</bpt1><bpt2>b</bpt2>", "<bpt2>B</bpt2><bpt1>A</bpt1>")
    ]
