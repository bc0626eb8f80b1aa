"""Training a scorer through `fairseq-train`, and exporting it."""

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.translation.opening import open_model
from tests.commands import MODEL, generate, train
from tests.integration.test_adapting import adapt, export


def weights(path, data):
    return open_model(path, data, "cpu").network.state_dict()


def test_a_scorer_learns_alone_is_exported_and_follows_fine_tuning(data, tmp_path):
    scored = adapt(
        data, tmp_path / "scored", MODEL, "--scorer-layers 1 --max-update 3", "scorer_loss"
    )
    before, after = weights(MODEL, data), weights(scored, data)
    torch.testing.assert_close({name: after[name] for name in before}, before, rtol=0, atol=0)
    start, learned = before["layers.0.ffn_in.weight"], after["scorer.layers.0.ffn_in.weight"]
    assert 0 < (learned - start).norm() < 0.5 * start.norm()

    folder = export(scored, data)
    models = fairseq_levt.load(folder), fairseq_levt.load(scored, data, plain_decoder=True)
    native, plain = (m.decoder.backend.score_sentences([[5, 6]], [[7, 8, 2]]) for m in models)
    assert native[0] == pytest.approx(plain[0], abs=1e-3)

    with pytest.raises(LevtError, match="--scorer-bonus needs one model with a scorer"):
        generate(data, "--scorer-bonus 2", f"{scored}:{scored}")

    adapted = weights(adapt(data, tmp_path / "adapted", folder), data)
    for name in ("scorer.output.weight", "embedding.weight"):
        assert not torch.equal(adapted[name], after[name])


def test_a_scorer_alone_needs_layers_and_a_trained_model(data, tmp_path):
    with pytest.raises(LevtError, match="add --scorer-layers"):
        adapt(data, tmp_path, MODEL, criterion="scorer_loss")
    flags = "--arch levt_tiny --scorer-layers 1 --criterion scorer_loss"
    with pytest.raises(LevtError, match="add --finetune-from-model"):
        train(data, tmp_path, "--max-update 1", flags)
