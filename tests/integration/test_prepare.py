import unicodedata

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.cli import prepare
from fairseq_levt.plugin.checkpoints.loading import load_model
from tests.commands import MODEL, STORED, generate, levt, texts

ENGLISH, GERMAN = "five cafés\ntwelve <s> m²\nsix\n", "fünf Cafés\nzwölf <unk> 😀\nsechs\n"


def run(folder, english=ENGLISH, german=GERMAN, flags=""):
    folder.mkdir(exist_ok=True)
    for language, text in (("en", english), ("de", german)):
        (folder / f"text.{language}").write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
    return levt(
        f"prepare -s en -t de --train {folder}/text --test {folder}/text "
        f"--out {folder}/data {flags}"
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder / "data").iterdir()}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "  \r\n").rstrip(),
        lambda text: unicodedata.normalize("NFD", text),
        *(
            lambda text, space=space: text.replace(" ", space, 1)
            for space in "\t\u2009\r\x85\u2028"
        ),
    ],
)
def test_text_as_people_save_it_gives_the_same_bytes(resave, tmp_path):
    run(tmp_path / "clean")
    run(tmp_path / "saved", ENGLISH, resave(GERMAN))
    assert contents(tmp_path / "saved") == contents(tmp_path / "clean")


def test_empty_sides_are_dropped_from_training_only(tmp_path):
    report = run(
        tmp_path, "one\n\nm² ™\nfour\n", "eins\nzwei\n… 😀\n \n", f"--vocab-from {STORED / 'data'}"
    )
    assert "train: 2 pairs, 2 dropped for an empty side\ntest: 4 pairs\n" in report
    task, _ = load_model(MODEL, tmp_path / "data", torch.device("cpu"))
    task.load_dataset("train")
    pairs = [
        [task.tgt_dict.text(task.dataset("train")[row][side]) for side in ("source", "target")]
        for row in range(2)
    ]
    assert pairs == [["one", "eins"], ["m² ™", "… 😀"]]
    assert [bool(text) for text in texts(generate(tmp_path / "data"))] == [True, False, True, True]


def test_the_vocabulary_has_the_size_asked_for(corpus, tmp_path):
    assert "vocabulary of 320" in levt(
        f"prepare -s en -t de --train {corpus}/train --vocab-size 320 --out {tmp_path}/data"
    )


@pytest.mark.parametrize(
    ("german", "flags", "message"),
    [
        ("a\nb\n", "", r"text.en has 3 lines but .*text.de has 2"),
        ("a\nfünf\nb\n".encode("cp1252"), "", "text.de, line 2 is not UTF-8"),
        (b"a\n" + b"x" * 10**7 + b"\nb\n", "", "line 2 is longer than the limit"),
        ("\n\n\n", "", "hold no pair of sentences"),
        (GERMAN, "--draft mt", "Cannot read .*text.mt"),
        (GERMAN, "--draft de", "different suffixes"),
        (GERMAN, "--draft pt-BR", "such as pt_BR"),
        (GERMAN, "--vocab-size 100", "--vocab-size must exceed"),
        (GERMAN, f"--vocab-from {STORED}", "has no spm.model"),
        (GERMAN, f"--vocab-from {MODEL}", "give the data that it trained on"),
        (GERMAN, "--vocab-from nowhere", "nowhere"),
        (GERMAN, "--max-ratio 0.5", "give more than 1"),
        (GERMAN, "--max-ratio nan", "give more than 1"),
        (GERMAN, "--min-words 3 --max-words 2", "leaves no pair"),
        (GERMAN, "--min-words 9", r"No pair is left \(0 pairs, 3 dropped for length\)"),
    ],
    ids=range(15),
)
def test_bad_input_leaves_nothing_behind(german, flags, message, tmp_path):
    with pytest.raises(LevtError, match=message):
        run(tmp_path, german=german, flags=flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["text.de", "text.en"]


def test_overwrites_only_when_told_and_only_prepared_data(tmp_path, monkeypatch):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(LevtError, match="add --overwrite"):
        run(tmp_path, german="a\nb\nc\n")
    with monkeypatch.context() as patch, pytest.raises(LevtError, match="interrupted"):
        patch.setattr(
            prepare.SplitEncoder, "write", lambda *arguments: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        run(tmp_path, german="a\nb\nc\n", flags="--overwrite")
    assert contents(tmp_path) == before
    run(tmp_path, german="a\nb\nc\n", flags="--overwrite")
    assert contents(tmp_path) != before
    (tmp_path / "data" / "notes.txt").write_text("mine")
    with pytest.raises(LevtError, match=r"holds notes\.txt"):
        run(tmp_path, flags="--overwrite")


def test_path_and_info():
    assert levt("path").strip() == fairseq_levt.__path__[0]
    fairseq_levt.ops.align(
        torch.ones(1, 1, dtype=torch.long), torch.ones(1, 1, dtype=torch.long), 0
    )
    assert f"torch         {torch.__version__}" in levt("info")
    assert "cpu kernels   built" in levt("info")
