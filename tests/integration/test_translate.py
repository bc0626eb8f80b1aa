"""`fairseq-levt translate`: one line out for each line in."""

import gzip
import json
import subprocess

import pytest

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.cli import translate as command
from fairseq_levt.cli import translate as translate_command
from tests.commands import EXPORTED, MODEL, STORED, finish, levt, lines_of, start

FOLDER = EXPORTED / "model"


def translate(text, flags=""):
    return levt(f"translate {FOLDER} --cpu {flags}", text.encode()).split("\n")[:-1]


def test_files_and_streams_keep_their_order_over_several_chunks(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "chunk_size", lambda _: 4)
    sources = ["", *lines_of(corpus / "test.en"), " "]
    expected = [result.text for result in fairseq_levt.load(FOLDER).translate(sources)]
    assert translate("\ufeff" + "\r\n".join(sources)) == expected
    (tmp_path / "in.gz").write_bytes(gzip.compress("\n".join(sources).encode()))
    flags = f"--input {tmp_path / 'in.gz'} --output {tmp_path / 'out'}"
    assert levt(f"translate {MODEL} --data {STORED / 'data'} {flags}") == ""
    assert lines_of(tmp_path / "out") == expected
    with pytest.raises(LevtError, match="add --overwrite"):
        translate("", flags)


def test_drafts_terms_and_glossaries(tmp_path):
    (tmp_path / "drafts").write_text("drei\n\n")
    (tmp_path / "terms.tsv").write_text("twelve\telf\n")
    flags = f"--drafts {tmp_path / 'drafts'} --edit-threshold 1"
    assert translate("twelve\ntwelve\n", flags) == ["drei", "zwölf"]
    assert "sieben" in translate("twelve\tsieben\n", "--constraints")[0].split()
    assert "elf" in translate("twelve\n", f"--glossary {tmp_path / 'terms.tsv'}")[0].split()
    for text in ("one\n", "one\ntwo\nthree\n"):
        with pytest.raises(LevtError, match="give a draft for each line"):
            translate(text, flags)


def test_checking_meaning_swaps_a_fluent_wrong_word_as_a_step_of_its_own():
    def explained(draft, flags):
        line = f"three hundred forty two ||| {draft}".encode()
        flags = f"{EXPORTED / 'first_pass'} --json --max-iterations 0 {flags}"
        return [step["text"] for step in json.loads(levt(f"explain {flags}", line))["steps"]]

    right, wrong = "drei hundert zwei und vierzig", "drei hundert zwei und achtzig"
    assert explained(wrong, "--check-meaning") == [right]
    assert explained(right, "--check-meaning") == explained(wrong, "") == []
    assert explained(wrong, "--check-meaning --edit-threshold 1") == []
    cautious = "--max-iterations 1 --edit-threshold 0.9999999"
    assert explained(wrong, cautious) == [right]
    assert explained(wrong, f"{cautious} --no-check-meaning") == []


def test_chunks_that_overlap_keep_their_order(corpus, monkeypatch):
    monkeypatch.setattr(translate_command, "chunk_size", lambda _: 7)
    command = f"translate {EXPORTED / 'first_pass'} --json --input {corpus / 'train.en'}"
    assert levt(f"{command} --threads 2") == levt(f"{command} --threads 1")


def test_every_repeated_input_draft_memory_and_glossary_is_used(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {
        "a": "one\ntwo",
        "b": "three\nfour\nfive",
        "a.mt": "\n\n",
        "b.mt": "\n\nENTWURF",
        "a.tsv": "one\tA",
        "b.tsv": "one\tB\ntwo\tB",
        "a.md": "one",
        "a.csv": "three,Trio",
        "b.csv": "three,Terzett\nfour,Quartett",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    suffixes = {"--input": "", "--drafts": ".mt", "--memory": ".tsv", "--glossary": ".csv"}
    flags = " ".join(f"{flag} a{suffix} {flag} b{suffix}" for flag, suffix in suffixes.items())
    one, two, three, four, five = translate("", f"{flags} --edit-threshold 1")
    assert (one, two, five) == ("A", "B", "ENTWURF") and "Trio" in three and "Quartett" in four
    model = fairseq_levt.load(FOLDER, memory=["a.tsv", "b.tsv"])
    assert [each.text for each in model.translate(["one", "two"])] == ["A", "B"]
    with pytest.raises(LevtError, match="the only --input"):
        translate("", "--input a --input a.md")


def test_a_refused_line_stays_blank_and_the_run_goes_on(tmp_path):
    lines = [b"twelve", b"\xff", b"one " * 2000, b"one\t" + b"x " * 300, b"twelve"]
    with pytest.raises(
        LevtError, match=r"(?s)line 2 is not UTF-8.*Line 3 .*Line 4 .*3 of the lines"
    ):
        levt(f"translate {FOLDER} --constraints --output {tmp_path / 'out'}", b"\n".join(lines))
    assert lines_of(tmp_path / "out") == ["zwölf", "", "", "", "zwölf"]


def test_json_lines_both_ways(tmp_path):
    given = [
        {"source": "twelve"},
        {"source": "twelve", "draft": "drei", "terms": ["drei"]},
        {"source": ""},
        *({"source": "one"} | bad for bad in ({"source": 1}, {"terms": "x"}, {"draf": "x"})),
        ["twelve"],
    ]
    with pytest.raises(LevtError, match="4 of the lines"):
        flags = f"--json-input --json --edit-threshold 1 --output {tmp_path / 'out'}"
        translate("\n".join(map(json.dumps, given)), flags)
    results = list(map(json.loads, lines_of(tmp_path / "out")))
    assert [result["text"] for result in results] == ["zwölf", "drei", *[""] * 5]
    assert results[2] == {"text": "", "score": None, "steps": 0, "cut": False}
    assert ["error" in result for result in results] == [False] * 3 + [True] * 4


def test_a_paragraph_may_be_cut_unless_it_is_split():
    sentences = ["twelve", "three hundred two", "forty"] * 6
    paragraph, folder = "\n\n".join(sentences), EXPORTED / "first_pass"
    model = fairseq_levt.load(folder, split_sentences=False)
    assert [result.cut for result in model.translate([paragraph, "twelve"])] == [True, False]
    (joined,) = fairseq_levt.load(folder).translate([paragraph])
    assert joined.text == "\n\n".join(result.text for result in model.translate(sentences))
    assert not joined.cut


@pytest.mark.parametrize(
    "flags", ["--soft-terms", "--edit-threshold 0.9", "--overwrite", f"--data {STORED / 'data'}"]
)
def test_a_flag_without_effect_is_refused_by_name(flags):
    with pytest.raises(LevtError, match=flags.split()[0]):
        translate("twelve\n", flags)


def test_a_program_gets_each_answer_before_it_asks_again_and_one_warning_at_the_end():
    process = start("fairseq_levt", f"translate {FOLDER} --max-length 3", stdin=subprocess.PIPE)
    for _ in range(2):
        print("twelve", file=process.stdin, flush=True)
        assert process.stdout.readline() == "zwölf\n"
    rest = finish(process, stdin="nine hundred ninety nine thousand nine\n" * 2).splitlines()
    assert len(rest) == 3
    assert rest[2].startswith(
        "fairseq-levt: warning: 2 of the outputs may be cut, first that of line 3"
    )
