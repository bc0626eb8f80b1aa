"""PO files in any charset and layout: what is not filled keeps its bytes."""

import pytest

from fairseq_levt import LevtError
from fairseq_levt.errors import SentenceError
from fairseq_levt.files.catalogues.catalogue import Pair
from fairseq_levt.files.catalogues.po import PoCatalogue

HEADER = 'msgid ""\nmsgstr ""\n"Language: {}\\n"\n"Content-Type: text/plain; charset={}\\n"\n\n'
BLANK = 'msgid "Yes"\nmsgstr ""\n'


def opened(folder, content, name="a.po"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return PoCatalogue(folder / name, ("en", "fr"))


def filled(catalogue, text="Oui"):
    for blank in catalogue.blanks():
        blank.fill([text] * len(blank.sources))
    return catalogue.as_bytes()


@pytest.mark.parametrize("has_comment", [False, True])
@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("ISO-8859-15", "Cœur à 5 €"),
        ("CP1252", "Cœur à 5 €"),
        ("KOI8-R", "Сердце"),
        ("SHIFT_JIS", "表示"),  # Its second byte is a backslash.
        ("BIG5", "許功"),
        ("utf-8", "Cœur"),
    ],
)
def test_finished_translations_keep_their_bytes(charset, text, has_comment, tmp_path):
    start = f"# {text}\n" * has_comment + HEADER.format("fr", charset)
    start += f'#, c-format\n#: a.c:1\nmsgid   "Heart"\nmsgstr ""\n  "{text}"\n\n\n'
    catalogue = opened(tmp_path, (start + BLANK).encode(charset))
    assert Pair("Heart", text) in catalogue.pairs()
    expected = f'{start}#, fuzzy\nmsgid "Yes"\nmsgstr "{text}"\n'
    assert filled(catalogue, text) == expected.encode(charset)


def test_a_translation_is_spelled_in_the_files_charset(tmp_path):
    content = ("# é\n" + HEADER.format("fr", "ISO-8859-1") + BLANK).encode("latin-1")
    assert b'"l\'oeuf\xa0?"' in filled(opened(tmp_path, content), "l\u2019œuf\u202f?")
    with pytest.raises(SentenceError, match="msgconv"):
        filled(opened(tmp_path, content), "5 €")
    result = filled(opened(tmp_path, HEADER.format("fr", "ASCII") + BLANK), "Été").decode()
    assert "charset=UTF-8" in result and '"Été"' in result


@pytest.mark.parametrize(
    ("mark", "first", "second"),
    [("", "\n", "\r\n"), ("\ufeff", "\r\n", "\n"), ("", "\r", "\r"), ("", "\r\r\n", "\n")],
)
def test_each_entry_keeps_its_line_endings(mark, first, second, tmp_path):
    def file(entry):
        start = mark + HEADER.format("fr", "UTF-8") + entry.format("Yes")
        return start.replace("\n", first) + entry.format("No").replace("\n", second)

    catalogue = opened(tmp_path, file('msgid "{}"\nmsgstr ""\n\n'))
    assert list(catalogue.sources()) == ["Yes", "No"]
    assert filled(catalogue).decode() == file('#, fuzzy\nmsgid "{}"\nmsgstr "Oui"\n\n')


def test_rare_escapes_keep_their_meaning(tmp_path):
    raw = r"\033[1m\a\\b"
    catalogue = opened(tmp_path, f'{HEADER.format("fr", "UTF-8")}msgid "{raw}"\nmsgstr ""\n')
    (source,) = catalogue.sources()
    assert source == "\033[1m\a\\b"
    assert filled(catalogue, source).decode().endswith(f'msgid "{raw}"\nmsgstr "{raw}"\n')


def test_a_file_without_a_header_gets_one(tmp_path):
    result = filled(opened(tmp_path, 'msgid "Content-Type: a; charset=b"\nmsgstr ""'), "é").decode()
    assert 'msgid ""\n' in result and "charset=UTF-8" in result
    assert result.endswith('"\n\n#, fuzzy\nmsgid "Content-Type: a; charset=b"\nmsgstr "é"\n')


@pytest.mark.parametrize("target", ["", "Yes"])
def test_a_template_may_name_the_source_language(target, tmp_path):
    header = HEADER.format("en_US\\nPlural-Forms: nplurals=2; plural=n != 1;", "UTF-8")
    result = filled(opened(tmp_path, f'{header}msgid "Yes"\nmsgstr "{target}"\n', "a.pot")).decode()
    assert '"Language: fr\\n' in result and "n != 1;" not in result and 'msgstr "Oui"' in result
    with pytest.raises(LevtError, match="is in en_US"):
        opened(tmp_path, f'{header}msgid "Yes"\nmsgstr "Yeah"\n')


def test_an_outdated_entry_has_its_previous_source(tmp_path):
    header = HEADER.format("fr", "UTF-8")
    entry = '# Mine\n# levt: old\n#, fuzzy\n#| msgid "A dog"\nmsgid "A cat"\nmsgstr "Un chien"\n'
    catalogue = opened(tmp_path, header + entry)
    (outdated,) = catalogue.outdated()
    assert outdated.previous == [Pair("A dog", "Un chien")] and not list(catalogue.blanks())
    outdated.fill(["Un chat"])
    outdated.comment("edited")
    expected = '# Mine\n# levt: edited\n#, fuzzy\nmsgid "A cat"\nmsgstr "Un chat"\n'
    assert catalogue.as_bytes().decode() == header + expected
    assert not list(opened(tmp_path, header + expected).outdated())
