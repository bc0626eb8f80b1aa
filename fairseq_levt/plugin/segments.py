"""Converts fairseq's flags and samples for the pipeline, and its text back to fairseq's tokens."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from fairseq import utils
from rapidfuzz.distance import LCSseq
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.files.prepared import UNMASKED
from fairseq_levt.plugin.data.dataset import drafts_of, words_of
from fairseq_levt.plugin.data.literals import spell_exactly
from fairseq_levt.text.markup.masking import MaskedSource
from fairseq_levt.text.markup.restoring import restore
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.subwords.encoder import EncodedText, TextEncoder
from fairseq_levt.text.subwords.pieces import WORD_MARK
from fairseq_levt.text.subwords.tokenizer import BaseTokenizer
from fairseq_levt.text.symbols import EOS, PAD
from fairseq_levt.text.typography import FrenchTypography
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment, Tokens


def make_preprocessor(task: Any, flags: Any, models: Sequence[Any]) -> Preprocessor:
    """Return a preprocessor that encodes text as the command's --tokenizer and --bpe do."""
    words, bpe = task.encoders["tokenizer"], task.encoders["bpe"]
    tokenizer = bpe if isinstance(bpe, BaseTokenizer) else task.prepared_tokenizer
    subwords = None if isinstance(bpe, BaseTokenizer | None) else bpe.encode
    vocabulary, language = task.tgt_dict.vocabulary, task.cfg.target_lang
    # Pieces and tokenised words are scored as the model wrote them, so only text is typeset.
    is_typeset = (bpe or task.joins_pieces) and not (words or task.source_is_draft)
    typography = FrenchTypography.of(vocabulary, language) if is_typeset else None
    target = TextEncoder(vocabulary, tokenizer, language, subwords, typography)

    def words_then_subwords(text: str) -> str:
        encode = subwords or (tokenizer.encode if tokenizer else str)
        return str(encode(words.encode(text)))

    configs = [getattr(getattr(model, "network", None), "config", None) for model in models]
    limits = utils.resolve_max_positions(task.max_positions(), *(m.max_positions() for m in models))
    encode = words_then_subwords if words else subwords
    preprocessor = Preprocessor(
        source=TextEncoder(task.src_dict.vocabulary, tokenizer, task.cfg.source_lang, encode),
        target=target,
        max_source=limits[0] - 1,
        source_is_draft=task.source_is_draft,
        learns_terms=all(config and config.learns_terms for config in configs),
        learns_matches=all(config and config.learns_matches for config in configs),
        trained=task.protection,
        pretokenise=words.encode if words else str,
    )
    preprocessor = Resources.from_flags(flags).added_to(preprocessor, usual_kinds=())
    if words and preprocessor.protection:
        raise LevtError("--tokenizer would cut protected spans apart; drop it.")
    return preprocessor


def segments_of(
    sample: dict[str, Any], prefixes: Tensor | None, constraints: Tensor | None
) -> list[Segment]:
    """Return the segments of a batch. A batch from fairseq-interactive already holds them."""
    if "segments" in sample:
        return list(sample["segments"])
    sources = words_of(sample.get(f"{UNMASKED}source", sample["net_input"]["src_tokens"]))
    drafts = words_of(sample[key]) if (key := f"{UNMASKED}draft") in sample else drafts_of(sample)
    segments, texts = [], sample.get("texts", [None] * len(sources))  # The hub interface has them.
    for row, (tokens, text, draft) in enumerate(zip(sources, texts, drafts, strict=True)):
        source = Tokens(tokens) if text is None else text
        # fairseq packs a count, then each term with a 0 after it. Its own reader is slow.
        packed = [] if constraints is None else constraints[row, 1:].tolist()
        terms = [Tokens(run) for is_term, run in itertools.groupby(packed, key=bool) if is_term]
        prefix = [] if prefixes is None else [t for t in prefixes[row].tolist() if t != PAD]
        segments.append(Segment(source, Tokens(draft), terms, prefix))
    return segments


def holds_masks(sample: dict[str, Any]) -> bool:
    """Return whether a sample lacks the text behind its masks, so that they cannot be restored."""
    return sample.keys().isdisjoint(["segments", "texts", f"{UNMASKED}source"])


def without_protection(preprocessor: Preprocessor) -> Preprocessor:
    return dataclasses.replace(preprocessor, protection=Protection(), named=Protection())


def show_unmasked(sample: dict[str, Any]) -> None:
    """Put the unmasked sentences into a decoded sample, since fairseq prints and scores those."""
    if f"{UNMASKED}source" in sample:
        sample["net_input"] = sample["net_input"] | {"src_tokens": sample[f"{UNMASKED}source"]}
        sample["target"] = sample.get(f"{UNMASKED}target", sample["target"])


def with_text(result: dict[str, Any], text: str, text_encoder: TextEncoder) -> dict[str, Any]:
    """Return fairseq's hypothesis `result`, with its tokens changed to spell `text`."""
    vocabulary, tokens = text_encoder.vocabulary, result["tokens"][:-1].tolist()
    # Pieces without any word mark would pass for text that is joined already.
    is_marked = not vocabulary.has_pieces or any(WORD_MARK in vocabulary.symbols[t] for t in tokens)
    is_same = (
        text == vocabulary.text(tokens) or text == EncodedText.of_tokens(tokens, vocabulary).text
    )
    if is_same and (is_marked or not text):
        return result
    spelled = [*spell_exactly(text, text_encoder), EOS]
    return result | {"tokens": torch.tensor(spelled)} | _moved_details(result, spelled)


def _moved_details(result: dict[str, Any], tokens: list[int]) -> dict[str, Any]:
    """Give each of the new `tokens` the score and the alignment of the old one that it replaces."""
    old = result["tokens"].tolist()
    origins = [
        min(block.src_start + step, max(block.src_start, block.src_end - 1), len(old) - 1)
        for block in LCSseq.opcodes(old, tokens)
        for step in range(block.dest_end - block.dest_start)
    ]
    scores, links = result["positional_scores"], result.get("alignment")
    moved = {
        "positional_scores": scores[origins]
        if len(scores) == len(old)
        else torch.zeros(len(tokens))
    }
    if isinstance(links, list) and links:
        rows = [links[min(origin, len(links) - 1)] for origin in origins[:-1]]
        is_hard = isinstance(links[0], tuple)
        return moved | {
            "alignment": [(row[0], at) for at, row in enumerate(rows)] if is_hard else rows
        }
    return moved


def restore_spans(
    results: list[list[dict[str, Any]]], sample: dict[str, Any], preprocessor: Preprocessor
) -> list[list[dict[str, Any]]]:
    """Replace the masks by their spans, in the outputs of one of fairseq's own models."""
    restored = []
    for hypotheses, segment in zip(results, segments_of(sample, None, None), strict=True):
        source, text_encoder = segment.source, preprocessor.target
        text = source if isinstance(source, str) else preprocessor.source.vocabulary.text(source)
        languages = preprocessor.source.language, preprocessor.target.language
        trained = preprocessor.trained.with_all_masks()
        masked = MaskedSource(text, preprocessor.protection, trained, languages=languages)
        outputs = (text_encoder.vocabulary.text(each["tokens"].tolist()) for each in hypotheses)
        restored.append(
            [
                with_text(each, restore(masked, output).text, text_encoder)
                for each, output in zip(hypotheses, outputs, strict=True)
            ]
        )
    return restored
