"""Repairs a fuzzy match, so that it says what its new source says.

The model translates both the old source and the new one, and the difference between the two
translations is merged into the match (`text/sentence_merging.py`). How much likelier each word is
under one source than under the other tells which differences matter, and which stored words are
outdated. If no merge is sound, the sentence is translated afresh.
"""

import copy
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.casing import Case, in_ordinary_case
from fairseq_levt.text.markup.drafts import mask_draft, mask_match
from fairseq_levt.text.markup.placeables import swap_placeables
from fairseq_levt.text.markup.restoring import restore
from fairseq_levt.text.sentence_merging import Word, join, merge, split_words
from fairseq_levt.text.source_factors import Factor, with_factor
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.text.symbols import FACTOR_SHIFT
from fairseq_levt.translation.pipeline.decoding import length_limit
from fairseq_levt.translation.pipeline.sentence import Sentence, SourceChange

_UNSUPPORTED = -12.0  # Below this log-probability, a first pass does not tell words apart.
_ALIGNED = 0.4  # A stored token with this alignment score to a removed source word is outdated.


def repair_matches(
    sentences: Sequence[Sentence], decoder: Decoder, translate: Callable[[list[Sentence]], None]
) -> None:
    """Give each sentence with a fuzzy match its `repaired_match`, or else take its draft away.

    Args:
        sentences: prepared records. Only those with a `change` are touched.
        decoder: tells which words depend on the change.
        translate: gives records that have no match their finished outcomes.
    """
    fuzzy = [
        # The copies leave the prepared records as they are, for tuning to run them again.
        (sentence, change._replace(before=copy.copy(change.before), after=copy.copy(change.after)))
        for sentence in sentences
        if (change := sentence.change)
        and not (decoder.options.edit_threshold == 1 and _fits(sentence.draft, sentence, decoder))
    ]
    translate([version for _, change in fuzzy for version in (change.before, change.after)])
    for sentence, change in fuzzy:
        sentence.repaired_match = _repaired(sentence, change, decoder)
        if not sentence.repaired_match:
            plain = change.after
            sentence.source, sentence.case = plain.source, plain.case
            sentence.draft, sentence.masked_draft = plain.draft, plain.masked_draft


def _repaired(sentence: Sentence, change: SourceChange, decoder: Decoder) -> EncodedText | None:
    """Return the finest merge that can be a sentence's output, if there is one."""
    masked, stored, encode = sentence.masked, sentence.draft, functools.partial(_encode, sentence)
    before, after, differences, new_spans = change
    if before.error or after.error or not (stored and _fits(stored, sentence, decoder)):
        return None
    old_source, old = mask_match(
        masked, before.masked.source, before.outcomes[0].text, before.segment.protected
    )
    texts = [
        stored,
        encode(swap_placeables(old_source, old.text, masked.text)[1]),
        encode(mask_draft(masked, after.outcomes[0].text).text),
    ]
    shifts = _shifts(differences, texts, decoder)
    for number, place in masked.find_stand_ins(texts[2].text).items():
        if number in new_spans:
            shifts[2][texts[2].tokens_at(place)] = math.inf
    for words in merge(*map(_words, texts, shifts)):
        merged = encode(join(words))
        if _fits(merged, sentence, decoder) and _can_restore(merged.text, sentence):
            return merged
    return None


def _shifts(
    differences: Sequence[int], texts: Sequence[EncodedText], decoder: Decoder
) -> list[np.ndarray]:
    """Return each token's log-probability under the new source, minus that under the old.

    A first pass gives these without regard to a token's context. The first text is the stored one.
    Those of its tokens that are aligned to removed source words lose without limit, since the model
    may not know them.
    """
    backend = decoder.backend
    old, new = (
        [token for token in differences if token >> FACTOR_SHIFT in (Factor.SHARED, role)]
        for role in (Factor.REMOVED, Factor.NEW)
    )
    removed = [at for at, token in enumerate(old) if token >> FACTOR_SHIFT == Factor.REMOVED]
    sources = with_factor(old, Factor.PLAIN), with_factor(new, Factor.PLAIN)
    shifts = [np.zeros(len(text.tokens)) for text in texts]
    if backend.has_first_pass:
        before, after = (backend.first_pass_support(s).clip(min=_UNSUPPORTED) for s in sources)
        shifts = [(after - before)[list(text.tokens)] for text in texts]
    if removed and backend.has_attention:
        (scores,) = decoder.alignment_scores(sources[0], texts[0].tokens, [removed])
        shifts[0][np.array(scores) > _ALIGNED] = -math.inf
    return shifts


def _encode(sentence: Sentence, text: str) -> EncodedText:
    """Tokenise a translation. The model reads one that is in capitals in ordinary case."""
    encoder = sentence.target_encoder
    shown = in_ordinary_case(text, encoder.tokens)[0] if sentence.case is Case.CAPITALS else text
    return EncodedText(text, encoder.tokens(shown), encoder.vocabulary)


def _words(text: EncodedText, shifts: np.ndarray) -> list[Word]:
    """Split a text into words. Each has the largest of its tokens' `shifts`."""
    return split_words(
        text.text, lambda span: max(shifts[text.tokens_at(span)], key=abs, default=0)
    )


def _fits(text: EncodedText | None, sentence: Sentence, decoder: Decoder) -> bool:
    return text is not None and 0 < len(text.tokens) <= length_limit(sentence, decoder)


def _can_restore(text: str, sentence: Sentence) -> bool:
    try:
        restore(sentence.masked, text, sentence.masked_draft)
    except SentenceError:
        return False
    return True
