"""Untrained models of real sizes, for us and for CTranslate2, that do a fixed amount of work."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fairseq_levt.decoding import levenshtein
from fairseq_levt.models.config import StackConfig
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.translation.exported.folder import write_model
from fairseq_levt.translation.loaded_model import LoadedModel

LENGTH = 28  # tokens in each source and each output
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


class Shape(NamedTuple):
    encoder_layers: int
    decoder_layers: int
    width: int
    heads: int
    words: int = 32_000

    def symbols(self) -> list[str]:
        return [*SPECIAL, *(f"w{number}" for number in range(len(SPECIAL), self.words))]


def random_shortlist(words: int) -> dict[str, np.ndarray]:
    """As long as a learned one may be: 30 tokens for each source token, and 150 for all."""
    tokens = np.random.default_rng(0).integers(len(SPECIAL), words, 30 * words + 150, np.int32)
    starts = np.append(np.arange(0, 30 * words + 1, 30), len(tokens)).astype(np.int32)
    return {"shortlist.tokens": tokens, "shortlist.starts": starts}


def export_ours(shape: Shape, folder: Path, *, ctc: bool, shortlist: dict | None) -> None:
    """In int8. Without a first pass it opens gaps, fills them and checks for deletions; with one,
    it writes a lattice and checks twice. Either way that is three decoder passes."""
    torch.manual_seed(0)
    sizes = {"width": shape.width, "ffn_width": 4 * shape.width, "heads": shape.heads}
    encoder, decoder = (StackConfig(layers=n, max_positions=128, **sizes) for n in shape[:2])
    config = levenshtein.FAMILY.config(
        encoder=encoder,
        decoder=decoder,
        source_vocabulary=shape.words,
        target_vocabulary=shape.words,
        share_source_embedding=True,
        exits=(shape.decoder_layers,) * 3,
        ctc=ctc,
        ctc_layers=shape.decoder_layers * ctc,
    )
    network, vocabulary = levenshtein.FAMILY.network(config), Vocabulary(shape.symbols())
    with torch.no_grad():
        network.deletion_head.weight.zero_()  # It deletes nothing.
        network.embedding.weight.mul_(30)  # A first pass then writes a word for each source word.
    fixed = {"min_length": LENGTH, "max_length_b": LENGTH, "max_iterations": 2}
    model = LoadedModel(
        family=levenshtein.FAMILY,
        config=config,
        modules=lambda: network,
        languages=("en", "de"),
        source=vocabulary,
        target=vocabulary,
        tokenizer=None,
        max_source=126,
        longest_source=None,
        source_is_draft=False,
        decoding=fixed | {"force_max_iterations": ctc},
    )
    folder.mkdir()
    write_model(model, folder, shortlist, int8=True)


def export_ctranslate2(shape: Shape, folder: Path, symbols: list[str] | None = None) -> None:
    """In int8, with made-up words unless `symbols` are given."""
    from ctranslate2.specs import TransformerSpec

    draw, width = np.random.default_rng(0), shape.width
    spec = TransformerSpec.from_config(shape[:2], shape.heads)

    def matrix(*size: int) -> np.ndarray:
        return draw.standard_normal(size, np.float32) / np.float32(size[-1] ** 0.5)

    def fill(norm, *linears) -> None:
        norm.gamma, norm.beta = np.ones(width, np.float32), np.zeros(width, np.float32)
        for linear, outputs, inputs in linears:
            linear.weight = matrix(outputs * width, inputs * width)
            linear.bias = np.zeros(outputs * width, np.float32)

    table = matrix(shape.words, width)
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = table
    spec.decoder.projection.weight = table
    for stack in (spec.encoder, spec.decoder):
        fill(stack.layer_norm)
        for layer in stack.layer:
            fused, out = layer.self_attention.linear
            fill(layer.self_attention.layer_norm, (fused, 3, 1), (out, 1, 1))
            fill(layer.ffn.layer_norm, (layer.ffn.linear_0, 4, 1), (layer.ffn.linear_1, 1, 4))
            if stack is spec.decoder:
                query, fused, out = layer.attention.linear
                fill(layer.attention.layer_norm, (query, 1, 1), (fused, 2, 1), (out, 1, 1))
    spec.register_source_vocabulary(symbols or shape.symbols())
    spec.register_target_vocabulary(symbols or shape.symbols())
    spec.validate()
    spec.optimize("int8")
    folder.mkdir()
    spec.save(str(folder))


def write_vocabulary_map(folder: Path, symbols: list[str], shortlist: dict) -> None:
    """Our shortlist, for CTranslate2."""
    starts, tokens = shortlist["shortlist.starts"], shortlist["shortlist.tokens"]
    with (folder / "vmap.txt").open("w", encoding="utf-8") as file:
        for key, first, stop in zip([*symbols, ""], starts, starts[1:], strict=False):
            print(
                key, " ".join(symbols[token] for token in tokens[first:stop]), sep="\t", file=file
            )
