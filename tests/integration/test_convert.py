"""A converted model against fairseq's built-in one, on the same weights."""

import pytest
import torch
from fairseq import checkpoint_utils

from fairseq_levt import LevtError
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.plugin.checkpoints.loading import load_model
from fairseq_levt.text.symbols import PLACEHOLDER, UNK
from tests.commands import BUILT_IN, MODEL, fairseq, generate, levt, texts, train

pytest.importorskip("fairseq.libnat", reason="this fairseq cannot train its built-in model")


def converted(data, folder, flags):
    theirs = train(data, folder, flags, model=BUILT_IN)
    levt(f"convert {theirs} --out {folder / 'ours.pt'}")
    return theirs, folder / "ours.pt"


@pytest.mark.parametrize(
    "flags",
    [
        "--share-all-embeddings --encoder-learned-pos --decoder-learned-pos --apply-bert-init",
        "--encoder-normalize-before --decoder-normalize-before --activation-fn gelu "
        "--early-exit 1,2,2",
        "--share-decoder-input-output-embed --no-share-discriminator --no-share-maskpredictor "
        "--early-exit 3,1,2",
        "--no-share-discriminator --share-discriminator-maskpredictor --early-exit 2,1,1 "
        "--no-scale-embedding",
        "--no-share-maskpredictor --encoder-embed-dim 16",
    ],
)
def test_every_head_agrees(flags, data, tmp_path):
    theirs, ours = converted(data, tmp_path, flags)
    (built_in,), _ = checkpoint_utils.load_model_ensemble([str(theirs)])
    source, tokens = torch.tensor([[0, 9, 8, 7, 2]]), torch.tensor([[0, 5, 5, PLACEHOLDER, 6, 2]])
    inputs = {
        "normalize": True,
        "encoder_out": built_in.eval().encoder(source, src_lengths=torch.tensor([5])),
        "prev_output_tokens": tokens.masked_fill(tokens == PLACEHOLDER, UNK),
    }
    policy = NetworkPolicy.encode(
        [load_model(ours, data, torch.device("cpu"))[1].network], source[:, 1:]
    )
    for found, forward in [
        (policy.deletion(tokens), built_in.decoder.forward_word_del),
        (policy.placeholders(tokens), built_in.decoder.forward_mask_ins),
        (policy.words(tokens, torch.arange(6))[None], built_in.decoder.forward_word_ins),
    ]:
        torch.testing.assert_close(found, forward(**inputs)[0], atol=1e-4, rtol=1e-4)


def test_decodes_to_the_same_text_and_fine_tunes(data, tmp_path):
    theirs, ours = converted(data, tmp_path, "--max-update 150 --share-all-embeddings")
    common = (
        "--task translation_lev --post-process sentencepiece --batch-size 1 "
        "--required-batch-size-multiple 1 --cpu"
    )
    # The built-in model runs one iteration more than it is told to.
    expected = texts(
        fairseq("generate", f"{data} --path {theirs} {common} --iter-decode-max-iter 1")
    )
    assert (
        texts(generate(data, "--paper-decoding --min-len 0 --iter-decode-max-iter 2", ours))
        == expected
    )
    assert len(set(expected)) > 5
    same_shape = (
        "--encoder-normalize-after --decoder-normalize-after --no-end-positions "
        "--no-neighbour-heads --source-bos"
    )
    assert train(data, tmp_path / "tuned", f"--finetune-from-model {ours} {same_shape}").exists()
    with pytest.raises(LevtError, match="fairseq-levt convert"):
        generate(data, path=theirs)
    with pytest.raises(LevtError, match="add --overwrite"):
        levt(f"convert {theirs} --out {ours}")


def test_refusals(data, tmp_path):
    with pytest.raises(LevtError, match="--layernorm-embedding"):
        converted(data, tmp_path, "--layernorm-embedding")
    with pytest.raises(LevtError, match="not a levenshtein_transformer checkpoint"):
        levt(f"convert {MODEL} --out {tmp_path / 'ours.pt'}")
    assert not list(tmp_path.glob("*ours*"))
