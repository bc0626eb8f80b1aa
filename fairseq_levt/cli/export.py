"""Write a model as a folder that works without fairseq. Several checkpoints are averaged."""

import argparse
import dataclasses
from pathlib import Path

from fairseq_levt.cli.arguments import (
    add_storable_options,
    add_user_dir,
    given_settings,
    import_user_dir,
)
from fairseq_levt.cli.outputs import EXPORTED_MODEL, add_output, staged
from fairseq_levt.errors import LevtError
from fairseq_levt.files import prepared
from fairseq_levt.files.shortlist import learn_shortlist, sample_pairs
from fairseq_levt.ops.runtime.packing import Arrays
from fairseq_levt.translation.exported.folder import write_model
from fairseq_levt.translation.exported.model_card import Terms
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.opening import open_checkpoints
from fairseq_levt.translation.translator import Translator


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoints", type=Path, nargs="+", metavar="CHECKPOINT", help="of one run")
    add("--data", type=Path, required=True, metavar="DIR", help="the data that it trained on")
    needed = "language, if neither the checkpoint nor the data shows it"
    add("-s", "--source-lang", metavar="LANG", help=f"the source {needed}")
    add("-t", "--target-lang", metavar="LANG", help=f"the target {needed}")
    add_user_dir(parser)
    add_output(parser, "MODEL", "the folder to write")
    add("--int8", action="store_true", dest="store_int8", help="store and use 8-bit weights")
    add("--shortlist", action="store_true", help="score only likely target words, which is faster")
    card = parser.add_argument_group("the model card").add_argument
    card("--license", metavar="ID", help="its licence, as Hugging Face names it, such as mit")
    card("--data-terms", metavar="TEXT", help="what the terms of its training data allow")
    add_storable_options(parser)


def run(args: argparse.Namespace) -> None:
    direction = args.source_lang, args.target_lang
    if any(direction) and not all(direction):
        raise LevtError("-s and -t go together; give both.")
    import_user_dir(args.user_dir)
    with staged(args.out, overwrite=args.overwrite, folder=EXPORTED_MODEL) as folder:
        model = open_checkpoints(
            args.checkpoints, args.data, "cpu", direction if all(direction) else None
        )
        model = dataclasses.replace(model, decoding={**model.decoding, **given_settings(args)})
        # Building a translator checks the settings. It opens an n-gram model only for a search.
        Translator(model, {"beam_size": 2} if args.ngram_model else {})
        shortlist = _shortlist(model, args.data) if args.shortlist else None
        write_model(
            model,
            folder,
            shortlist,
            int8=args.store_int8,
            terms=Terms(args.license, args.data_terms),
        )
    count = len(args.checkpoints)
    print(f"Wrote {args.out}" + (f", the mean of {count} checkpoints." if count > 1 else "."))


def _shortlist(model: LoadedModel, data: Path) -> Arrays:
    """Learn from the training data which target tokens are likely for each source token."""
    if not model.family.reads_shortlist:
        raise LevtError(f"--shortlist does not apply to {model.family.options.family}; drop it.")
    indexes = []
    for language in model.languages:
        index = prepared.find_index(data, "train", model.languages, language)
        if not index or not prepared.is_memory_mapped(index):
            raise LevtError(f"--shortlist needs the training text, which {data} lacks; give that.")
        indexes.append(index)
    sizes = len(model.source), len(model.target)
    is_joint = model.source.digest() == model.target.digest()
    return learn_shortlist(*sample_pairs(*indexes), sizes, is_joint=is_joint)
