"""Whole pages: scopes, attributes, labels, front matter, MkDocs' blocks and anchors."""

import pytest
import yaml

from fairseq_levt import LevtError
from fairseq_levt.files.documents.document import Document
from fairseq_levt.text.lines import MAX_LINE_BYTES

EN_FR = ("en", "fr")


def shouted(source, file_format, change=str.upper):
    """Translate a document into capitals, which shows just what is taken as prose."""
    given = {"content": source} if isinstance(source, bytes) else {"text": source}
    document, replacements = Document("page", file_format, languages=EN_FR, **given), []
    for passage in document.passages:
        prose, text, places = passage.prose, "", []
        for piece in prose.pieces:
            if piece.subtype:
                places.append(range(len(text), len(text) + len(piece.text)))
            text += piece.text if piece.subtype else change(piece.text)
        replacements.append(passage.write(prose, text, places))
    result = document.as_bytes(replacements)
    return result if isinstance(source, bytes) else result.decode()


def texts(source, file_format):
    return [each.prose.text for each in Document("page", file_format, source, EN_FR).passages]


# What is prose is in capitals. The source is the same text in lower case.
HTML = [
    "<noscript><p>TURN IT ON</p></noscript>",
    '<ul><li translate="no">acme<li>RED</ul><p>VOTE</p>',
    "<p class=notranslate>acme<p>RED<table><tr><td translate=no>acme<td>RED</table>",
    "<td translate=no>acme</td><td>RED</td>",
    "<div translate=no><p>acme</p><p translate=yes>RED</p><p>acme <b translate>RED</b> inc</div>",
    "<p>SEE <span translate=no>acme <i translate=yes>RED</i> inc</span> NOW",
    "<p>A <b translate=no>acme<p>inc</b> RED",
    '<p lang="de">die tür</p><p>THE <i lang=de>tür</i> IS RED',
    "<p>USE <code>a<br>b</code> OR <svg><title/><text>c</text></svg> NOW</p><p>RED",
    "<html xmlns=x><script src=a /><p translate=no /><p>RED</p><script>b</script>",
    '<p title="HINT">SEE <img alt="A DOG" src="a dog"> AND <a href=a title=\'A &amp; B\'>THIS</a>',
    '<meta name="description" content="RED"><meta name="viewport" content="wide">',
    '<input placeholder="NAME" value="me"><input type=button value="GO" aria-label="GO NOW">',
    '<input type=submit name=a value="go"><img translate=no alt="acme"><link title="dark">',
    '<textarea placeholder="NOTE">mine</textarea><pre><b title="a">b</b></pre>',
]
MARKDOWN = [
    '!!! note "A *TITLE*"\n    RED\n\n    ??? tip\n\n        BLUE\n\n            code\n\nGREEN\n',
    '=== "FIRST"\n\n    RED\n\n    ```\n    !!! note "code"\n    ```\n\n=== "NEXT"\r\n\tBLUE\r\n',
    "- ITEM\n\n    !!! note\n\n        RED\n",
    "RED\n\n*[api]: AN INTERFACE\n*[ui]: ANOTHER\n",
    '/// note | TITLE\n    open: true\n\nRED\n///\n\n--8<-- "a file"\n\n::: a.b\n    show: all\n',
    "[RED](a){ .button target=blank } AND ++ctrl+a++ :an-icon:{ .big .red }\n{ .annotate }\n",
    "__RED__{ .a } BLUE\n",
    "==RED== AND [BLUE][in.another.file]\n",
    "TERM\n\n:   MEANING\n\n    MORE\n",
    "<figure markdown>\n![RED](a.png){ width=3 }\n</figure>\n  [a]: b\n",
    '<div translate="no">\n\n# acme\n\n*inc* <b translate=yes>RED</b>\n\n</div>\n\nBLUE\n',
    "<div lang=de markdown>\ndie tür\n</div>\n\nRED <span translate=no>*acme*</span> BLUE\n",
    "THE <code> tag\n\nTHE <title> tag\n\nRED\n",
    "> <p>\n> RED\n> BLUE</p>\n",
    'SEE <img alt="A DOG"> AND ![A CAT](cat.png "MY CAT")\n',
    '---\ntitle: RED\nslug: red\ndescription: "A \\"DOG\\"" # note\nnav:\n  title: a\n---\nBLUE\n',
    '+++\ntitle = "RED"\nslug = "red"\n[menu]\ntitle = "a"\n+++\n',
    "RED\n\n---\nBLUE\n\n---\n",
]


@pytest.mark.parametrize(
    ("file_format", "expected"),
    [*(("html", page) for page in HTML), *(("markdown", page) for page in MARKDOWN)],
)
def test_only_the_prose_is_translated(file_format, expected):
    assert shouted(expected.lower(), file_format) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<nav><a>home</a> <a>get help</a></nav>", ["<a>home</a>", "<a>get help</a>"]),
        (
            "<b><button>yes</button><button>no</button></b>",
            ["<button>yes</button>", "<button>no</button>"],
        ),
        ("<a>Home</a> / <span>Help</span>", ["<a>Home</a>", "<span>Help</span>"]),
        ("Made by us | <a>terms</a>", ["Made by us", "<a>terms</a>"]),
        ("<span>See </span><a>this</a><span> now</span>", None),
        ("See <a>this</a> <a>page</a>.", None),
        ("Press <button>Save</button> or <my-key>Enter</my-key> in <input> now.", None),
        ("inter<wbr>national agree<wbr/>ment", ["international agreement"]),
    ],
)
def test_a_sentence_is_whole_and_a_label_is_alone(source, expected):
    assert texts(source, "html") == (expected or [source])


def test_a_link_without_words_is_one_piece():
    source = "Use [`--a`](a.md), [![](b)][c] or **`d`**.\n\n[Home](a) | [Help](b)\n\n[c]: d"
    first, *labels = Document("page", "markdown", source).passages
    assert [piece.raw for piece in first.prose.markup] == [
        "[`--a`](a.md)",
        "[![](b)][c]",
        "**`d`**",
    ]
    assert [each.prose.text for each in labels] == ["[Home](a)", "[Help](b)"]
    assert shouted(source, "markdown").startswith("USE [`--a`](a.md), [![](b)][c] OR **`d`**.")


def test_two_pieces_of_code_stay_two():
    assert shouted("use `a`, `b`", "markdown", lambda text: text.strip(", ")) == "use`a` `b`"


def test_the_page_names_its_new_language():
    page = '<html lang="{0}"><p lang=de>tür <b lang={0}>{1}</b><p translate=no lang=en>a'
    assert shouted(page.format("en-GB", "red"), "html") == page.format("fr", "RED")
    assert shouted("---\nlang: en\n---\n", "markdown") == "---\nlang: fr\n---\n"
    with pytest.raises(LevtError, match='lang="de"'):
        shouted("<html lang=de><p>tür", "html")


def test_a_value_stays_inside_its_quotes():
    text = 'l\'a: "b" & #c'
    page = shouted("<img alt=a title='b'>", "html", lambda old: old and text)
    assert page == '<img alt="l\'a: &quot;b&quot; &amp; #c" title=\'l&#x27;a: "b" &amp; #c\'>'
    source = "---\ntitle: a\ndescription: >-\n  b\n  c\nsummary: 'd'\ndate: e\n---\n"
    fields = yaml.safe_load(shouted(source, "markdown", lambda old: old and text).strip("-\n"))
    assert fields == {"title": text, "description": text, "summary": text, "date": "e"}


def test_headings_keep_their_anchors():
    source = "# rules\n\n## `a` & rules\n\n## rules\n\n## rules {#own}\n\n## same\n"
    result = shouted(source, "markdown", lambda text: text.replace("rules", "règles"))
    assert result.split("\n\n") == [
        '# règles<a id="rules"></a>',
        '## `a` & règles<a id="a--rules"></a><a id="a-rules"></a>',
        '## règles<a id="rules-1"></a><a id="rules_1"></a>',
        "## règles {#own}",
        "## same\n",
    ]
    assert texts(result, "markdown")[:2] == ["règles", "`a` & règles"]
    assert Document("page", "markdown", "# teh").as_bytes(["the"]) == b"# the"


@pytest.mark.parametrize(
    ("start", "charset"),
    [
        ("\ufeff", "utf-16-le"),
        ("<meta charset=iso-8859-1>", "cp1252"),
        ("<?xml version='1.0' encoding='ISO-8859-15'?>", "iso-8859-15"),
        ("<!-- <meta charset=koi8-r> -->", "utf-8"),
        (f"<!--{' ' * 2000}--><meta charset=iso-8859-15>", "iso-8859-15"),
    ],
)
def test_a_page_is_read_in_the_charset_that_a_browser_takes(start, charset):
    page = f"{start}<p>cœur €".encode(charset)
    assert shouted(page, "html") == f"{start}<p>CŒUR €".encode(charset)


@pytest.mark.parametrize("file_format", ["markdown", "html"])
def test_a_passage_over_the_limit_is_not_split_into_words(file_format):
    source = "a *dog* " * MAX_LINE_BYTES
    (passage,) = Document("page", file_format, source).passages
    assert len(passage.prose.pieces) == 1 and len(passage.prose.text) == MAX_LINE_BYTES + 1
    assert source[passage.start : passage.end].strip() == source.strip()
