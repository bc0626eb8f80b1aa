"""ARPA files in the compiled search, against a plain implementation of a backoff model."""

import gzip
import itertools
import math
import random
from unittest import mock

import pytest
import torch

from fairseq_levt import LevtError
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.files import arpa
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from tests.networks import shared_rules

# The files below never list the last two pieces.
PIECES = ["▁a", "▁b", "c\u00a0", "▁d", "e"]
VOCABULARY = Vocabulary(["<s>", "<pad>", "</s>", "<unk>", *PIECES])
SMALL = {
    ("<s>",): (-99, -0.3),
    ("</s>",): (-0.7, None),
    ("<unk>",): (-2.0, None),
    ("▁a",): (-0.4, -0.2),
    ("▁b",): (-0.5, 0.1),
    ("<s>", "▁a"): (-0.1, None),
    ("▁a", "▁b"): (-0.25, None),
}


def arpa_text(model):
    """Write a dictionary from n-grams to their log-probabilities and backoffs as an ARPA file."""
    orders = range(1, max(map(len, model)) + 1)
    lines = ["\\data\\", *(f"ngram {n}={sum(len(gram) == n for gram in model)}" for n in orders)]
    for order in orders:
        lines += ["", f"\\{order}-grams:"]
        for gram, (log_probability, backoff) in model.items():
            if len(gram) == order:
                ending = "" if backoff is None else f"\t{backoff}"
                lines.append(f"{log_probability}\t{' '.join(gram)}{ending}")
    return "\n".join([*lines, "", "\\end\\", ""])


def reference_score(model, sentence):
    """Return a sentence's natural log-probability, by the definition of a backoff model."""

    def log10(gram):
        if gram in model:
            return model[gram][0]
        return (model.get(gram[:-1], (0, 0))[1] or 0) + log10(gram[1:])

    words = ("<s>", *(word if (word,) in model else "<unk>" for word in sentence), "</s>")
    order = max(map(len, model))
    ends = range(2, len(words) + 1)
    return math.log(10) * sum(log10(words[max(end - order, 0) : end]) for end in ends)


def search_score(table, sentence):
    """Return the search's total for a lattice that allows only this sentence, at no cost."""
    options = LevenshteinOptions(beam_size=2, ngram_weight=1, length_bonus=0)
    with mock.patch.object(LevenshteinOptions, "read_ngrams", return_value=table):
        rules = shared_rules(options, SubwordInfo(VOCABULARY.symbols))
    # Each token is followed by a certain blank, so that equal neighbours do not merge.
    tokens = torch.tensor([VOCABULARY.tokens[word] for word in sentence]).repeat_interleave(2)
    is_blank = torch.arange(len(tokens)) % 2 == 1
    ((total,),) = rules.engine(
        "search",
        options=options,
        sources=[[]],
        offsets=[0, len(tokens)],
        blanks=torch.where(is_blank, 0, -1e4),
        tokens=tokens,
        scores=torch.where(is_blank, -1e4, 0),
        labels=torch.empty_like(tokens[None]),
    )
    return total


def random_model(order, share, seed):
    """List a random `share` of all n-grams, so that many lack their prefix or their suffix."""
    draw = random.Random(seed)
    words = ["<s>", "</s>", "<unk>", *PIECES[:3], "▁foreign"]
    model = {}
    for length in range(1, order + 1):
        for gram in itertools.product(words, repeat=length):
            if length == 1 or draw.random() < share:
                has_backoff = length < order and draw.random() < 0.8
                backoff = round(draw.uniform(-1, 0.3), 4) if has_backoff else None
                model[gram] = (round(draw.uniform(-2, -0.1), 4), backoff)
    return model | {("<s>",): (-99, -0.5), ("▁foreign",): (-4, -0.1)}


def read(folder, text, name="model.arpa"):
    content = text.encode() if isinstance(text, str) else text
    (folder / name).write_bytes(content)
    return Ngrams.read(folder / name, VOCABULARY)


@pytest.mark.parametrize(
    ("order", "share"), [(1, 1), (2, 0.5), (3, 1), (3, 0.2), (4, 0.05), (6, 0.1)]
)
def test_the_search_gives_the_probabilities_of_the_file(order, share, tmp_path):
    model = random_model(order, share, seed=order)
    table = read(tmp_path, arpa_text(model))
    draw, words = random.Random(0), ["<unk>", *PIECES]
    sentences = [row for length in (1, 2) for row in itertools.product(words, repeat=length)]
    sentences += [draw.choices(words, k=8) for _ in range(100)]
    for sentence in sentences:
        expected = reference_score(model, sentence)
        assert search_score(table, sentence) == pytest.approx(expected, abs=2e-4), sentence


def test_what_the_file_rules_out_is_unlikely_but_finite(tmp_path):
    closed = {gram: entry for gram, entry in SMALL.items() if gram != ("<unk>",)}
    table = read(tmp_path, arpa_text(closed | {("▁b", "▁a"): (-99, None)}))
    assert search_score(table, ["▁a", "▁b"]) == pytest.approx(reference_score(closed, ["▁a", "▁b"]))
    assert -100 < search_score(table, ["▁d"]) < -30
    assert -100 < search_score(table, ["▁b", "▁a"]) < -13


@pytest.mark.parametrize(
    ("name", "rewrite"),
    [
        ("model.arpa.gz", lambda text: gzip.compress(text.encode())),
        ("windows.lm", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ("spaces", lambda text: text.replace("\t", "  ").replace("=", "=   ").rstrip()),
        ("comments.arpa", lambda text: "# Input file: pieces.txt\n\n" + text),
        ("capitals.arpa", lambda text: text.replace("<unk>", "<UNK>")),
    ],
)
def test_other_spellings_give_the_same_table(name, rewrite, tmp_path):
    plain, other = read(tmp_path, arpa_text(SMALL)), read(tmp_path, rewrite(arpa_text(SMALL)), name)
    assert other.keys.tolist() == plain.keys.tolist()
    assert other.weights.tolist() == plain.weights.tolist()


def test_a_file_is_converted_again_only_when_it_changes(tmp_path):
    first = read(tmp_path, arpa_text(SMALL))
    assert Ngrams.read(tmp_path / "model.arpa", VOCABULARY) is first
    assert read(tmp_path, arpa_text(SMALL | {("▁a", "▁b", "▁a"): (-1, None)})).order == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (arpa_text(SMALL).replace("▁", ""), "a model of whole words.*ngrams --pieces"),
        (arpa_text(SMALL).replace("▁b", "▁Hund"), "34% .* lacks, such as '▁Hund'"),
        (arpa_text(SMALL | {("▁a",) * 7: (-1, None)}), "has order 7, and the limit is 6"),
        (arpa_text(SMALL).replace("2=2", "2=3"), "has 2 2-grams, but its header says 3"),
        (arpa_text(SMALL).replace("-0.25", "-0,25"), "line 14: expected a log-probability"),
        (arpa_text(SMALL).replace("-0.25", "nan"), "line 14"),
        (arpa_text(SMALL).replace("-0.25", "0.25"), "line 14"),
        (arpa_text(SMALL).replace("▁a ▁b", "▁a ▁d"), "line 14"),
        (arpa_text(SMALL).replace("▁a ▁b", "▁a"), "line 14"),
        (arpa_text(SMALL).replace("\t▁b\t", "\t▁a\t"), "lists a word twice"),
        (arpa_text(SMALL).replace("</s>", "e"), "has no </s>"),
        (arpa_text(SMALL).replace("ngram 1", "ngram 0"), "line 2: expected 'ngram 1=COUNT'"),
        ("▁a ▁b\n", "neither an ARPA file"),
        ("", "neither an ARPA file"),
        (b"mmap lm http", "KenLM's binary format"),
    ],
    ids=lambda value: "" if len(value) > 60 else None,
)
def test_a_bad_file_gets_a_clear_message(text, message, tmp_path):
    with pytest.raises(LevtError, match=message):
        read(tmp_path, text)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    text = arpa_text(SMALL).rstrip()
    for length in range(len("\\data\\"), len(text)):
        with pytest.raises(LevtError, match=r"cut short|copy or train"):
            read(tmp_path, text[:length])
    with pytest.raises(LevtError, match="cut short"):
        read(tmp_path, text[: text.index("▁a ▁b") + 2])
    with pytest.raises(LevtError, match="cut short"):
        read(tmp_path, gzip.compress(text.encode())[:-20], "model.gz")


def test_copies_of_unknown_words_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(arpa, "_MAX_UNKNOWN_COPIES", 10)
    with pytest.raises(LevtError, match="too many n-grams with <unk>"):
        read(tmp_path, arpa_text(SMALL | {("<unk>", "<unk>"): (-1, None)}))
