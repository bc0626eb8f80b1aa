"""A training command needs only its data, its architecture and its length."""

import shlex
from unittest.mock import Mock

import pytest
import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.optim.fp16_optimizer import FP16Optimizer
from fairseq.optim.lr_scheduler import build_lr_scheduler

from fairseq_levt import LevtError
from fairseq_levt.models.losses.softmax import SampledSoftmax
from fairseq_levt.ops import training
from fairseq_levt.plugin import defaults, initialisation, patches
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.optimizer import SoapOptimizer
from tests.commands import MODEL, PLUGIN, SIZE_FLAGS, fairseq

QUIET = "--cpu --distributed-world-size 1 --num-workers 0 --log-format json --log-interval 1"
FIRST_PASS = f"--arch levt_tiny --first-pass ctc {SIZE_FLAGS}"


def parsed(flags):
    import fairseq_cli.train  # noqa: F401  The patches wait for one of fairseq's commands.

    patches.install()
    arguments = shlex.split(f"data {PLUGIN} {flags}")
    return options.parse_args_and_arch(options.get_training_parser(), arguments)


def train(data, folder, flags):
    common = f"{QUIET} --max-tokens 300 --no-epoch-checkpoints --disable-validation"
    fairseq("train", f"{data} {PLUGIN} {common} --save-dir {folder} {flags}")
    return folder / "checkpoint_last.pt"


def test_the_defaults_follow_from_the_architecture():
    small = parsed("--arch levt_small --first-pass ctc --max-update 900")
    assert (small.criterion, small.optimizer, small.lr_scheduler) == (
        "levt_loss",
        "soap",
        "trapezoid",
    )
    assert (small.products, small.candidates, small.glancing_updates) == ("int8", 512, 900)
    base = parsed("--arch insertion_base --max-epoch 3")
    assert (base.criterion, base.lr_scheduler) == ("insertion_loss", "inverse_sqrt")
    assert base.lr < small.lr
    assert base.max_tokens > small.max_tokens
    assert parsed("--arch levt_base --encoder-embed-dim 256").lr == small.lr


def test_a_criterions_decay_leaves_the_learning_rate_alone():
    flags = "--arch transformer --criterion scheduled_sampling --max-update 100 --decay-updates 7"
    schedule = build_lr_scheduler(convert_namespace_to_omegaconf(parsed(flags)).lr_scheduler, None)
    assert schedule.cooldown == 50


def test_a_given_flag_wins():
    given = parsed(f"{FIRST_PASS} --lr=0.5 --batch-size 7 --products float --candidates 0")
    assert (given.lr, given.batch_size, given.max_tokens) == ([0.5], 7, None)
    assert (given.products, given.candidates) == ("float", 0)


@pytest.mark.parametrize("arch", [FIRST_PASS, "--arch transformer", "--arch insertion_base"])
@pytest.mark.parametrize(
    ("flags", "changed"),
    [
        ("--optimizer adam", {"optimizer", "lr"}),
        ("--optimizer sgd --lr 0.1", {"optimizer", "lr"}),
        ("--lr 0.1", {"lr"}),
        ("--max-tokens 77", {"max_tokens", "max_tokens_valid"}),
        ("--bf16", {"bf16"}),
    ],
)
def test_a_flag_changes_one_thing(arch, flags, changed):
    before, after = (vars(parsed(f"{arch} --max-update 9 {each}")) for each in ("", flags))
    assert {name for name in before.keys() & after.keys() if before[name] != after[name]} == changed


def test_the_defaults_on_a_gpu_follow_its_memory_and_the_data(data, monkeypatch):
    def added(flags=""):
        shape = "--arch levt_small --encoder-embed-dim 384 --first-pass ctc --max-update 7000"
        found = defaults.default_flags(shlex.split(f"{data} --task levt {shape} {flags}"))
        return dict(each.removeprefix("--").split("=") for each in found)

    on_cpu = added("--cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(total_memory=85e9))
    monkeypatch.setattr(defaults, "usable_cores", lambda: 16)
    assert added("--cpu") == on_cpu
    del on_cpu["products"], on_cpu["candidates"]
    assert added() == on_cpu  # The corpus is small.
    monkeypatch.setattr(defaults, "_LARGE_CORPUS", 1000)
    large = {"max-tokens": "65536", "lr": "0.0028", "warmup-updates": "250", "num-workers": "6"}
    assert added() == on_cpu | large


def test_the_flags_of_fairseqs_own_recipe_train(data, tmp_path, logged):
    flags = (
        "--arch levt_base --criterion levt_loss --noise random_delete --apply-bert-init "
        "--share-all-embeddings --encoder-learned-pos --decoder-learned-pos --dropout 0.3 "
        "--optimizer adam --adam-betas (0.9,0.98) --weight-decay 0.01 --label-smoothing 0.1 "
        "--lr 0.0005 --lr-scheduler inverse_sqrt --warmup-updates 10000 --warmup-init-lr 1e-07 "
        "--stop-min-lr 1e-09 --ddp-backend=legacy_ddp --fixed-validation-seed 7 "
        f"--save-interval-updates 10000 {SIZE_FLAGS}"
    )
    train(data, tmp_path, f"{flags} --max-update 1")
    weights = torch.load(train(data, tmp_path, f"{flags} --max-update 2"))["model"]
    assert len(logged("train_inner")) == 2
    for name in ("embedding.weight", "positions.from_start", "layers.0.ffn_in.weight"):
        assert float(weights[f"network.{name}"].std()) == pytest.approx(0.02, rel=0.1)
    assert float(weights["network.norm.weight"].mean()) == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(
    "model",
    [
        FIRST_PASS,
        f"{FIRST_PASS} --bf16",
        f"--arch levt_tiny {SIZE_FLAGS} --optimizer adam",
        f"--arch insertion_tiny {SIZE_FLAGS}",
        f"--arch fertility_nat_tiny --copying uniform {SIZE_FLAGS}",
        f"--arch multipass_tiny {SIZE_FLAGS}",
        "--arch rnn_seq2seq_tiny",
        f"--arch transformer {SIZE_FLAGS}",
    ],
    ids=lambda flags: flags.replace(SIZE_FLAGS, ""),
)
def test_the_loss_falls(model, data, tmp_path, logged):
    train(data, tmp_path, f"{model} --max-update 16 --no-save")
    losses = [float(step["loss"]) for step in logged("train_inner")]
    assert sum(losses[-3:]) < 0.9 * sum(losses[:3])


def test_the_rate_rises_stays_and_falls_and_the_log_shows_the_time_left(data, tmp_path, logged):
    train(data, tmp_path, f"{FIRST_PASS} --max-update 8 --lr 0.004 --warmup-updates 3")
    steps = logged("train_inner")
    # Each line shows the next update's rate.
    assert [float(step["lr"]) * 1000 for step in steps] == pytest.approx([2, 3, 4, 4, 3, 2, 1, 0])
    assert float(steps[-1]["minutes_left"]) == 0
    assert "minutes_left" in steps[2]


def test_a_resumed_run_reaches_the_same_weights(data, tmp_path):
    flags = f"{FIRST_PASS} --max-update 6 --save-interval-updates 3 --keep-interval-updates 2"
    unbroken = train(data, tmp_path / "a", flags)
    resumed = train(data, tmp_path / "b", f"{flags} --restore-file {tmp_path}/a/checkpoint_1_3.pt")
    torch.testing.assert_close(*(torch.load(path)["model"] for path in (unbroken, resumed)))


@pytest.mark.parametrize("precision", ["--bf16", "--fp16 --fp16-init-scale 2"])
def test_half_precision_copies_and_clips_as_fairseq_does(precision, data, tmp_path, monkeypatch):
    flags = f"{FIRST_PASS} {precision} --max-update 2 --max-tokens 100 --update-freq 2"
    ours = train(data, tmp_path / "ours", flags)
    for name in ("_sync_fp16_grads_to_fp32", "_sync_fp32_params_to_fp16", "zero_grad"):
        monkeypatch.delattr(FP16Optimizer, name)  # It then inherits fairseq's.
    monkeypatch.delattr(SoapOptimizer, "clip_grad_norm")
    theirs = train(data, tmp_path / "theirs", flags)
    torch.testing.assert_close(*(torch.load(path)["model"] for path in (ours, theirs)))


def test_the_last_updates_use_the_whole_vocabulary(data, tmp_path, monkeypatch):
    sample, sizes = SampledSoftmax.sampled, []

    def record(*arguments):
        output = sample(*arguments)
        sizes.append(len(output.weight) / len(arguments[0].weight))
        return output

    monkeypatch.setattr(SampledSoftmax, "sampled", record)
    train(data, tmp_path, f"{FIRST_PASS} --max-update 10 --candidates 20")
    assert max(sizes[:9]) < 0.5
    assert sizes[9:] == [1]


@pytest.mark.skipif(not training.is_supported(), reason="needs AVX2")
@pytest.mark.parametrize(("products", "expected"), [("int8", True), ("float", False)])
@pytest.mark.parametrize("arch", ["levt_tiny --first-pass ctc", "transformer", "multipass_tiny"])
def test_products_chooses_the_kernels(products, expected, arch, data, tmp_path, monkeypatch):
    product, calls = training.int8_product, []
    monkeypatch.setattr(
        training, "int8_product", lambda *a, **k: calls.append(1) or product(*a, **k)
    )
    train(data, tmp_path, f"--arch {arch} {SIZE_FLAGS} --max-update 1 --products {products}")
    assert bool(calls) == expected


def test_the_policies_learn_on_their_share_and_on_every_draft(data, tmp_path, monkeypatch):
    from fairseq_levt.models.levenshtein.first_pass.editor_loss import EditorObjective

    objective, rows = EditorObjective.__call__, []
    monkeypatch.setattr(
        EditorObjective, "__call__", lambda *a: rows.append(len(a[-1])) or objective(*a)
    )
    flags = f"{FIRST_PASS} --max-update 1 --batch-size 16 --max-tokens 4000 --policy-share 0.25"
    train(data, tmp_path / "a", flags)
    train(data, tmp_path / "b", f"{flags} --draft-lang mt --draft-dropout 0")
    assert rows == [4, 16]


@pytest.mark.parametrize("flags", ["", "--no-share-embeddings"])
def test_a_word_starts_nearest_to_its_translation(flags, data, tmp_path):
    model = f"--arch levt_tiny --first-pass ctc {flags} --max-update 1 --lr 1e-9"
    weights = torch.load(train(data, tmp_path, model))["model"]
    source, target = (
        weights["network.encoder.embedding.weight"],
        weights["network.embedding.weight"],
    )
    assert_translations_are_close(data, source, target)


def test_a_multipass_model_takes_counted_embeddings(data, tmp_path):
    model = f"--arch multipass_tiny {SIZE_FLAGS} --embedding-init lexical --max-update 1 --lr 1e-9"
    table = torch.load(train(data, tmp_path, model))["model"]["decoder.embed_tokens.weight"]
    assert_translations_are_close(data, table, table)


def assert_translations_are_close(data, source, target):
    symbols = TextDictionary.load(str(data / "dict.en.txt")).symbols
    english = [symbols.index(f"▁{word}") for word in "three five seven hundred".split()]
    german = [symbols.index(f"▁{word}") for word in "drei fünf sieben hundert".split()]
    similarity = source[english] @ target[german].T
    assert similarity.argmax(1).tolist() == [0, 1, 2, 3]
    assert similarity.diagonal().min() > 0.5


def test_a_held_out_fold_is_not_counted_for_the_embeddings(data, tmp_path, monkeypatch):
    count, sizes = initialisation.lexical_embeddings, []
    monkeypatch.setattr(
        initialisation,
        "lexical_embeddings",
        lambda *a, **k: sizes.append(len(a[0])) or count(*a, **k),
    )
    for fold in (1, 2):
        train(data, tmp_path / str(fold), f"{FIRST_PASS} --max-update 1 --hold-out {fold}/2")
    assert sum(sizes) == 403


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lr-scheduler trapezoid --max-epoch 1", "needs --max-update"),
        (f"--embedding-init lexical --finetune-from-model {MODEL}", "own embeddings"),
        ("--products int4", "--products"),
        ("--noise random_mask", "--noise"),
        ("--lr 0.1,0.01 --max-update 1", "--lr-scheduler fixed"),
        ("--compile", "--compile is for training on a GPU"),
        (f"--apply-bert-init --finetune-from-model {MODEL}", "own weights"),
        ("--candidates 100 --max-update 1", "--candidates needs --first-pass"),
    ],
)
def test_mistakes_are_named(flags, message, data, tmp_path):
    with pytest.raises(LevtError, match=message):
        train(data, tmp_path, f"--arch levt_tiny {SIZE_FLAGS} {flags}")
