"""`fairseq-levt evaluate`: its figures are sacreBLEU's, for a model or for a file."""

import json
import re

import pytest
from sacrebleu.metrics import BLEU, CHRF, TER

from fairseq_levt import LevtError
from tests.commands import EXPORTED, finish, levt, lines_of, start

FOLDER = EXPORTED / "model"


def evaluate(flags, stdin=b""):
    return json.loads(levt(f"evaluate {flags} --json", stdin))


@pytest.fixture
def files(corpus):
    return f"--input {corpus / 'test.en'} --reference {corpus / 'test.de'}"


def test_scores_intervals_and_signatures_are_sacrebleus(corpus):
    outputs, references = lines_of(corpus / "train.mt"), lines_of(corpus / "train.de")
    report = evaluate(f"--translations {corpus / 'train.mt'} --reference {corpus / 'train.de'}")
    for name, metric in {"bleu": BLEU(), "chrf": CHRF(word_order=2)}.items():
        own, score = report[name], metric.corpus_score(outputs, [references])
        assert own["score"] == pytest.approx(score.score)
        assert own["signature"] == str(metric.get_signature())
        resampled = metric.corpus_score(outputs, [references], n_bootstrap=1000)
        margin = float(re.search(r"± ([\d.]+)", str(resampled))[1])
        low, high = own["interval"]
        assert low < own["score"] < high and (high - low) / 2 == pytest.approx(margin, abs=0.1)
    ratio = BLEU().corpus_score(outputs, [references]).ratio
    assert report["length_ratio"] == pytest.approx(ratio) and ratio < 0.9
    assert report["speed"] is report["drafts"] is None


def test_a_model_is_scored_on_what_translate_writes(corpus, files, tmp_path):
    report = evaluate(f"{FOLDER} {files} --max-length 4 --output {tmp_path / 'out'}")
    expected = levt(f"translate {FOLDER} --input {corpus / 'test.en'} --max-length 4")
    assert lines_of(tmp_path / "out") == expected.splitlines()
    assert max(len(line.split()) for line in expected.splitlines()) == 4
    speed = report.pop("speed")
    assert speed["lines_per_second"] == pytest.approx(21 / speed["seconds"])
    again = evaluate(f"--translations - --reference {corpus / 'test.de'}", expected.encode())
    assert again == report | {"speed": None}


def test_unknown_words_are_in_neither_the_training_targets_nor_their_own_source(tmp_path):
    texts = {
        "train": "L'été est là.\nconstruire",
        "sources": "Obama builds 3\nsummer",
        "outputs": "Obama constru 3\nl'Été Obama",
        "references": "Obama construit\nl'été est là, l'été",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    flags = "--translations {0}/outputs --reference {0}/references --training-targets {0}/train"
    report = evaluate(f"{flags} --input {{0}}/sources".format(tmp_path))
    assert report["unknown_words"] == {"outputs": 2 / 5, "references": 1 / 8}
    with pytest.raises(LevtError, match="needs the sources"):
        evaluate(flags.format(tmp_path))


def test_a_models_unknown_words_are_counted(files, tmp_path):
    (tmp_path / "train").write_text("nichts")
    report = levt(f"evaluate {FOLDER} {files} --training-targets {tmp_path / 'train'}")
    assert re.search(r"Unknown +\d\d+\.\d\d% +of the words \(100.00% in the references", report)


def test_ter_covers_the_lines_that_have_a_draft(tmp_path):
    texts = {
        "drafts": ["a b x d", "a b c d", "", "a b C d"],
        "outputs": ["a b c d", "a b", "y y y y", "a b C d"],
        "references": ["a b c d"] * 4,
    }
    for name, lines in texts.items():
        (tmp_path / name).write_text("\n".join(lines))
    flags = "--translations {0}/outputs --drafts {0}/drafts --reference {0}/references"
    drafts = evaluate(flags.format(tmp_path))["drafts"]
    assert (drafts["lines"], drafts["better"], drafts["worse"]) == (3, 1, 1)
    assert drafts["ter_before"]["score"] == pytest.approx(100 * 2 / 12)
    assert drafts["ter_after"]["score"] == pytest.approx(100 * 3 / 12)


def test_a_models_drafts_come_from_a_file_or_a_memory(corpus, files, tmp_path):
    drafts, references = lines_of(corpus / "test.mt"), lines_of(corpus / "test.de")
    scores = evaluate(f"{FOLDER} {files} --drafts {corpus / 'test.mt'}")["drafts"]
    expected = TER(case_sensitive=True).corpus_score(drafts, [references]).score
    assert scores["ter_after"]["score"] < scores["ter_before"]["score"] == pytest.approx(expected)
    (tmp_path / "memory.tsv").write_text(f"{lines_of(corpus / 'test.en')[0]}\tnull\n")
    memory = f"--memory {tmp_path / 'memory.tsv'} --match-threshold 1"
    table = levt(f"evaluate {FOLDER} {files} {memory}")
    assert "Drafts            1 " in table and "TER before   100.00" in table


def test_several_references_and_the_tokeniser_of_their_language(tmp_path):
    for name, text in {"out": "今天天气很好", "a.zh": "明天会下雨", "b.zh": "今天天气很好"}.items():
        (tmp_path / name).write_text(text, "utf-8")
    references = f"--reference {tmp_path}/b.zh --reference {tmp_path}/a.zh"
    flags = f"--translations {tmp_path}/out {references}"
    report = evaluate(f"{flags} --drafts {tmp_path / 'a.zh'}")
    assert report["bleu"]["score"] == pytest.approx(100)
    assert report["bleu"]["signature"].startswith("nrefs:2|case:mixed|eff:no|tok:zh")
    assert report["drafts"]["ter_after"]["signature"].endswith("|words:zh")
    assert "tok:13a" in evaluate(f"{flags} -t de")["bleu"]["signature"]


def test_a_refused_line_fails_the_run(tmp_path):
    (tmp_path / "references").write_text("zwölf\neins\n", "utf-8")
    with pytest.raises(LevtError, match=r"(?s)line 2 is not UTF-8.*1 of the lines"):
        evaluate(f"{FOLDER} --input - --reference {tmp_path / 'references'}", b"twelve\n\xff\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--reference two", "either a MODEL"),
        ("MODEL --translations two --reference two", "either a MODEL"),
        ("MODEL --reference two", "add --input"),
        ("MODEL --input one --reference two", "one has 1 lines but two has 2"),
        ("MODEL --input empty --reference empty", "empty is empty"),
        ("MODEL --input two --reference blank", "blank has no text"),
        ("MODEL --input two --reference missing", "Cannot read missing"),
        ("MODEL --input two --reference two --drafts one", "a draft for each line"),
        ("MODEL --input two --reference two --output one", "add --overwrite"),
        ("MODEL --input two --reference two --overwrite", "needs --output"),
        ("MODEL --input x.po --reference two", "plain lines"),
        ("--translations two --reference two --reference one", "two has 2 lines but one has 1"),
        ("--translations two --reference two --drafts one", "two has 2 lines but one has 1"),
        ("--translations two --reference two --blank-penalty 0", "--blank-penalty is for a model"),
    ],
)
def test_bad_input_is_refused(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"empty": "", "one": "a\n", "two": "a\nb\n", "blank": "\n \n"}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(LevtError, match=message):
        evaluate(flags.replace("MODEL", str(FOLDER)))


def test_an_exported_model_needs_no_torch(files, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('There is no torch.')")
    process = start(
        "fairseq_levt", f"evaluate {FOLDER} {files} --cpu", {"PYTHONPATH": str(tmp_path)}
    )
    assert "chrF++" in finish(process)
