import io
import unicodedata

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.models.losses.rewards import make_reward
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.text.lines import MAX_LINE_BYTES, read_lines, scan_lines
from fairseq_levt.text.scoring.bleu import bleu_tokenizer
from fairseq_levt.text.subwords.encoder import TextEncoder
from fairseq_levt.text.subwords.pieces import join_pieces
from fairseq_levt.text.subwords.tokenizer import Tokenizer, train_tokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import UNK
from tests.commands import STORED
from tests.networks import SPECIAL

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
        *(f"fünf{space}a\n\nb\n" for space in "\t\u2009\r\x85\u2028\u2029\x0b\x0c\x1c"),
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


@pytest.mark.parametrize("byte", ["00", "09", "0A", "0D"])
def test_a_written_byte_never_breaks_the_output_file(byte):
    assert join_pieces(["▁a", f"<0x{byte}>", "b"]) == "a b"


def test_only_a_new_vocabulary_keeps_no_break_spaces(tmp_path):
    text = "Note\u00a0: oui\u202f!"
    train_tokenizer(iter(["a b c"] * 9), 400, tmp_path / "model")
    assert join_pieces(Tokenizer(tmp_path / "model").pieces(text)) == text
    assert join_pieces(TOKENIZER.pieces(text)) == "Note : oui !"


@pytest.mark.parametrize(
    ("word", "symbols"),
    [("Schäferhund", "Schäfer@@ hund"), ("Schäfe", "Schäf@@ e"), ("Schäferx", "<unk>")],
)
def test_subword_nmt_needs_no_codes(word, symbols):
    vocabulary = Vocabulary([*SPECIAL, "Schäfer@@", "Schäf@@", "hund", "e"])
    tokens = TextEncoder(vocabulary, None, "de")(word).tokens
    assert " ".join(vocabulary.symbols[token] for token in tokens) == symbols


@pytest.mark.parametrize(
    ("language", "right", "wrong"),
    [("zh_CN", "我今天在公园看到一只小狗跑步。", "猫"), ("th", "ฉันรักแมวมากที่สุดในโลก", "ข")],
)
def test_one_wrong_character_costs_a_part_of_the_reward(language, right, wrong):
    texts = [right, right[:10] + wrong + right[11:], wrong * 3]
    reward = make_reward("bleu", lambda row: texts[row[0] - 4], bleu_tokenizer(language))
    whole, most, none = reward(torch.tensor([[4], [5], [6]]), torch.tensor([[4]] * 3)).tolist()
    assert whole == pytest.approx(10)
    assert 7 < most < 9.5
    assert none < 1


def test_the_tokeniser_follows_the_language_unless_one_is_chosen():
    assert [bleu_tokenizer("de"), bleu_tokenizer("de", "intl")] == ["13a", "intl"]
    assert bleu_tokenizer("ja") in ("ja-mecab", "char")
    with pytest.raises(LevtError, match="--bleu-tokenizer is words; choose"):
        bleu_tokenizer("de", "words")
