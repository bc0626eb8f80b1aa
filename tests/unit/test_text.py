import io
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.edits.symbols import UNK
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.resources.glossary import Glossary
from fairseq_levt.text.lines import MAX_LINE_BYTES, read_lines, scan_lines
from fairseq_levt.text.tokenizer import Tokenizer
from tests.commands import STORED

TOKENIZER = Tokenizer(STORED / "data" / "spm.model")
DICTIONARY = TextDictionary.load(str(STORED / "data" / "dict.de.txt"))


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\ufeff")))
@example("12 m² … Acme™ ﬁ Ａ 😀 日本語 ▁x ▁ ▅")  # noqa: RUF001
@example("<plh> <s> </s> <pad> <unk> <0x41> @@ #fairseq:overwrite")
def test_any_text_survives_the_round_trip(text):
    tokens = DICTIONARY.encode(TOKENIZER.encode(text))
    assert all(token > UNK for token in tokens[:-1])
    expected = " ".join(unicodedata.normalize("NFC", text).split())
    assert DICTIONARY.string(tokens, "sentencepiece") == expected
    assert TOKENIZER.decode(DICTIONARY.string(tokens)) == expected


@pytest.mark.parametrize(
    "saved",
    [
        "fünf a\n\nb\n",
        "fünf a\r\n\r\nb\r\n",
        "\ufefffünf a\n\nb",
        "fu\u0308nf a  \n \nb\t\n",
        *(f"fünf{space}a\n\nb\n" for space in "\t\xa0\r\x85\u2028\u2029\x0b\x0c\x1c"),
    ],
)
def test_lines_as_people_save_them(saved, tmp_path):
    (tmp_path / "text").write_bytes(saved.encode())
    assert list(read_lines(tmp_path / "text")) == ["fünf a", "", "b"]


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_other_encodings_are_named(encoding, line, tmp_path):
    (tmp_path / "text").write_bytes("eins\nfünf\n".encode(encoding))
    with pytest.raises(
        LevtError, match=f"text, line {line} is not UTF-8 text; save the file as UTF-8"
    ):
        list(read_lines(tmp_path / "text"))


def test_an_overlong_line_is_never_held_whole():
    class Watched(io.BytesIO):
        def readline(self, size):
            assert size <= MAX_LINE_BYTES + 1
            return super().readline(size)

    first, refused, last = scan_lines(Watched(b"a\n" + b"x" * 10**7 + b"\nb\n"), "input")
    assert (first, last) == ("a\n", "b\n")
    assert "line 2 is longer than the limit of 100,000 bytes" in str(refused)


@pytest.mark.parametrize(
    "saved",
    [
        "dog\tHund\nhot dog\tWürstchen, heiß\n",
        'dog,Hund\nhot dog,"Würstchen, heiß"',
        "\ufeffdog;Hund\r\n;\r\n\r\nhot dog;Würstchen, heiß\r\n",
        '"source", "target"\n"dog", "Hund"\n"hot  dog", "Wu\u0308rstchen, heiß"  \n',
        "EN\tDE\t\ndog\tHund\t\nhot\xa0dog\tWürstchen, heiß\t\ndog\tHund\n",
        "de;en\nHund;dog\nWürstchen, heiß;hot dog\n",
        "Target\tSource\nHund\tdog\nWürstchen, heiß\thot dog\n",
        "English;German\ndog;Hund\nhot dog;Würstchen, heiß\n",
    ],
)
def test_glossaries_as_people_save_them(saved, tmp_path):
    (tmp_path / "glossary").write_bytes(saved.encode())
    glossary = Glossary.read(tmp_path / "glossary", ["en", "de"])
    sentence = "Dog, English source, en dogs and a hot dog for the dog."
    assert glossary.terms(sentence) == ["Hund", "Würstchen, heiß", "Hund"]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("dog\tHund\ncat\n", "line 2 is not one source and one target phrase: 'cat'"),
        ("dog,Hund\ncat,Katze,noun\n", "line 2 is not one source"),
        ("My terms\ndog;Hund\n", "line 1 is not one source"),
        ('dog,Hund\ncat,"Katze\n', "line 2 is not one source"),
        ("dog\tHund\n\tKatze\n", "line 2 is not one source"),
        ("dog\tHund\n\ndog\tKöter\n", "lines 1 and 3 translate 'dog' differently"),
        ("source,target\n\n", "has no entries"),
        ("dog,Hund\rcat,Katze\r", "ends its lines with CR alone"),
    ],
)
def test_a_doubtful_glossary_is_refused(saved, message, tmp_path):
    (tmp_path / "glossary").write_bytes(saved.encode())
    with pytest.raises(LevtError, match=message):
        Glossary.read(tmp_path / "glossary")


def test_the_longest_phrase_wins_wherever_it_starts():
    glossary = Glossary({"a b": "short", "b c d": "long", "US": "USA", "東京": "Tokio"})
    assert glossary.terms("a b c d us 私は東京に") == ["long", "Tokio"]
