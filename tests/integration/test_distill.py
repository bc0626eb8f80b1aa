import pytest
import torch

from fairseq_levt import LevtError, cli
from fairseq_levt.cli import parts
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.data import distillation
from tests.commands import MODEL, generate, levt, lines_of, rows, texts, train


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "PART_SENTENCES", 100)


@pytest.fixture
def distill(data, teacher, tmp_path):
    return lambda name, flags="": levt(
        f"distill {data} --teacher {teacher} --beam 2 --max-len-b 20 "
        f"--out {tmp_path / name} {flags}"
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def whole_outputs(data, teacher, split):
    """The teacher's translations, with None for those that reach the limit."""
    output = generate(data, f"--gen-subset {split} --beam 2 --max-len-b 20", teacher)
    lengths = (len(scores.split()) - 1 for (scores,) in rows(output, "P"))
    return [t if length < 20 else None for t, length in zip(texts(output), lengths, strict=True)]


def test_targets_are_the_teachers_in_order_and_the_rest_is_untouched(
    distill, corpus, data, teacher, tmp_path
):
    distill("out")
    whole = whole_outputs(data, teacher, "train")
    expected = [own or real for own, real in zip(whole, lines_of(corpus / "train.de"), strict=True)]
    assert [
        text for (text,) in rows(generate(tmp_path / "out", "--gen-subset train"), "T")
    ] == expected
    before, after = contents(data), contents(tmp_path / "out")
    assert {name for name in after if after[name] != before[name]} == {
        "train.en-de.de.bin",
        "train.en-de.de.idx",
    }
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    with pytest.raises(LevtError, match="add --overwrite"):
        distill("out")


def test_an_output_that_reaches_the_limit_keeps_its_real_target(distill, corpus, tmp_path):
    assert "403 keep their real targets, if any: 403 reached" in distill("out", "--max-len-b 1")
    output = generate(tmp_path / "out", "--gen-subset train --iter-decode-max-iter 1")
    assert [text for (text,) in rows(output, "T")] == lines_of(corpus / "train.de")


def test_a_log_gets_no_progress_bar(data, teacher, tmp_path, capsys):
    flags = f"--teacher {teacher} --beam 1 --max-len-b 2 --out {tmp_path / 'out'}"
    assert cli.main(f"distill {data} {flags}".split()) == 0
    assert "\r" not in capsys.readouterr().err


def test_mixes_in_real_targets_and_carries_drafts(distill, corpus, tmp_path):
    distill("out", "--keep-real --draft-lang mt")
    task, _ = load_model(MODEL, tmp_path / "out", torch.device("cpu"), "mt")
    task.load_dataset("train")
    items = [task.dataset("train")[row] for row in range(len(task.dataset("train")))]
    assert [task.tgt_dict.text(item["target"]) for item in items[403:]] == lines_of(
        corpus / "train.de"
    )
    assert [task.tgt_dict.text(item["draft"]) for item in items] == lines_of(
        corpus / "train.mt"
    ) * 2
    assert train(tmp_path / "out", tmp_path / "model", "--draft-lang mt").exists()


def test_shards_and_interruptions_change_nothing(distill, tmp_path, monkeypatch):
    distill("whole")
    translate, calls = distillation.CheckpointTeacher.__call__, []

    def watched(self, sources, progress):
        calls.append(len(sources))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return translate(self, sources, progress)

    monkeypatch.setattr(distillation.CheckpointTeacher, "__call__", watched)
    assert "other 3 parts" in distill("parts", "--num-shards 2 --shard-id 1")
    with pytest.raises(LevtError, match="interrupted"):
        distill("parts", "--num-shards 2 --shard-id 0")
    assert not (tmp_path / "parts").exists()
    distill("parts", "--num-shards 2 --shard-id 0")
    assert calls == [100] * 5 + [3]  # Only the interrupted part is made twice.
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_parts_of_another_job_are_not_reused(distill):
    distill("out", "--num-shards 2 --shard-id 1")
    assert "other 2 parts" in distill("out", "--num-shards 2 --shard-id 0 --beam 1")


def test_an_edit_model_is_no_teacher(distill):
    with pytest.raises(LevtError, match="give an autoregressive teacher"):
        distill("out", f"--teacher {MODEL}")


def test_sources_without_references_are_added(distill, corpus, data, teacher, tmp_path):
    distill("out", f"--sources {corpus / 'test.en'} --draft-lang mt")
    output = generate(tmp_path / "out", "--gen-subset train --draft-lang mt")
    assert [text for (text,) in rows(output, "S")][403:] == lines_of(corpus / "test.en")
    expected = whole_outputs(data, teacher, "test")
    assert [text for (text,) in rows(output, "T")][403:] == expected
