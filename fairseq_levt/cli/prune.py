"""Make an exported model smaller and faster, by removing the parts that contribute least."""

import argparse
import dataclasses
import itertools
from pathlib import Path

from fairseq_levt.cli.arguments import positive
from fairseq_levt.cli.outputs import EXPORTED_MODEL, add_output, staged
from fairseq_levt.errors import LevtError, SentenceError, as_flag
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.ops.runtime.packing import is_int8
from fairseq_levt.text.lines import read_lines
from fairseq_levt.translation.exported.folder import CARD, read_model, write_model
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.opening import locate
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.translator import Translator

_SIZES = {
    "encoder_layers": "how many layers the encoder keeps",
    "encoder_ffn_width": "how many feed-forward units each encoder layer keeps",
    "decoder_ffn_width": "the same, for the decoder and the scorer",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an exported Levenshtein Transformer, such as en-fr")
    add("--source", type=Path, required=True, metavar="FILE", help="typical source sentences")
    add("--lines", type=positive, default=2000, metavar="N", help="how many to read (2000)")
    for name, meaning in _SIZES.items():
        add(as_flag(name), type=positive, metavar="N", help=f"{meaning} (all)")
    add_output(parser, "MODEL", "the folder to write")


def run(args: argparse.Namespace) -> None:
    folder = locate(args.model)
    if not folder.is_dir():
        raise LevtError(f"{args.model} is a checkpoint; run `fairseq-levt export` on it first.")
    model = read_model(folder, "cpu")
    sizes = _sizes(model, args)
    lines = itertools.islice(filter(str.strip, read_lines(args.source)), args.lines)
    segments = [Segment(line) for line in lines]
    with staged(args.out, overwrite=args.overwrite, folder=EXPORTED_MODEL) as out:
        # The native backend would not show what its layers compute.
        translator = Translator(dataclasses.replace(model, packed=None), {})
        from fairseq_levt.models.levenshtein.pruning import prune

        def translate() -> None:
            results = translator.translate_segments(segments)
            if all(isinstance(result, SentenceError) for result in results):
                raise LevtError(f"{args.source} has nothing that the model can translate.")

        small = prune(model.network, translate, **sizes)
        assert model.packed
        packed = model.packed(False)
        write_model(
            dataclasses.replace(model, config=small.config, modules=lambda: small),
            out,
            {name: array for name, array in packed.items() if name.startswith("shortlist.")},
            int8=is_int8(packed),
        )
    before, after = (sum(p.numel() for p in n.parameters()) for n in (model.network, small))
    print(f"Wrote {args.out}, with {after:,} of {before:,} weights. Complete its new {CARD}.")


def _sizes(model: LoadedModel, args: argparse.Namespace) -> dict[str, int]:
    """Return what the pruned model keeps, by the names of the flags."""
    config = model.config
    if not isinstance(config, LevenshteinConfig):
        raise LevtError(f"{args.model} is no Levenshtein Transformer, so it cannot be pruned.")
    present = config.encoder.layers, config.encoder.ffn_width, config.decoder.ffn_width
    full = dict(zip(_SIZES, present, strict=True))
    sizes = {name: getattr(args, name) or size for name, size in full.items()}
    for name, size in full.items():
        if sizes[name] > size:
            raise LevtError(f"{as_flag(name)} is more than the model's {size}; give less.")
    if sizes == full:
        choices = ", ".join(f"{as_flag(name)} (now {size})" for name, size in full.items())
        raise LevtError(f"There is nothing to remove; lower one of {choices}.")
    return sizes
