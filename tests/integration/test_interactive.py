import pytest

from fairseq_levt import LevtError
from tests.commands import interactive, rows, texts

SOURCE, TARGET = "three hundred forty two", "drei hundert zwei und vierzig"


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{SOURCE}\r\n\r\n{SOURCE}  ",
        *(f"{SOURCE.replace(' ', space, 1)}\n \n{SOURCE}\n" for space in "\t\xa0\r\x85\u2028"),
    ],
)
def test_text_as_people_save_it(saved, data, tmp_path):
    (tmp_path / "input").write_bytes(saved.encode())
    assert texts(interactive(data, "", f"--input {tmp_path / 'input'}")) == [TARGET, "", TARGET]


def test_literal_symbols_are_text(data):
    line = "<plh> <s> </s> <pad> <unk> 😀 m² Жук"
    output = interactive(
        data,
        f"{line} ||| {line}\n",
        "--draft-lang mt --edit-threshold 1 --post-process sentencepiece",
    )
    assert rows(output, "S") == [[line]]
    assert texts(output) == [line]


def test_lines_with_and_without_drafts(data):
    lines = f"{SOURCE} ||| drei hundert sieben\n{SOURCE}\n{SOURCE} |||\n"
    for buffer in (1, 3):
        flags = f"--draft-lang mt --buffer-size {buffer} --batch-size {buffer}"
        assert texts(interactive(data, lines, flags)) == [TARGET] * 3
        assert texts(interactive(data, lines, f"{flags} --edit-threshold 1")) == [
            "drei hundert sieben",
            TARGET,
            TARGET,
        ]


def test_unspellable_words_of_a_draft_come_out_unchanged(data):
    (text,) = texts(
        interactive(data, f"{SOURCE} ||| drei Žižek hundert 😀 XK-7 東京\n", "--draft-lang mt")
    )
    assert {"Žižek", "😀", "XK-7", "東京"} <= set(text.split())


def test_constraints(data):
    lines = f"{SOURCE}\tvierzig\tdrei\n{SOURCE}\n{SOURCE}\t\tØre 5\t\n"
    ordered, plain, foreign = texts(
        interactive(data, lines, "--constraints --buffer-size 3 --batch-size 3")
    )
    assert "drei" in ordered.partition("vierzig")[2].split()
    assert plain == TARGET
    assert " Øre 5 " in f" {foreign} "
    assert texts(interactive(data, lines, "--constraints unordered"))[0] == TARGET


def test_soft_terms_may_go(data):
    line = f"{SOURCE}\tsieben\n"
    assert "sieben" in texts(interactive(data, line, "--constraints"))[0]
    assert texts(interactive(data, line, "--constraints --soft-terms")) == [TARGET]


def test_a_missing_term_goes_where_the_model_wants_it(data):
    line = f"{SOURCE} ||| drei zwei und vierzig\thundert\n"
    assert texts(interactive(data, line, "--draft-lang mt --constraints --edit-threshold 1")) == [
        TARGET
    ]


def test_a_glossary(data, tmp_path):
    (tmp_path / "terms.tsv").write_text("forty\tVierzig\nforty two\tdie Antwort\n")
    (text,) = texts(interactive(data, f"{SOURCE}\n", f"--glossary {tmp_path / 'terms.tsv'}"))
    assert "die Antwort" in text
    assert "Vierzig" not in text


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"x " * 5_000_000, "line 2 is longer than the limit of 100,000 bytes"),
        (b"two " * 1024 + b"\tzwei", "Line 2 is refused: it has 1024 tokens; the limit is 1023"),
        (
            b"two ||| " + b"zwei " * 2000,
            "Line 2 is refused: its draft, prefix and terms take 2000 tokens",
        ),
        (b"two\t" + b"zwei " * 201, "take 201 tokens, but the limit is 200"),
        (b"f\xfcnf", "standard input, line 2 is not UTF-8"),
    ],
    ids=["bytes", "tokens", "draft", "terms", "encoding"],
)
@pytest.mark.parametrize("buffer", [1, 3])
def test_a_bad_line_costs_only_itself(bad, message, buffer, data, caplog):
    lines = b"\n".join([SOURCE.encode(), bad, SOURCE.encode()])
    flags = f"--draft-lang mt --constraints --buffer-size {buffer} --batch-size {buffer}"
    assert texts(interactive(data, lines, flags)) == [TARGET, "", TARGET]
    assert message in caplog.text


def test_scores_and_alignments_follow_the_restored_spans(data):
    url = "https://a.example/some/long/path"
    output = interactive(data, f"three {url} hundred\n", "--protect urls --print-alignment")
    ((_, tokens),), ((scores,),), ((links,),) = (rows(output, key) for key in "HPA")
    assert url in texts(output)[0]
    assert len(scores.split()) - 1 == len(tokens.split()) == len(links.split())


def test_steps_history_and_alignments(data):
    output = interactive(
        data, f"{SOURCE}\n", "--print-step --retain-iter-history --print-alignment"
    )
    assert rows(output, "I") == [["1"]]
    assert rows(output, "E")[2] == [" ".join(["<plh>"] * 5)]
    assert len(rows(output, "A")[0][0].split()) == 5


@pytest.mark.parametrize(
    "flags", ["--prefix-size 1", "--score-reference", "--print-alignment soft", "--num-shards 2"]
)
def test_flags_for_generate_are_refused(flags, data):
    with pytest.raises(LevtError, match=flags.split()[0]):
        interactive(data, "", flags)


def test_a_teacher(data, teacher):
    first, second = texts(interactive(data, f"\ufeff{SOURCE}\r\n{SOURCE}", path=teacher))
    assert first == second != ""


def test_a_draft_keeps_its_spacing(data):
    draft = "eins\u00a0:  zwei\u2009drei 😀"
    output = interactive(data, f"one ||| {draft}\n", "--draft-lang mt --edit-threshold 1")
    assert texts(output) == [draft]


class _WordTokenizer:
    """Splits off punctuation, as Moses does, and writes a hyphen as a token of its own."""

    def encode(self, text):
        return text.replace("-", " @-@ ").replace(".", " .")

    def decode(self, text):
        return text.replace(" @-@ ", "-").replace(" .", ".")


def test_a_glossary_is_matched_before_a_tokenizer_splits_words(data, tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq.data.encoders.build_tokenizer", lambda _: _WordTokenizer())
    (tmp_path / "terms").write_text("T-shirt\tT-Hemd\n")
    flags = f"--tokenizer space --glossary {tmp_path / 'terms'}"
    output = interactive(data, "seven T-shirt.\n", flags)
    assert "<0x40> <0x2D> <0x40>" in rows(output, "H")[0][1]  # `@-@`, in bytes
    assert "T-Hemd" in texts(output)[0]
