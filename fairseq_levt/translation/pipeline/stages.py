"""The order of the stages that take a sentence from text to text."""

from collections.abc import Iterable, Sequence

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.errors import SentenceError
from fairseq_levt.translation.pipeline.match_repair import repair_matches
from fairseq_levt.translation.pipeline.matches import use_match
from fairseq_levt.translation.pipeline.postprocessing import force_lost_spans, restore_outputs
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.sentence import Sentence
from fairseq_levt.translation.pipeline.terms import decode_with_terms, enforce_terms


def prepare(segments: Iterable[Segment], preprocessor: Preprocessor) -> list[Sentence]:
    """Make a record for each segment, and run the stages that need no network."""
    sentences = [Sentence(each, preprocessor.target, each.refusal()) for each in segments]
    for sentence in _accepted(sentences):
        preprocessor.read(sentence)
    for sentence in _accepted(sentences):
        use_match(sentence, preprocessor)
    for sentence in _accepted(sentences):
        preprocessor.complete(sentence)
    return sentences


def translate(sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None = 1) -> None:
    """Give each prepared sentence its finished `outcomes`, or else an `error`.

    Args:
        sentences: the records from `prepare`. They are decoded together, in batches.
        decoder: runs the network.
        nbest: how many of a sentence's outcomes will be used, or None for all of them.
    """
    repair_matches(_accepted(sentences), decoder, lambda sources: _decode(sources, decoder, 1))
    _decode(sentences, decoder, nbest)


def _decode(sentences: Sequence[Sentence], decoder: Decoder, nbest: int | None) -> None:
    unknown = [sentence for sentence in _accepted(sentences) if not sentence.outcomes]
    decode_with_terms(unknown, decoder, nbest)
    force_lost_spans(_accepted(unknown), decoder, nbest)
    enforce_terms(_accepted(unknown), decoder, nbest)
    for sentence in _accepted(sentences):
        restore_outputs(sentence, decoder)


def raise_first_error(sentences: Sequence[Sentence]) -> None:
    """Raise a `SentenceError` with the row of the first sentence that is refused, if any is."""
    for row, sentence in enumerate(sentences):
        if sentence.error:
            raise SentenceError(row, sentence.error)


def _accepted(sentences: Sequence[Sentence]) -> list[Sentence]:
    return [sentence for sentence in sentences if not sentence.error]
