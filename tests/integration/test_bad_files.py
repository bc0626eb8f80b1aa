"""A file that would give nonsense, or a traceback, gets one line that names the cause."""

import gzip
import os
import resource
import signal

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from tests.commands import (
    MODEL,
    PLUGIN,
    STORED,
    fairseq,
    generate,
    interactive,
    levt,
    lines_of,
    rows,
    texts,
    train,
)

VOCABULARY = f"--vocab-from {STORED / 'data'}"


def test_another_corpuss_tokenizer(own_data, tmp_path):
    for language in ("en", "de"):
        (tmp_path / f"text.{language}").write_text("A dog runs over the green lawn.\n" * 20)
    levt(f"prepare -s en -t de --train {tmp_path}/text --out {tmp_path}/other")
    foreign, message = (
        tmp_path / "other" / "spm.model",
        "does not belong to this model's dictionary",
    )
    with pytest.raises(LevtError, match=message):
        interactive(own_data, "twelve", f"--sentencepiece-model {foreign}")
    foreign.replace(own_data / "spm.model")
    with pytest.raises(LevtError, match=message):
        fairseq_levt.load(MODEL, own_data)


def test_weights_that_are_not_numbers(data, tmp_path):
    state, path = torch.load(MODEL), tmp_path / "nan.pt"
    state["model"]["network.repeat"][0] = torch.nan
    torch.save(state, path)
    for use in (
        lambda: generate(data, path=path),
        lambda: levt(f"explain {path} --data {data} --json", b"twelve"),
        lambda: levt(f"average {MODEL} {path} --out {tmp_path / 'mean.pt'}"),
    ):
        with pytest.raises(LevtError, match=r"NaN or infinite weights, in network\.repeat"):
            use()


@pytest.mark.parametrize("name", ["train.en-de.de.bin", "train.en-de.en.idx", "valid.en-de.mt.idx"])
@pytest.mark.parametrize("size", [0, 20, -4])
def test_prepared_data_that_was_cut(name, size, own_data, tmp_path):
    (own_data / name).write_bytes((own_data / name).read_bytes()[:size])
    with pytest.raises(LevtError, match=f"{name} is cut short"):
        train(own_data, tmp_path, "--draft-lang mt")


def test_no_room_for_an_output(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MODEL.stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(LevtError, match=r"Cannot write .*mean\.pt: File too large"):
            levt(f"average {MODEL} --out {tmp_path / 'mean.pt'}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_that_is_unreadable_or_old_is_not_called_truncated(data, tmp_path):
    with pytest.raises(LevtError, match=r"Cannot read the checkpoint .*: Is a directory"):
        levt(f"average {tmp_path} --out {tmp_path / 'mean.pt'}")
    old = tmp_path / "old.pt"
    torch.save(torch.load(MODEL), old, _use_new_zipfile_serialization=False)
    assert fairseq_levt.load(old, data).translate(["twelve"])[0].text == "zwölf"
    torch.save(torch.load(MODEL) | {"code": os.getcwd}, old, _use_new_zipfile_serialization=False)
    with pytest.raises(LevtError, match=r"from before 1\.6, and carries code"):
        fairseq_levt.load(old, data)


def test_a_corpus_of_long_lines(tmp_path):
    for language in ("en", "de"):
        (tmp_path / f"text.{language}").write_text(("one two three " * 400 + "\n") * 3)
    assert "train: 3 pairs" in levt(
        f"prepare -s en -t de --train {tmp_path}/text --out {tmp_path}/out"
    )


@pytest.mark.parametrize("name", ["text", "pairs.tsv", "pairs.tsv.gz", "headed.TSV", "sheet.tsv"])
def test_gzip_and_tables_give_the_same_data(name, corpus, data, tmp_path):
    sides = {language: lines_of(corpus / f"test.{language}") for language in ("en", "de")}
    for language, lines in sides.items():
        (tmp_path / f"text.{language}.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    table = "".join(
        f"{source}\t{target}\r\n" for source, target in zip(*sides.values(), strict=True)
    )
    (tmp_path / "pairs.tsv").write_text(table, "utf-8")
    (tmp_path / "pairs.tsv.gz").write_bytes(gzip.compress(table.encode()))
    quoted = (f'"{de}"\t"{en}"\n' for en, de in zip(*sides.values(), strict=True))
    (tmp_path / "sheet.tsv").write_text('"Target"\t"Source"\n' + "".join(quoted), "utf-8")
    (tmp_path / "headed.TSV").write_text(f"EN\tDE\n{table}", "utf-8-sig")
    levt(f"prepare -s en -t de --test {tmp_path / name} {VOCABULARY} --out {tmp_path / 'out'}")
    for side in ("test.en-de.en.bin", "test.en-de.de.bin"):
        assert (tmp_path / "out" / side).read_bytes() == (data / side).read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", b"one\teins\ntwo\n", "line 2 has 1 columns; give 2"),
        ("a.tsv", b"one\teins\tun\n", "line 1 has 3 columns; give 2"),
        ("a.tsv", gzip.compress(b"one\teins\n"), "is compressed"),
        ("a.tsv.gz", gzip.compress(b"one\teins\n")[:-6], "is cut short"),
    ],
    ids=range(4),
)
def test_a_bad_table(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LevtError, match=message):
        levt(f"prepare -s en -t de --test {tmp_path / name} {VOCABULARY} --out {tmp_path / 'out'}")


def test_post_processing_does_not_teach_the_dictionary_words_that_the_model_lacks(data):
    flags = f"{data} {PLUGIN} --path {MODEL} --cpu --post-process sentencepiece --constraints"
    text = "▁twelve\n▁twelve\tzwölf\n▁twelve\n"
    output = fairseq("interactive", flags, text.encode())
    assert [fields[-1] for fields in rows(output, "H")] == ["zwölf", "", "zwölf"]


def test_a_score_does_not_depend_on_a_neighbours_terms(data):
    flags = "--constraints unordered --buffer-size 2 --batch-size 2"
    alone, beside = (
        interactive(data, text, flags) for text in ("twelve", "twelve\none two\tzwei\teins")
    )
    assert rows(alone, "H")[0] == rows(beside, "H")[0]
    assert texts(alone) == ["zwölf"]
