import os
import signal
import unicodedata

import pytest
import sentencepiece
import torch

import fairseq_levt
from fairseq_levt import LevtError, cli
from fairseq_levt.cli import prepare
from fairseq_levt.files import prepared
from fairseq_levt.ops import workers
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.data import encoding
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.text.markup.spans import MASKED_KINDS
from fairseq_levt.text.subwords.tokenizer import Tokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import EOS
from fairseq_levt.translation.exported.folder import read_model
from tests.commands import EXPORTED, MODEL, STORED, STORED_PRETRAINED, generate, levt, texts, train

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
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with monkeypatch.context() as patch, pytest.raises(LevtError, match="interrupted"):
        write = prepare.SplitEncoder.write

        def write_and_press_ctrl_c(*arguments):
            result = write(*arguments)
            signal.raise_signal(signal.SIGINT)
            return result

        patch.setattr(prepare.SplitEncoder, "write", write_and_press_ctrl_c)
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


def prepared_text(data, name):
    vocabulary = Vocabulary(prepared.read_symbols(data / "dict.en.txt"))
    return list(map(vocabulary.text, prepared.read_sentences(data / f"{name}.idx")))


def table(path, *pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return path


def test_repeated_corpora_are_joined_and_filtered(tmp_path):
    first = table(
        tmp_path / "first.tsv",
        ("one two", "eins zwei"),
        ("one  two ", "eins zwei"),
        ("one two", "eins, zwei"),
        ("six", "sechs"),
        ("a b c d e", "a b c d"),
        ("a b c d", "a b c d"),
        ("ten thousand", "zehn " + "tausend" * 8),
        ("thousand" * 8 + " ten", "zehn tausend"),
        ("", "leer"),
    )
    second = table(tmp_path / "second.tsv", ("one two", "eins zwei"), ("four five", "vier fünf"))
    report = levt(
        f"prepare -s en -t de --train {first} --train {second} --valid {first} --valid {second} "
        f"--drop-duplicates --min-words 2 --max-words 4 --max-ratio 2 --out {tmp_path}/data"
    )
    assert report.splitlines()[0] == (
        "train: 4 pairs, 1 dropped for an empty side, 2 dropped for length, "
        "2 dropped for length ratio, 2 dropped as duplicates"
    )
    assert f"  {second}: 1 pairs, 1 dropped as duplicates\nvalid: 11 pairs\n" in report
    targets = prepared_text(tmp_path / "data", "train.en-de.de")
    assert targets == ["eins zwei", "eins, zwei", "a b c d", "vier fünf"]


def test_the_ratio_is_judged_by_each_corpuss_own_languages(tmp_path):
    wordy = table(tmp_path / "wordy.tsv", *[("a" * 30, "b" * 150)] * 3, ("a" * 30, "b" * 30))
    even = table(tmp_path / "even.tsv", *[("c" * 30, "d" * 30)] * 5)
    levt(f"prepare -s en -t de --train {wordy} --train {even} --max-ratio 2 --out {tmp_path}/data")
    assert prepared_text(tmp_path / "data", "train.en-de.de") == ["b" * 150] * 3 + ["d" * 30] * 5


def test_a_filter_needs_training_text(corpus, tmp_path):
    with pytest.raises(LevtError, match="--drop-duplicates applies only to --train"):
        levt(
            f"prepare -s en -t de --test {corpus}/test --vocab-from {STORED}/data "
            f"--drop-duplicates --out {tmp_path}/data"
        )


def test_links_follow_the_kept_pairs_of_each_corpus(tmp_path):
    first = table(tmp_path / "a.tsv", ("one two", "eins zwei"), ("one two", "eins zwei"))
    second = table(tmp_path / "b.tsv", ("one two", "zwei eins"))
    (tmp_path / "a.tsv.links").write_text("0-0 0-1\n0-0 1-1\n")
    (tmp_path / "b.tsv.links").write_text("1-0 1-1\n")
    levt(
        f"prepare -s en -t de --train {first} --train {second} --drop-duplicates "
        f"--alignments links --vocab-from {STORED}/data --out {tmp_path}/data"
    )
    labels = prepared.read_sentences(tmp_path / "data" / "train.en-de.fertility.idx")
    assert labels == [[2, 0], [0, 2]]


def test_workers_change_no_byte_and_a_log_gets_no_bars(tmp_path, monkeypatch, capsys):
    english = "".join(f"open <b>file</b> {n} {'now ' * (n % 7)}\n" for n in range(120))
    monkeypatch.setattr(encoding, "_CACHED_WORDS", 3)
    for cores, rows in ((1, 1000), (3, 7)):
        monkeypatch.setattr(workers, "usable_cores", lambda cores=cores: cores)
        monkeypatch.setattr(encoding, "_ROWS_IN_A_CHUNK", rows)
        run(tmp_path / str(cores), english, english.upper(), "--protect all --matches")
    assert contents(tmp_path / "3") == contents(tmp_path / "1")
    protection = prepared.read_protection(tmp_path / "3" / "data")
    assert protection.rare == ("code", "lone", "url", "unnumbered", "field")
    text = f"{tmp_path}/1/text"
    assert not cli.main(f"prepare -s en -t de --train {text} --out {tmp_path}/data".split())
    assert not capsys.readouterr().err


def test_a_killed_worker_is_an_error(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    with pytest.raises(LevtError, match="A worker process was killed"):
        list(workers.parallel_map(os._exit, [1, 1]))


@pytest.mark.parametrize(
    "options", [{}, {"split_by_whitespace": False}, {"add_dummy_prefix": False}]
)
def test_lines_get_the_tokenizers_own_pieces(options, tmp_path):
    lines = ["one two one two", "a\u00a0b  ▁ é😀 <s>", "", "e\u0301 two"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines * 9),
        model_prefix=tmp_path / "spm",
        model_type="bpe",
        vocab_size=40,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    tokenizer = Tokenizer(tmp_path / "spm.model")
    vocabulary = Vocabulary([*prepared.SPECIAL_SYMBOLS, *tokenizer.vocabulary()])
    expected = [[*map(vocabulary.index, tokenizer.pieces(line)), EOS] for line in lines]
    tokens, lengths = encoding.LineEncoder(tokenizer, vocabulary)(lines)
    assert tokens.tolist() == [token for line in expected for token in line]
    assert lengths == list(map(len, expected))


def test_a_large_corpus_is_sampled_throughout_and_repeatably(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "_VOCABULARY_SAMPLE", 40)
    text = "".join(f"{chr(0x4E00 + number)}\n" for number in range(200))
    for name in ("first", "again"):
        run(tmp_path / name, text, text)
    assert contents(tmp_path / "first") == contents(tmp_path / "again")
    data = tmp_path / "first" / "data"
    learned = set(text.split()) & set(prepared.read_symbols(data / "dict.en.txt"))
    assert len(learned) == 40
    assert max(learned) > chr(0x4E00 + 150)
    assert prepared_text(data, "train.en-de.en") == text.split()


@pytest.mark.parametrize(
    "model",
    [EXPORTED / "model", STORED.parent / "exported-v2" / "fast", STORED_PRETRAINED / "exported"],
)
def test_an_exported_model_lends_its_vocabulary(model, tmp_path):
    run(tmp_path, flags=f"--vocab-from {model}")
    own = read_model(model, "cpu")
    for language, vocabulary in (("en", own.source), ("de", own.target)):
        dictionary = TextDictionary.load(str(tmp_path / "data" / f"dict.{language}.txt"))
        assert dictionary.digest() == vocabulary.digest()
    assert contents(tmp_path)[own.tokenizer.path.name] == own.tokenizer.path.read_bytes()
    assert prepared_text(tmp_path / "data", "train.en-de.de") == GERMAN.splitlines()


def test_a_repeated_symbol_keeps_its_place(tmp_path):
    symbols = [*prepared.SPECIAL_SYMBOLS, "a", "\u00a0", "a", "<unk>", "b"]
    prepared.write_symbols(tmp_path / "dict.txt", symbols)
    assert TextDictionary.load(str(tmp_path / "dict.txt")).symbols == symbols


def test_a_model_lends_its_protected_spans(tmp_path):
    run(tmp_path, "<b>a</b>\n" * 100, "<b>b</b>\n" * 100, "--protect tags,fields")
    checkpoint = train(tmp_path / "data", tmp_path / "run", "--disable-validation")
    levt(f"export {checkpoint} --data {tmp_path}/data --int8 --out {tmp_path}/model")
    flags = f"--vocab-from {tmp_path}/model"
    run(tmp_path / "same", "<i>a</i>\n", "<i>b</i>\n", flags)
    old, new = tmp_path / "data", tmp_path / "same" / "data"
    assert prepared.read_protection(new) == prepared.read_protection(old)
    assert prepared_text(new, "train.en-de.de") == prepared_text(old, "train.en-de.de")[:1]
    run(tmp_path / "more", flags=f"{flags} --protect all")
    assert prepared.read_protection(tmp_path / "more" / "data").kinds == MASKED_KINDS
    with pytest.raises(LevtError, match=r"protects tags,fields.*give --protect tags,urls,fields"):
        run(tmp_path / "fewer", flags=f"{flags} --protect tags,urls")
