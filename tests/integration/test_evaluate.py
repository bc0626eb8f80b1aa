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
    assert again == report | {"name": "-", "speed": None, "iterations": None}
    lines = levt(f"translate {FOLDER} --input {corpus / 'test.en'} --max-length 4 --json")
    steps = [json.loads(line)["steps"] for line in lines.splitlines()]
    assert report["iterations"] == pytest.approx(sum(steps) / 21) and any(steps)


def test_systems_share_a_table_and_are_tested_against_the_first(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    right, wrong = lines_of(corpus / "train.de"), lines_of(corpus / "train.mt")
    # The first two have their errors in other lines, but are equally good.
    for name, is_wrong in {"even": (1, 0), "odd": (0, 1), "better": (1, 0, 0, 0)}.items():
        pairs = enumerate(zip(right, wrong, strict=True))
        lines = (pair[is_wrong[row % len(is_wrong)]] for row, pair in pairs)
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    names = ["even", "odd", "better", "even"]
    flags = " ".join(f"--translations {name}" for name in names)
    flags += f" --reference {corpus / 'train.de'}"
    systems = evaluate(flags)["systems"]
    assert [system["name"] for system in systems] == names
    for metric in ("bleu", "chrf"):
        first, odd, better, same = (system[metric]["p_value"] for system in systems)
        assert first is None and odd > 0.05 and better == 1 / 1001 and same == 1
    alone = evaluate(f"--translations odd --reference {corpus / 'train.de'}")
    assert alone["bleu"] == systems[1]["bleu"] | {"p_value": None}
    row = levt(f"evaluate {flags}").splitlines()[3].split()
    assert row[:2] == ["better", f"{systems[2]['bleu']['score']:.2f}"] and "0.001" in row


def test_a_model_is_compared_with_files(corpus, files):
    model, other = evaluate(f"{FOLDER} {files} --translations {corpus / 'test.mt'}")["systems"]
    assert model["iterations"] and other["iterations"] is None
    assert model["bleu"]["score"] > other["bleu"]["score"] and other["bleu"]["p_value"] < 0.05
    assert "Iterations" in levt(f"evaluate {FOLDER} {files} --translations {corpus / 'test.mt'}")


def test_repeated_words_and_scores_by_length(tmp_path):
    long = " ".join(f"w{number}" for number in range(60))
    outputs = ["Le le chat dort dort... 7 7", "dort bien", long]
    references = ["Nous nous levons, 7 fois", "dort bien", long]
    for name, lines in {"outputs": outputs, "references": references}.items():
        (tmp_path / name).write_text("\n".join(lines))
    report = evaluate(f"--translations {tmp_path}/outputs --reference {tmp_path}/references")
    assert report["repeated_words"] == {"outputs": 2 / 67, "references": 1 / 66}
    short, rest = report["by_length"]
    assert rest == {
        "shortest": 51,
        "longest": None,
        "lines": 1,
        "bleu": pytest.approx(100),
        "chrf": 100,
    }
    expected = CHRF(word_order=2).corpus_score(outputs[:2], [references[:2]]).score
    assert (short["longest"], short["lines"], short["chrf"]) == (10, 2, pytest.approx(expected))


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
        ("MODEL --input two --translations one --reference two", "two has 2 lines but one has 1"),
        ("--translations two --translations one --reference two", "two has 2 lines but one has 1"),
        ("MODEL --input two --reference two --output a --output b", "--output takes only one"),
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
