"""`--finetune-from-model` with an exported folder or a checkpoint, and no --arch."""

import dataclasses
import json
import shutil

import pytest
import torch

from fairseq_levt import LevtError
from fairseq_levt.translation.opening import open_model
from tests.commands import (
    EDIT_FLAGS,
    EXPORTED,
    MODEL,
    PLUGIN,
    SIZE_FLAGS,
    STORED,
    STORED_PRETRAINED,
    fairseq,
    levt,
    train,
)

PACKED = EXPORTED.with_name("exported-v2")
QUICK = "--max-update 1 --disable-validation"
STILL = "--lr 1e-12"  # An update then leaves the weights as they were.


def adapt(data, folder, start, flags="", criterion="levt_loss"):
    return train(
        data, folder, f"--finetune-from-model {start} {QUICK} {flags}", f"--criterion {criterion}"
    )


def export(checkpoint, data):
    levt(f"export {checkpoint} --data {data} --out {checkpoint.parent / 'exported'}")
    return checkpoint.parent / "exported"


def assert_same_network(start, adapted, data):
    before, after = (open_model(path, data, "cpu") for path in (start, adapted))
    configs = [dataclasses.asdict(model.config) for model in (before, after)]
    for config in configs:
        for side in ("encoder", "decoder"):
            del config[side]["dropout"]
    assert configs[0] == configs[1]
    assert before.source_is_draft == after.source_is_draft
    torch.testing.assert_close(after.network.state_dict(), before.network.state_dict())


@pytest.mark.parametrize(
    "start",
    [MODEL, EXPORTED / "model", EXPORTED / "first_pass", PACKED / "float", PACKED / "fast"],
    ids=lambda path: path.name,
)
def test_each_stored_format_gives_its_weights(start, data, tmp_path):
    assert_same_network(start, adapt(data, tmp_path, start, STILL), data)


@pytest.mark.parametrize(
    ("arch", "flags"),
    [
        ("levt", "--no-share-discriminator --no-share-maskpredictor --no-share-embeddings"),
        ("levt", "--share-discriminator-maskpredictor --early-exit 1,1,2 --source-bos"),
        ("levt", "--no-share-maskpredictor --share-decoder-input-output-embed --draft-lang en"),
        ("levt", "--first-pass ctc --first-pass-layers 0 --learn-terms --no-end-positions"),
        ("levt", "--encoder-learned-pos --max-source-positions 50 --activation-fn gelu"),
        ("levt", "--decoder-normalize-after --no-neighbour-heads --no-scale-embedding"),
        ("insertion", "--finalization sequence --slot-distribution conditional --softmaxes 2"),
        ("insertion", "--vocabulary-bias"),
        ("fertility", "--copying uniform --no-self-masking --no-positional-attention"),
        ("fertility", "--copying uniform --encoder-from TEACHER --encoder-normalize-after"),
    ],
    ids=range(10),
)
def test_the_architecture_is_inherited(arch, flags, data, teacher, tmp_path):
    criterion, arch = f"{arch}_loss", arch.replace("fertility", "fertility_nat")
    own_teacher = shutil.copy(teacher, tmp_path / "teacher.pt")
    model = f"--arch {arch}_tiny --criterion {criterion} {SIZE_FLAGS}"
    checkpoint = train(
        data, tmp_path, f"{QUICK} {flags.replace('TEACHER', str(own_teacher))}", model
    )
    own_teacher.unlink()
    for start in (checkpoint, export(checkpoint, data)):
        adapted = adapt(data, tmp_path / f"from-{start.name}", start, STILL, criterion)
        assert_same_network(start, adapted, data)


def test_a_multipass_checkpoint_is_inherited_and_a_teacher_needs_its_flags(data, teacher, tmp_path):
    start = STORED / "multipass.pt"
    adapted = adapt(data, tmp_path, start, STILL, "multipass_loss")
    before, after = (open_model(path, data, "cpu").network for path in (start, adapted))
    assert after.passes == before.passes
    torch.testing.assert_close(
        after.decoder.layers.state_dict(), before.decoder.layers.state_dict()
    )
    with pytest.raises(LevtError, match=r"transformer model.*give the --arch"):
        adapt(data, tmp_path / "other", teacher)


def test_an_exported_pretrained_editor_gets_new_adapters(tmp_path):
    start, data = STORED_PRETRAINED / "exported", tmp_path / "data"
    shutil.copytree(STORED_PRETRAINED / "data", data)
    (data / "pretrained.safetensors").unlink()
    adapted = adapt(data, tmp_path, start, f"{STILL} --draft-lang mt")
    assert any(name.endswith(".up") for name in torch.load(adapted)["model"])
    assert_same_network(start, export(adapted, data), data)


@pytest.mark.parametrize("start", [MODEL, PACKED / "fast"], ids=["checkpoint", "exported"])
def test_terms_and_matches_can_be_added_but_not_halfway(start, corpus, data, tmp_path):
    matched = tmp_path / "data"
    splits = f"--train {corpus / 'train'} --valid {corpus / 'valid'}"
    levt(f"prepare -s en -t de {splits} --matches --vocab-from {data} --out {matched}")
    adapted = adapt(matched, tmp_path / "both", start, f"{STILL} --learn-terms --learn-matches")
    before, after = (open_model(path, matched, "cpu") for path in (start, adapted))
    assert after.config.learns_terms and after.config.learns_matches
    weights = after.network.state_dict()
    del weights["encoder.roles.weight"]
    torch.testing.assert_close(weights, before.network.state_dict())

    adapt(matched, tmp_path / "plain", start)
    with pytest.raises(LevtError, match="--learn-terms is not set there and set here"):
        adapt(matched, tmp_path / "plain", start, "--learn-terms --max-update 2")


def test_a_second_run_resumes_and_keeps_the_longest_source(data, tmp_path, caplog):
    start = shutil.copytree(PACKED / "fast", tmp_path / "start")
    config = json.loads((start / "config.json").read_text())
    (start / "config.json").write_text(json.dumps(config | {"longest_source": 77}))
    whole = adapt(data, tmp_path / "whole", start, "--max-update 3")
    assert f"does not inherit the decoding settings of {start} (--blank-penalty" in caplog.text
    for updates in (1, 3):
        resumed = adapt(data, tmp_path / "resumed", start, f"--max-update {updates}")
    torch.testing.assert_close(torch.load(resumed)["model"], torch.load(whole)["model"])
    model = open_model(resumed, data, "cpu")
    assert model.longest_source == 77
    assert "skip_threshold" not in model.decoding


@pytest.mark.parametrize(
    ("start", "flags", "message"),
    [
        (PACKED / "fast", "--encoder-layers 3", "--encoder-layers is 2 there and 3 here"),
        (PACKED / "fast", "--activation-fn gelu", "--activation-fn is relu there and gelu here"),
        (PACKED / "fast", "--arch levt_tiny", "--first-pass is ctc there.*--arch to inherit"),
        (PACKED / "fast", "--arch insertion_tiny --criterion insertion_loss", "drop --arch"),
        (MODEL, "--no-end-positions", "--no-end-positions is not set there and set here"),
        (STORED / "data", "", "has no config.json"),
        (STORED / "data", EDIT_FLAGS, "has no config.json"),
        (STORED / "none", "", "There is no checkpoint or exported model"),
        (STORED / "none", EDIT_FLAGS, "There is no checkpoint or exported model"),
    ],
    ids=range(9),
)
def test_refusals(start, flags, message, data, tmp_path):
    with pytest.raises(LevtError, match=message):
        adapt(data, tmp_path, start, flags)
    assert not list(tmp_path.glob("*.pt"))


def test_another_dictionary_is_refused(own_data, tmp_path):
    for language in ("en", "de"):
        with (own_data / f"dict.{language}.txt").open("a") as dictionary:
            dictionary.write("extra 1\n")
    with pytest.raises(LevtError, match=r"another dictionary.*--vocab-from .*fast"):
        adapt(own_data, tmp_path, PACKED / "fast")


def test_data_in_an_earlier_vocabulary_of_the_shipped_model_is_told_so(data, tmp_path):
    with pytest.raises(LevtError, match=r"earlier release.*again with --vocab-from en-fr"):
        adapt(data, tmp_path, "en-fr")


def test_a_folder_cannot_be_resumed(data, tmp_path):
    with pytest.raises(LevtError, match="give it to --finetune-from-model"):
        train(data, tmp_path, f"--restore-file {PACKED / 'fast'}")


def test_a_pattern_can_be_protected_while_adapting(corpus, tmp_path):
    text, first, second = f"-s en -t de --train {corpus / 'train'}", tmp_path / "a", tmp_path / "b"
    levt(f"prepare {text} --protect all --out {first}")
    start = export(train(first, tmp_path / "start", QUICK), first)
    levt(f"prepare {text} --vocab-from {start} --protect-pattern hundred --out {second}")
    before, after = (
        open_model(path, second, "cpu").protection
        for path in (start, adapt(second, tmp_path / "adapted", start))
    )
    assert (after.kinds, after.patterns) == (before.kinds, ("hundred",))
    assert after.covers("pattern") and not before.covers("pattern")


def test_the_shortest_command_trains_the_model(data, tmp_path):
    start = PACKED / "fast"
    flags = f"--finetune-from-model {start} --max-update 3 --disable-validation --num-workers 0"
    fairseq("train", f"{data} {PLUGIN} {flags} --cpu --save-dir {tmp_path}")
    before, after = (
        open_model(path, data, "cpu").network.embedding.weight
        for path in (start, tmp_path / "checkpoint_last.pt")
    )
    assert 0 < (after - before).norm() < 0.1 * before.norm()
