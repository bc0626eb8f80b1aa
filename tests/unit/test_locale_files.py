"""Locale files and subtitles: only their messages change, at first and in an update."""
# ruff: noqa: E501

import json
import re
from dataclasses import replace

import pytest
import yaml
from translate.storage import aresource, properties

from tests.projects import editor, read, run, updated, write


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def translated(suffix, content, **options):
    write(f"a{suffix}", content)
    outcome = run(f"--input a{suffix} --output b{suffix}", editor(**options))
    assert not outcome.status, outcome.printed
    with open(f"b{suffix}", "rb") as file:
        return file.read() if isinstance(content, bytes) else file.read().decode()


# Each text has both languages, as in `[[dog|Hund]]`.
FILES = [
    (".json", '{"save": "[[Save the file|Speichere der Datei]]", "enabled": true, "n": 1.50}'),
    (
        ".json",
        '\ufeff{\n\t// a dog\n\t"dog": {"list": ["[[a dog|ein Hund]]", null, "#fff", "ltr"]},\n'
        '\t"a": "[[a|ein]] {{dog, number}} [[for|für]] $t(the.dog)\\n[[now|jetzt]]", "e": "\\u00e9"\n}',
    ),
    (
        ".json",
        '{"a": {"message": "[[Open|Öffne]] $FILE$", "description": "Open a file",\n'
        ' "placeholders": {"file": {"content": "$1", "example": "a file"}}}}',
    ),
    (
        ".arb",
        '{"@@locale": "[[en|de]]", "a": "{n, plural, one {[[a dog|ein Hund]]} other {[[dogs|Hunde]]}}",'
        ' "@a": {"description": "a dog"}}',
    ),
    (
        ".yml",
        "# a dog\n---\n[[en|de]]:\n  a: &x [[a dog|ein Hund]]  # a dog\n  b: *x\n"
        "  c: '[[it''s a|ist''s ein]] %{dog}'\n  d: [12, no, \"[[a man|ein Mann]]\"]\n"
        "  e: |\n    [[A dog.|Ein Hund.]]\n\n    [[A man.|Ein Mann.]]\n"
        "  f:\n  - >-\n    [[a\n    hat|ein Hut]]\n  - g: [[snow|Schnee]]\n  h:\n  i: :dog\n",
    ),
    (
        ".xml",
        '<?xml version="1.0"?>\n<!DOCTYPE resources [<!ENTITY dog "x">]>\n<resources>\n<!-- é -->\n'
        "<string name=\"a\">[[it\\'s|ist\\'s]] %1$s &amp; <b>[[dogs|Hunde]]</b> &dog;</string>\n"
        '<string name="b" translatable="false">a dog</string><string name="c">@string/dog</string>\n'
        '<string name="d">[[a|ein]] <xliff:g id="x">dog</xliff:g> [[runs|rennt]]</string>\n'
        '<string name="e"><![CDATA[[[see|siehe]] <a href="%s">[[dogs|Hunde]]</a>]]></string>\n'
        '<string name="f">[["a dog "|ein Hund\\u0020]]</string><string name="g"/>\n'
        '<string name="h">[[see|siehe]] &lt;b&gt;[[dogs|Hunde]]&lt;/b&gt;</string>\n'
        '<string-array name="i"><item>[[snow|Schnee]]</item></string-array>\n'
        '<item name="j" type="id">dog</item><dimen name="k">dog</dimen>\n</resources>\n',
    ),
    (
        ".strings",
        '/* "a dog" */\n"a dog" = "[[a dog|ein Hund]]"; // a dog\ndog="%@ [[for|für]] %#@dogs@\\n";\n',
    ),
    (
        ".stringsdict",
        "<plist><dict><key>dog</key><dict><key>NSStringFormatValueTypeKey</key><string>a</string>"
        "<key>other</key><string>%d [[dogs|Hunde]]</string></dict></dict></plist>",
    ),
    (
        ".properties",
        "# a dog\\\n! a dog\na\\ dog = [[a girl|ein M\\u00e4dchen]]\nb:[[a \\\n   dog|ein Hund]]\n\n"
        "c [[it''s|ist''s]] {0}\nd=[[it's|ist's]] [[snow|Schnee]]\ne\ne=[[man|Mann]]",
    ),
    (
        ".srt",
        "1\n00:00:01,000 --> 00:00:02,000\n[[A black dog\nruns.|Ein schwarzer\nHund rennt.]]\n\n"
        "2\n00:00:03,000 --> 00:00:04,000\n- <i>[[A man.|Ein Mann.]]</i>\n- [[A hat.|Ein Hut.]]\n",
    ),
    (
        ".vtt",
        "WEBVTT a dog\n\nNOTE a dog\n\na dog\n00:01.000 --> 00:02.000 align:start\n"
        "<v dog>[[a dog|ein Hund]] &amp; [[a man|ein Mann]]\n",
    ),
]


def sides(text):
    return [re.sub(r"(?s)\[\[(?!\[)(.*?)\|(.*?)\]\]", side, text) for side in (r"\1", r"\2")]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("suffix", "text"), FILES)
def test_only_the_messages_change(suffix, text, ending):
    source, expected = sides(text.replace("\n", ending))
    assert translated(suffix, source) == expected


@pytest.mark.parametrize(
    ("suffix", "text", "charset"),
    [
        (".strings", '\ufeff"é" = "[[a girl|ein Mädchen]]";', "utf-16-le"),
        (".properties", "é=[[a girl|ein Mädchen]]", "latin-1"),
        (".properties", "é=[[a girl|ein Mädchen]]", "utf-8"),
    ],
)
def test_a_file_keeps_its_charset(suffix, text, charset):
    source, expected = (side.encode(charset) for side in sides(text))
    assert translated(suffix, source) == expected


READERS = {
    ".json": ('{"a": "dog"}', lambda text: json.loads(text)["a"]),
    ".yml": ("a: dog\n", lambda text: yaml.safe_load(text)["a"]),
    ".yaml": ("a: [dog]\n", lambda text: yaml.safe_load(text)["a"][0]),
    ".xml": (
        '<resources><string name="a">dog</string></resources>',
        lambda text: aresource.AndroidResourceFile.parsestring(text.encode()).units[0].target,
    ),
    ".properties": (
        "a dog",
        lambda text: properties.javafile.parsestring(text.encode()).units[0].source,
    ),
    ".strings": (
        '"a" = "dog";',
        lambda text: properties.stringsutf8file.parsestring(text.encode()).units[0].source,
    ),
}


@pytest.mark.parametrize("output", ["a: b, c", "no", "12", '- l\'a "b"', "?a", ": Ö"])
@pytest.mark.parametrize("suffix", READERS)
def test_what_the_model_writes_stays_text(suffix, output):
    source, value_of = READERS[suffix]
    write(f"a{suffix}", source)
    translator = editor()
    translate = translator.translate_segments
    translator.translate_segments = lambda own: [replace(r, text=output) for r in translate(own)]
    assert not run(f"--input a{suffix} --output b{suffix}", translator).status
    assert value_of(read(f"b{suffix}")) == output


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".json", '{\n "a_one": "1",\n [[|"a_few": "2",\n "a_many": "2",\n ]]"a_other": "2"\n}'),
        (".json", '{"a_other": "2", "b": {"other": "3"}}'),
        (".yml", "a:\n  one: '1'\n  [[|few: '2'\n  many: '2'\n  ]]other: '2'\n"),
        (".arb", '{"a": "{n, plural, one {1} few {2} [[|many {#} ]]other {#}}"}'),
        (
            ".xml",
            '<resources><plurals name="a"><item quantity="one">1</item><item quantity="few">2</item>'
            '[[|<item quantity="many">%d</item>]]<item quantity="other">%d</item></plurals></resources>',
        ),
    ],
)
def test_a_plural_gets_the_forms_of_the_target_language(suffix, text):
    source, expected = sides(text)
    assert translated(suffix, source, language="pl") == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{\n"a": "dog",\n}', "line 3 is not valid JSON"),
        ("a.json", '{"a": "dog"}\n{"a": "dog"}', "line 2 is not valid JSON"),
        ("a.json", "[" * 5000, "nested too deeply"),
        ("a.json", b'{"a": "\xe9"}', "not UTF-8"),
        ("a.yml", "a: dog\n b: c\n", "line 2 is not valid YAML"),
        ("a.yml", "A dog runs.\n", "holds no keys"),
        ("a.xml", "<book><p>dog</p></book>", "starts with <book>"),
        ("a.strings", '"a" = "dog";\n"b" = "dog"', "line 2 is not valid Apple strings"),
        *((f"a{s}", "A dog.", f"cannot be translated ({s})") for s in (".mdx", ".docx", ".rst")),
        ("a.csv.gz", "A dog.", "cannot be translated (.csv)"),
    ],
)
def test_a_file_is_never_read_as_lines_against_its_name(name, text, message):
    write(name, text)
    outcome = run(f"--input {name}")
    assert (outcome.status, outcome.segments) == (1, [])
    assert message in outcome.printed


def test_a_name_without_a_format_and_the_format_flag_mean_lines():
    write("a.cs", "a dog\n")
    write("a.rst", "a man\n")
    assert not run("--input a.cs --output b.cs").status
    assert not run("--input a.rst --format lines --output b.rst").status
    assert read("b.cs") + read("b.rst") == "ein Hund\nein Mann\n"


# The old source, what a person made of its translation, the new source, and the result.
UPDATES = [
    (
        ".json",
        '{\n  "a": "a dog",\n  "b": "a man runs",\n  "c": "snow",\n  "n": 1\n}\n',
        '{\n  "a": "KORR1",\n  "b": "Mann KORR2",\n  "c": "KORR3",\n  "n": 1\n}\n',
        '{\n  "n": 2,\n  "x": {"y": "a dog"},\n  "b": "a girl runs",\n  "d": "hat"\n}\n',
        '{\n  "n": 2,\n  "x": {"y": "KORR1"},\n  "b": "ein Mädchen rennt KORR2",\n  "d": "Hut"\n}\n',
    ),
    (
        ".json",
        '{\n  "a": "dog",\n  "b": "man",\n  "n": 1,\n  "c": "snow"\n}\n',
        '{\n    "own": "Mein",\n    "n": 1,\n    "b": "KORR",\n    "a": "Hund",\n    "c": "Schnee"\n}',
        '{\n  "x": "hat",\n  "a": "dog",\n  "y": {\n    "z": "girl"\n  },\n  "b": "man",\n  "n": 2\n}\n',
        '{\n    "x": "Hut",\n    "own": "Mein",\n    "n": 2,\n    "b": "KORR",\n    "a": "Hund",\n'
        '    "y": {\n      "z": "Mädchen"\n    }\n}',
    ),
    (
        ".json",
        '{"list": ["dog", "man"], "a": "hat", "b": "snow"}',
        '{"list":["KORR1","KORR2"],"a":{"one":"Ein","other":"Mehr"},"b":""}',
        '{"list": ["girl", "dog", "man"], "a": "hat", "b": "snow"}',
        '{"list":["Mädchen","KORR1", "KORR2"],"a":{"one":"Ein","other":"Mehr"},"b":""}',
    ),
    (
        ".yml",
        "en:\n  a: dog\n  # about b\n  b: man\n  c:\n    d: |\n      snow\n  e: hat\n",
        "de-DE:\n    a: KORR # mine\n    # about b\n    b: Mann\n    c:\n        d: |\n"
        "          KORR2\n    # mine too\n    e: Hut\n",
        "en:\n  a: dog\n  c:\n    d: |\n      snow\n    # about f\n    f: girl\n  g: file\n",
        "de-DE:\n    a: KORR # mine\n    c:\n        d: |\n          KORR2\n        # about f\n"
        "        f: Mädchen\n    g: Datei\n    # mine too\n",
    ),
    (
        ".xml",
        '<resources>\n <string name="a">dog</string>\n <bool name="b">true</bool>\n</resources>',
        '<resources>\n <!-- mine -->\n <string name="a">"KORR "</string>\n</resources>',
        '<resources>\n <string name="a">dog</string>\n <bool name="b">true</bool>\n'
        ' <string name="c">man</string>\n</resources>',
        '<resources>\n <!-- mine -->\n <string name="a">"KORR "</string>\n'
        ' <string name="c">Mann</string>\n</resources>',
    ),
    (
        ".xml",
        '<resources>\n <string name="a">dog</string>\n</resources>',
        '<resources>\n <string name="a">Hund</string><!-- mine -->\n</resources>',
        '<resources xmlns:xliff="x">\n <string name="a">dog <xliff:g>%s</xliff:g></string>\n</resources>',
        '<resources xmlns:xliff="x">\n <string name="a">Hund <xliff:g>%s</xliff:g></string><!-- mine -->\n</resources>',
    ),
    (
        ".properties",
        "# a licence\n\na=dog\nb=man",
        "# a licence\n# mine\n\na=Hund\nb = KORR",
        "# a licence\n\nb=man\nc=hat",
        "# a licence\n# mine\n\nb = KORR\nc=Hut",
    ),
]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("suffix", "old", "present", "new", "expected"), UPDATES)
def test_an_update_follows_the_keys(suffix, old, present, new, expected, ending):
    result, _ = updated(suffix, old, present.replace("\n", ending), new)
    assert result == expected.replace("\n", ending)


def test_an_existing_file_is_adopted_and_its_gaps_are_filled():
    copy = "A dog runs in the snow"
    source = {"a": "dog", "b": "man", "c": copy, "d_one": "a hat", "d_other": "files", "e": "girl"}
    write("en.json", json.dumps(source, indent=1))
    own = {"a": "Pies", "b": "", "c": copy, "d_one": "Raz", "d_other": "Pliki", "old": "Stary"}
    write("pl.json", json.dumps(own, indent=1))
    assert not run("--input en.json --output pl.json --update", editor("pl")).status
    filled = {"b": "Mann", "c": "Ein Hund rennt im der Schnee", "e": "Mädchen"}
    assert json.loads(read("pl.json")) == own | filled | {"d_few": "Pliki", "d_many": "Pliki"}
