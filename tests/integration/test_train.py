import operator
import types

import pytest
import torch

from fairseq_levt import LevtError
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.plugin.models.levenshtein import LevtModel, LevtModelConfig
from tests.commands import (
    EDIT_FLAGS,
    MODEL,
    PLUGIN,
    TEACHER_FLAGS,
    assert_trains,
    fairseq,
    generate,
    levt,
    texts,
    train,
)
from tests.training_effects import has_same_weights, reference_run, weights

BY_BLEU = "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric"


def test_learns_and_logs_each_head(data, tmp_path, logged):
    train(data, tmp_path, "--max-update 60")
    first, *_, last = logged("train")
    for head in ("placeholder", "token"):
        assert float(last[f"train_{head}_loss"]) < 0.8 * float(first[f"train_{head}_loss"])
    assert all(
        0 < float(last[f"train_{head}_accuracy"]) <= 1
        for head in ("deletion", "placeholder", "token")
    )


def test_every_sentence_is_trained_on_and_validated(data, tmp_path, logged):
    train(data, tmp_path, "--max-update 1000 --max-epoch 1")
    assert sum(float(step["bsz"]) for step in logged("train_inner")) == 403
    assert float(logged("valid")[0]["valid_bsz"]) == 13 / 2  # batches of 8 and 5


@pytest.mark.parametrize("settings", ["{}", '{"max_len_b": 0}'])
def test_bleu_picks_checkpoints_from_the_first_update(settings, data, tmp_path, logged):
    train(data, tmp_path, f"--max-update 1 {BY_BLEU} --eval-bleu-args '{settings}'")
    assert float(logged("valid")[0]["valid_bleu"]) < 5
    assert "format_version" in weights(tmp_path / "checkpoint_best.pt")


def test_validation_bleu_follows_the_weights_and_is_sacrebleu(data, tmp_path, logged):
    flags = f"--max-update 80 --validate-interval 5 {BY_BLEU}"
    last = train(data, tmp_path, flags)
    scores = [float(stats["valid_bleu"]) for stats in logged("valid")]
    assert scores[0] < scores[-1]
    assert f"BLEU = {scores[-1]:.2f}" in generate(
        data, "--gen-subset valid --scoring sacrebleu", last
    )


def test_the_same_flags_give_the_same_weights(data, tmp_path):
    assert has_same_weights(train(data, tmp_path), reference_run(data, ""))


REWARD = "--criterion levt_reward --reward"


@pytest.mark.parametrize(
    ("flags", "other_flags", "expected"),
    [
        ("--early-exit 1,1,2", "", {"config.routes": [range(1), range(1), range(2)]}),
        (
            "--no-share-discriminator --no-share-maskpredictor",
            "",
            {"config.routes": [range(2, 4), range(4, 6), range(2)]},
        ),
        (
            "--share-discriminator-maskpredictor --early-exit 1,2,2",
            "",
            {"config.routes": [range(2, 3), range(2, 4), range(2)]},
        ),
        (
            "--no-share-embeddings",
            "",
            {"config.share_source_embedding": False, "config.share_output_embedding": False},
        ),
        (
            "--encoder-normalize-after",
            "",
            {"config.encoder.pre_norm": False, "config.decoder.pre_norm": True},
        ),
        (
            "--decoder-learned-pos",
            "",
            {"config.encoder.learned_positions": False, "config.decoder.learned_positions": True},
        ),
        ("--activation-fn gelu", "", {"config.decoder.activation": "gelu"}),
        ("--attention-dropout 0.1", "", {"config.decoder.attention_dropout": 0.1}),
        ("--paper-roll-in", "", {}),
        ("--draft-lang mt", "", {}),
        ("--draft-lang en", "--draft-lang mt", {}),
        ("--bf16", "", {"dtype": torch.bfloat16, "optimizer": "FP16Optimizer"}),
        (
            "--memory-efficient-bf16",
            "",
            {"dtype": torch.bfloat16, "optimizer": "MemoryEfficientFP16Optimizer"},
        ),
        # fairseq turns autocast on only for a GPU, so the weights stay the same here.
        ("--amp", None, {"optimizer": "AMPOptimizer"}),
        (f"{REWARD} distance", f"{REWARD} bleu", {}),
        (f"{REWARD} bleu", "", {}),
        (f"{REWARD} chrf", f"{REWARD} bleu", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_trains_and_decodes_with(flags, other_flags, expected, data, tmp_path, logged, monkeypatch):
    """The flags give other weights than `other_flags`, and the run has the `expected` values."""
    run, encode = types.SimpleNamespace(), LevenshteinNetwork.encode

    def record(network, *args, **kwargs):
        run.config, run.dtype = network.config, network.placeholder.dtype
        return encode(network, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(LevenshteinNetwork, "encode", record)
        path = assert_trains(data, tmp_path, flags, EDIT_FLAGS, logged)
    run.optimizer = torch.load(path, weights_only=True)["optimizer_history"][-1]["optimizer_name"]
    assert {name: operator.attrgetter(name)(run) for name in expected} == expected
    if other_flags is not None:
        assert not has_same_weights(path, reference_run(data, other_flags))
    assert len(texts(generate(data, "--max-len-b 20", path))) == 21


def test_validation_bleu_edits_the_drafts_with_the_given_threshold(data, tmp_path, logged):
    flags, model = f"--draft-lang mt {BY_BLEU}", f"--finetune-from-model {MODEL}"
    train(data, tmp_path / "default", flags, model)
    path = assert_trains(data, tmp_path, f"{flags} --edit-threshold 1", model, logged)
    default, cautious = (float(stats["valid_bleu"]) for stats in logged("valid"))
    assert cautious < default
    scoring = "--gen-subset valid --scoring sacrebleu --draft-lang mt --edit-threshold 1"
    assert f"BLEU = {cautious:.2f}" in generate(data, scoring, path)


def test_sentence_avg_divides_by_the_sentences(data, tmp_path, logged):
    for folder, flags in (("tokens", ""), ("sentences", "--sentence-avg")):
        train(data, tmp_path / folder, f"--max-update 1 {flags}")
    by_token, by_sentence = logged("train_inner")
    ratio = float(by_sentence["gnorm"]) / float(by_token["gnorm"])
    assert ratio == pytest.approx(float(by_token["wpb"]) / float(by_token["bsz"]), rel=0.01)


def test_update_freq_does_not_change_the_gradient(data, tmp_path):
    # With no randomness left, one step of plain SGD over the whole set shows the gradient.
    fixed = (
        "--required-batch-size-multiple 1 --optimizer sgd --lr 1 --max-update 1 --dropout 0 "
        "--roll-in-beta 1 --roll-in-alpha 1 "
        "--draft-lang en --draft-dropout 0 --paper-roll-in --max-tokens 100000 --train-subset valid"
    )
    whole = weights(train(data, tmp_path / "whole", fixed))
    split = weights(train(data, tmp_path / "split", f"{fixed} --batch-size 3 --update-freq 5"))
    torch.testing.assert_close(split, whole, atol=1e-5, rtol=0)
    unmoved = weights(train(data, tmp_path / "unmoved", f"{fixed} --lr 1e-12"))
    assert (whole["network.placeholder"] - unmoved["network.placeholder"]).abs().max() > 1e-3


def test_fine_tunes_a_translation_model_on_drafts(data, tmp_path):
    scratch = train(data, tmp_path / "scratch")
    tuned = train(
        data, tmp_path / "tuned", f"--draft-lang mt --finetune-from-model {scratch} --lr 1e-6"
    )
    torch.testing.assert_close(weights(tuned), weights(scratch), atol=1e-5, rtol=0)


def test_plain_fairseq_preprocess_with_two_dictionaries_and_stray_symbols(corpus, tmp_path):
    for language in ("en", "de"):
        text = (corpus / f"train.{language}").read_text("utf-8")
        (tmp_path / f"text.{language}").write_text("<pad> </s> <s> <unk> a\n\n" + text, "utf-8")
    prefix, data = tmp_path / "text", tmp_path / "data"
    fairseq(
        "preprocess",
        f"-s en -t de --trainpref {prefix} --validpref {prefix} --testpref {prefix} "
        f"--destdir {data}",
    )
    path = train(data, tmp_path, "--max-update 15")
    outputs = texts(fairseq("generate", f"{data} {PLUGIN} --path {path} --max-len-b 20"))
    assert len(outputs) == 405
    assert outputs[1] == ""
    assert not any(name in " ".join(outputs) for name in ("<pad>", "<s>", "<plh>", "madeupword"))
    assert len(weights(path)["network.embedding.weight"]) == 4 + len(
        (data / "dict.de.txt").read_text("utf-8").splitlines()
    )


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("tiny", (2, 128, 512, 4)),
        ("small", (3, 256, 1024, 4)),
        ("base", (6, 512, 2048, 8)),
        ("big", (6, 1024, 4096, 16)),
    ],
)
def test_presets_use_every_decoder_layer(size, expected, data):
    from fairseq.models import ARCH_CONFIG_REGISTRY

    task, _ = load_model(MODEL, data, torch.device("cpu"))
    cfg = LevtModelConfig(max_source_positions=9, max_target_positions=9)
    ARCH_CONFIG_REGISTRY[f"levt_{size}"](cfg)
    with torch.device("meta"):
        config = LevtModel.create(cfg, task).network.config
    for stack in (config.encoder, config.decoder):
        assert (stack.layers, stack.width, stack.ffn_width, stack.heads) == expected
    assert config.exits == (expected[0],) * 3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (f"{EDIT_FLAGS} --task translation", "use --task levt"),
        (f"{EDIT_FLAGS} --task translation_lev", "use --task levt"),
        (f"{EDIT_FLAGS} --criterion cross_entropy", "use --criterion levt_loss"),
        (f"{EDIT_FLAGS} --criterion nat_loss", "use --criterion levt_loss"),
        (f"{TEACHER_FLAGS} --criterion levt_loss", "use --arch levt_base"),
        (f"{TEACHER_FLAGS} --criterion levt_loss --task translation", "use --task levt"),
        (f"{TEACHER_FLAGS} --draft-lang mt", "need an edit model"),
        ("--arch levenshtein_transformer --criterion levt_loss", "fairseq-levt convert"),
        (f"{EDIT_FLAGS} --early-exit 6,6,6", "three depths from 1 to 2"),
        (f"{EDIT_FLAGS} --decoder-attention-heads 5", "--decoder-attention-heads divides"),
        (f"{EDIT_FLAGS} --roll-in-beta 2", "--roll-in-beta is 2"),
        (f"{EDIT_FLAGS} --roll-in-alpha 0.9", "--roll-in-alpha needs --draft-lang"),
        (f"{EDIT_FLAGS} --draft-lang pe", "with --draft pe"),
        (f"{EDIT_FLAGS} --int8", "--int8 affects only decoding"),
        (f"{EDIT_FLAGS} --valid-subset dev --ignore-unused-valid-subsets", "has no dev split"),
        (
            f"{EDIT_FLAGS} --eval-bleu --eval-bleu-args '{{\"bem\": 1}}'",
            "'bem' is not a generation setting",
        ),
        (f"{EDIT_FLAGS} --criterion levt_reward --reward-samples 1", "--reward-samples is 1"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_stop_the_run_before_it_trains(model, message, data, tmp_path):
    with pytest.raises(LevtError, match=message):
        train(data, tmp_path, model=model)
    assert not list(tmp_path.glob("*.pt"))


def test_a_stock_checkpoint_with_numpy_counts_loads_safely(data, teacher, tmp_path):
    flags = (
        f"--task translation --eval-bleu --finetune-from-model {teacher} "
        "--required-batch-size-multiple 1"
    )
    path = train(data, tmp_path, flags, model=TEACHER_FLAGS)
    assert b"numpy" in path.read_bytes()
    assert len(texts(generate(data, path=path))) == 21


def test_averaging(data, tmp_path):
    first, second = (train(data, tmp_path / str(seed), f"--seed {seed}") for seed in (1, 2))
    levt(f"average {first} {second} --out {tmp_path / 'mean.pt'}")
    for name in ("network.repeat", "network.embedding.weight"):
        torch.testing.assert_close(
            weights(tmp_path / "mean.pt")[name], (weights(first)[name] + weights(second)[name]) / 2
        )
    assert len(texts(generate(data, path=tmp_path / "mean.pt"))) == 21
    with pytest.raises(LevtError, match="another architecture"):
        levt(f"average {first} {MODEL} --out {tmp_path / 'other.pt'}")
