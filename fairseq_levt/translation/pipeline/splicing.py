"""Repairs a memory match with the model's own translation, only where the two sources differ.

A small model's policies see what to delete from a match, but fill the gap worse than the model
translates the whole sentence.
"""

import itertools
from collections.abc import Sequence

from rapidfuzz.distance import Indel

from fairseq_levt.decoding.backend import Tokens
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.text.encoder import EncodedText
from fairseq_levt.text.source_factors import Factor, with_factor
from fairseq_levt.text.symbols import FACTOR_SHIFT
from fairseq_levt.text.words import word_spans

# A stretch of the match is replaced if this share of its words is aligned, with at least this
# score, to source words that were added or removed.
_SHARE, _MIN_ALIGNMENT = 0.55, 0.4


def splice(decoder: Decoder, differences: Tokens, match: EncodedText, own: EncodedText) -> str:
    """Return the `match`, with its outdated words replaced by words from `own`.

    `own` translates the new source, and `differences` comes from `with_differences`.
    """
    old = _words(decoder, match, differences, Factor.REMOVED)
    new = _words(decoder, own, differences, Factor.NEW)
    blocks = Indel.opcodes(*([word.strip() for word, _ in side] for side in (old, new)))
    text = ""
    for is_equal, run in itertools.groupby(blocks, lambda block: block.tag == "equal"):
        first, *rest = run
        last = rest[-1] if rest else first
        kept, taken = old[first.src_start : last.src_end], new[first.dest_start : last.dest_end]
        changed = [is_changed for _, is_changed in kept + taken]
        chosen = taken if not is_equal and sum(changed) >= _SHARE * len(changed) else kept
        words = "".join(word for word, _ in chosen)
        # What started one sentence may now follow a word.
        is_glued = (
            text[-1:].isalnum()
            and not (first.src_start and first.dest_start)
            and words[:1].isalnum()
        )
        text += " " * (is_glued and " " in own.text) + words
    return text.strip()


def _words(
    decoder: Decoder, sentence: EncodedText, differences: Sequence[int], role: Factor
) -> list[tuple[str, bool]]:
    """Return each word with its leading space, and whether it aligns to words of this `role`."""
    source = [token for token in differences if token >> FACTOR_SHIFT in (Factor.SHARED, role)]
    anchor = [at for at, token in enumerate(source) if token >> FACTOR_SHIFT == role]
    alignment_scores = [0.0] * len(sentence.tokens)
    if anchor and sentence.tokens:
        (alignment_scores,) = decoder.alignment_scores(
            with_factor(source, Factor.PLAIN), sentence.tokens, [anchor]
        )
    words, done = [], 0
    for span in word_spans(sentence.text):
        tokens = sentence.tokens_at(span)
        rests = sum(alignment_scores[at] for at in tokens) > _MIN_ALIGNMENT * len(tokens)
        words.append((sentence.text[done : (done := span.stop)], rests))
    return words
