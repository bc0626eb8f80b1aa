"""Untrained models that work on text, with each kind of vocabulary."""

import functools
import tempfile
from pathlib import Path

import sentencepiece

from fairseq_levt.decoding import levenshtein
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.ops.runtime.packing import pack
from fairseq_levt.text.markup.spans import MASKS, Protection
from fairseq_levt.text.subwords.tokenizer import Tokenizer, train_tokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.translator import Translator
from tests.networks import SPECIAL, network

VOCABULARIES = ("bytes", "lossy", "subwords")
_TEXT = ["Ein Hund rennt, und l'objet (a-b) T M.", "我今天看到小狗。", "<b> %s {x} `c` 12 &"] * 9


@functools.cache
def _vocabulary(kind):
    if kind == "subwords":
        return None, Vocabulary(
            [*SPECIAL, *"Ein Hund rennt . , Hun@@ d e e@@ l@@ a 小@@ 狗".split()]
        )
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "spm.model")
    if kind == "lossy":  # as SentencePiece's defaults are: it normalises, and has no bytes
        with path.open("wb") as writer:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(_TEXT),
                model_writer=writer,
                model_type="bpe",
                vocab_size=90,
                minloglevel=2,
            )
    else:
        train_tokenizer(iter(_TEXT), 480, path, MASKS)
    tokenizer = Tokenizer(path)
    return tokenizer, Vocabulary([*SPECIAL, *tokenizer.vocabulary()])


@functools.cache
def text_model(kind="bytes", seed=0, language="de", masks=(), **config):
    tokenizer, vocabulary = _vocabulary(kind)
    built = network(seed, {"max_positions": 300}, len(vocabulary), **config)
    return LoadedModel(
        family=levenshtein.FAMILY,
        config=built.config,
        modules=lambda: built,
        packed=functools.cache(lambda int8: pack(network_weights(built), int8=int8)),
        languages=("en", language),
        source=vocabulary,
        target=vocabulary,
        tokenizer=tokenizer,
        max_source=298,
        longest_source=None,
        source_is_draft=False,
        protection=Protection.of(masks),
    )


def translated(model, source, draft=None, terms=None, resources=(), **settings):
    settings = {"max_iterations": 2} | settings
    decoder = Translator(model, settings, Resources(**dict(resources)))
    (result,) = decoder.translate_segments([Segment(source, draft, terms)])
    if isinstance(result, Exception):
        raise result
    return result
