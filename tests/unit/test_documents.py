"""Markdown and HTML: only the prose changes."""

import re

import pyromark
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.files.documents.document import Document
from fairseq_levt.text.markup.prose import raw_text
from fairseq_levt.text.markup.spans import KINDS
from tests.scripted_models import scripted, translated_file, word_for_word


def translated(folder, source, file_format="markdown", function=word_for_word, **options):
    path = folder / "document"
    path.write_bytes(source if isinstance(source, bytes) else source.encode())
    document = Document(path, file_format, languages=("en", "de"))
    for passage in document.passages:
        assert raw_text(passage.prose.pieces) == document.source[passage.start : passage.end]
    result = translated_file(path, scripted(function, **options), file_format)
    assert not result.refusals
    return result.content if isinstance(source, bytes) else result.content.decode()


MARKDOWN = {
    "## The dog runs ##\n": '## Der Hund rennt<a id="the-dog-runs"></a> ##\n',
    "The dog\n=======\n": 'Der Hund<a id="the-dog"></a>\n=======\n',
    "- [x] a dog\n  1. two dogs\n": "- [x] ein Hund\n  1. zwei Hunde\n",
    "| dog | a \\| b |\n|--|:-:|\n| `dog` | 1,000 |\n": (
        "| Hund | ein \\| b |\n|--|:-:|\n| `dog` | 1,000 |\n"
    ),
    "See [the manual](docs/a.md 'the dog').": 'Siehe [der Handbuch](docs/a.md "der Hund").',
    "See [manual] and [dog][].\n\n[manual]: a\n[dog]: b\n": (
        "Siehe [Handbuch][manual] und [Hund][dog].\n\n[manual]: a\n[dog]: b\n"
    ),
    "A **black** dog ![a hat](hat.png) <https://a.example/dog>": (
        "Ein **schwarzer** Hund ![ein Hut](hat.png) <https://a.example/dog>"
    ),
    "> The dog\r\n> runs &amp; sings\\*.\r\n": "> Der Hund\r\n> rennt &amp; singt\\*.\r\n",
    "a dog  \na man": "ein Hund  \nein Mann",
    "A <kbd>dog</kbd> and a <b>man</b>.": "Ein <kbd>dog</kbd> und ein <b>Mann</b>.",
    "<p align=center>\na dog\n</p>\n": "<p align=center>\nein Hund\n</p>\n",
    "---\ntitle: a dog\n---\n\n:::note a dog\na dog\n:::\n": (
        "---\ntitle: ein Hund\n---\n\n:::note a dog\nein Hund\n:::\n"
    ),
    "\ufeffA dog[^a].\n\n[^a]: a man\n": "\ufeffEin Hund[^a].\n\n[^a]: ein Mann\n",
    "```\nthe dog is not None\n```\n\n    a dog\n": "```\nthe dog is not None\n```\n\n    a dog\n",
}
HTML = {
    "<!DOCTYPE html><title>a dog</title><style>a { b: dog }</style><script>a<dog</script>": (
        "<!DOCTYPE html><title>ein Hund</title><style>a { b: dog }</style><script>a<dog</script>"
    ),
    "<p class='a dog'>The <B>dog</B>\r\n   runs&nbsp;now<br>a man</p>": (
        "<p class='a dog'>Der <B>Hund</B>\r\n   rennt jetzt<br>ein Mann</p>"
    ),
    "<li>See <code>a <b>dog</b></code> &lt;now&gt;<li><span translate=no>a <span>dog</span> a": (
        "<li>Siehe <code>a <b>dog</b></code> &lt;now&gt;<li><span translate=no>a <span>dog</span> a"
    ),
    "<pre>a dog</pre><!-- a dog --><p>a dog": "<pre>a dog</pre><!-- a dog --><p>ein Hund",
}


@pytest.mark.parametrize("masks", [(), KINDS])
@pytest.mark.parametrize("source", MARKDOWN)
def test_markdown(source, masks, tmp_path):
    assert translated(tmp_path, source, masks=masks) == MARKDOWN[source]


@pytest.mark.parametrize("source", HTML)
def test_html(source, tmp_path):
    assert translated(tmp_path, source, "html", masks=KINDS) == HTML[source]


@pytest.mark.parametrize(("file_format", "source"), [("markdown", "- {}"), ("html", "<p>{}")])
def test_a_wrapped_sentence_reaches_the_model_whole(file_format, source, tmp_path):
    seen = []
    source = source.format("The dog\n  Rex runs. A man\n  sings.")
    translated(tmp_path, source, file_format, lambda text: seen.append(text) or text)
    assert seen == ["The dog Rex runs.", "A man sings."]


def test_a_page_keeps_its_charset(tmp_path):
    page = b"<meta charset=ascii><p>a girl"
    assert translated(tmp_path, page, "html").endswith(b"ein M&#228;dchen")
    with pytest.raises(LevtError, match="not UTF-8 text"):
        translated(tmp_path, "a dog".encode("utf-16"))


@pytest.mark.parametrize("output", ["1. a", "- a", "# a", "a *b* c", "[a](b)", "a | b", "&amp; <b"])
def test_what_the_model_writes_stays_text(output, tmp_path):
    text = pyromark.html(translated(tmp_path, "dog", function=lambda _: output, protect="none"))
    assert text == f"<p>{output.replace('&', '&amp;').replace('<', '&lt;')}</p>\n"
    page = translated(tmp_path, "<p>dog", "html", lambda _: output, protect="none")
    assert page == f"<p>{output.replace('&', '&amp;').replace('<', '&lt;')}"


def test_a_refused_passage_stays_and_is_named(tmp_path):
    (tmp_path / "a.md").write_text("a dog\n\n" + "dog " * 2000 + "\n")
    result = translated_file(tmp_path / "a.md", scripted())
    assert result.content.decode() == "ein Hund\n\n" + "dog " * 2000 + "\n"
    assert re.search(r"a\.md, line 3 is refused", *result.refusals)


def test_markdown_keeps_carriage_returns_alone(tmp_path):
    assert translated(tmp_path, "- a dog\r\ra\rman\r") == "- ein Hund\r\rein\rMann\r"


FRAGMENTS = [
    *"* ** _ ~~ ` ``` [ ] ](a) ![ [a] <b> </b> <code> </code> <div> <!-- --> \\ &amp; &".split(),
    *("dog", "The man runs.", "é猫", " ", "  ", "\t", "\n", "\r\n", "\n\n", "\n> ", "\n- ", "\n# "),
    *("|", "\n|-|-|\n", "\n[a]: b\n", "$", "<a@b.c>", ":::"),
    *(
        '\n!!! note "a dog"\n',
        "\n    ",
        "{ .a }",
        "<wbr>",
        "<img alt='a dog'>",
        "<p lang=fr>",
        "\n: ",
    ),
    *("<i translate=no>", "<a translate=yes>", "</a>", "<noscript>", "<table>", "<div markdown>"),
]


@pytest.mark.parametrize("file_format", ["markdown", "html"])
@given(source=st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_a_model_that_changes_nothing_changes_no_byte(file_format, source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("document")
    assert translated(folder, source, file_format, str, source_is_draft=True) == source
