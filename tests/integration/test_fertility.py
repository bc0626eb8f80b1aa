import shutil
import sys

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.plugin.checkpoints.loading import load_model
from tests.commands import (
    MODEL,
    SIZE_FLAGS,
    STORED,
    generate,
    interactive,
    levt,
    lines_of,
    rows,
    texts,
    train,
)
from tests.training_effects import assert_changes_the_weights

FLAGS = f"--arch fertility_nat_tiny --criterion fertility_loss {SIZE_FLAGS}"
NOISY = "--fertility-decoding noisy --iter-decode-with-beam 6 --iter-decode-with-external-reranker"
CPU = torch.device("cpu")


def prepare(corpus, out, flags):
    splits = " ".join(
        f"--{s} {corpus / s}" for s in ("train", "valid", "test") if (corpus / f"{s}.en").exists()
    )
    levt(f"prepare -s en -t de {splits} --vocab-from {STORED / 'data'} --out {out} {flags}")
    return out


def items(data, split="train"):
    task, _ = load_model(MODEL, data, CPU)
    task.load_dataset(split)
    return [task.dataset(split)[row] for row in range(len(task.dataset(split)))]


def assert_add_up(found):
    for item in found:
        assert len(item["fertility"]) == len(item["source"])
        assert item["fertility"].sum() == len(item["target"]) - 1


@pytest.fixture(scope="module")
def aligned(corpus, tmp_path_factory):
    """Each word goes with the word in its place."""
    folder = shutil.copytree(corpus, tmp_path_factory.mktemp("aligned") / "corpus")
    for split in ("train", "valid"):
        pairs = zip(*(lines_of(folder / f"{split}.{side}") for side in ("en", "de")), strict=True)
        links = [
            " ".join(f"{i}-{i}" for i in range(min(len(s.split()), len(t.split()))))
            for s, t in pairs
        ]
        (folder / f"{split}.links").write_text("\n".join(links))
    return prepare(folder, folder.parent / "data", "--alignments links --draft mt")


@pytest.fixture(scope="module")
def model(aligned, tmp_path_factory):
    return train(aligned, tmp_path_factory.mktemp("fertility"), "--max-update 60", FLAGS)


def small_corpus(folder, links):
    (folder / "train.en").write_text("one two\n\nthree four\n")
    (folder / "train.de").write_text("eins und zwei\ndrei\nvier\n")
    (folder / "train.links").write_bytes(links)
    return folder


@pytest.mark.parametrize(
    "links", [b"0-0 1-1 1-2\n\n1-0\n", b"\xef\xbb\xbf1-2\t1-1 0-0 \r\n \r\n1-0"]
)
def test_pharaoh_files_follow_the_pairs_that_are_kept(links, tmp_path):
    data = prepare(small_corpus(tmp_path, links), tmp_path / "data", "--alignments links")
    assert [item["fertility"].tolist() for item in items(data)] == [[1, 2, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("links", "message"),
    [
        (b"0-0\n\n0-1\n", r"train.links, line 3: the link 0-1 does not fit 2 source and 1 target"),
        (b"0:0\n\n\n", r"line 1: '0:0' is not a link"),
        (b"0-0\n", "has 3 lines but .* has 1"),
    ],
)
def test_a_bad_pharaoh_file_is_named_and_nothing_is_written(links, message, tmp_path):
    with pytest.raises(LevtError, match=message):
        prepare(small_corpus(tmp_path, links), tmp_path / "data", "--alignments links")
    assert not (tmp_path / "data").exists()


def test_the_aligner_labels_real_and_distilled_targets(corpus, teacher, tmp_path):
    pytest.importorskip("eflomal")
    data = prepare(corpus, tmp_path / "data", "--align")
    real = items(data)
    assert_add_up(real + items(data, "valid"))
    # Number words translate one to one, but for a German "und".
    assert torch.cat([item["fertility"][:-1] for item in real]).eq(1).float().mean() > 0.6
    levt(
        f"distill {data} --teacher {teacher} --beam 1 --max-len-b 5 --cpu --out {tmp_path / 'out'}"
    )
    distilled = items(tmp_path / "out")
    assert_add_up(distilled)
    assert [len(item["target"]) for item in distilled] != [len(item["target"]) for item in real]


def test_a_missing_aligner_is_named_before_any_work(
    corpus, aligned, teacher, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "eflomal", None)
    with pytest.raises(LevtError, match="--align needs eflomal"):
        prepare(corpus, tmp_path / "data", "--align")
    with pytest.raises(LevtError, match="has fertilities, so making them again needs eflomal"):
        levt(f"distill {aligned} --teacher {teacher} --cpu --out {tmp_path / 'out'}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "shared"),
    [
        ("--copying uniform", ""),
        ("--no-share-embeddings", ""),
        ("--no-self-masking", ""),
        ("--no-positional-attention", ""),
        ("--bf16", ""),
        ("--reverse-kl-teacher {teacher}", ""),
        ("--reverse-kl-weight 1", "--reverse-kl-teacher {teacher} --copying uniform"),
    ],
)
def test_trains_and_decodes_with(flags, shared, aligned, teacher, tmp_path, logged):
    flags, shared = (each.format(teacher=teacher) for each in (flags, shared))
    path = assert_changes_the_weights(aligned, tmp_path, flags, FLAGS, logged, shared)
    assert len(texts(generate(aligned, "--max-len-b 20", path))) == 21
    assert torch.load(path)["criterion"] is None


def test_the_encoder_starts_as_the_teachers(aligned, teacher, tmp_path):
    copy = shutil.copy(teacher, tmp_path / "teacher.pt")
    with pytest.raises(LevtError, match=r"another shape; give --encoder-normalize-after\."):
        train(aligned, tmp_path, f"--encoder-from {copy}", FLAGS)
    path = train(
        aligned, tmp_path, f"--encoder-from {copy} --encoder-normalize-after --lr 0", FLAGS
    )
    copy.unlink()  # The student's checkpoint stands alone.
    ours, theirs = (load_model(each, aligned, CPU)[1] for each in (path, teacher))
    source = items(aligned)[0]["source"][None]
    expected = theirs.encoder(source)["encoder_out"][0][:, 0]
    torch.testing.assert_close(ours.network.encoder(source)[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("flags", ["", "--fertility-decoding argmax"])
def test_one_step_by_either_command(flags, aligned, corpus, model):
    output = generate(aligned, f"{flags} --print-step --retain-iter-history", model)
    assert rows(output, "I") == [["1"]] * 21
    typed = interactive(aligned, (corpus / "test.en").read_text() + "\n", flags, model)
    assert texts(typed) == [*texts(output), ""]


def test_noisy_decoding_never_scores_below_its_plain_candidate(aligned, model, teacher):
    plain, noisy = (
        [float(score) for score, _ in rows(generate(aligned, flags, f"{model}:{teacher}"), "H")]
        for flags in ("--iter-decode-with-external-reranker", NOISY)
    )
    assert all(many >= one - 1e-4 for one, many in zip(plain, noisy, strict=True))
    assert sum(noisy) > sum(plain) + 0.1


def test_drafts_and_terms_are_refused(aligned, model, caplog):
    translator = fairseq_levt.load(model, aligned, device="cpu")
    for given in ({"drafts": ["eins"]}, {"terms": [["eins"]]}):
        with pytest.raises(LevtError, match="takes no draft, terms or prefix"):
            translator.translate(["one"], **given)
    with pytest.raises(LevtError, match=r"Line \d+ is refused: the fertility model"):
        generate(aligned, "--draft-lang mt", model)
    assert texts(interactive(aligned, "one\teins", "--constraints", model)) == [""]
    assert "takes no draft, terms or prefix" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--iter-decode-max-iter 10", "--iter-decode-max-iter does not apply to the fertility"),
        ("--fertility-decoding noisy", "takes all of"),
        ("--iter-decode-with-beam 3", "takes all of"),
        ("--score-reference", "cannot rescore"),
    ],
)
def test_refuses(flags, message, aligned, model):
    with pytest.raises(LevtError, match=message):
        generate(aligned, flags, model)


def test_data_without_fertilities_gets_the_cure(data, tmp_path):
    with pytest.raises(LevtError, match="with --align or --alignments"):
        train(data, tmp_path, model=FLAGS)
