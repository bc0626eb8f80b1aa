"""Takes sentences through the decoder in batches, and renders their hypotheses as text."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.decoding.batching import by_length
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.start import Request, occurrences_in
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.subwords.encoder import EncodedText
from fairseq_levt.translation.pipeline.ownership import OutputOwners
from fairseq_levt.translation.pipeline.rendering import render
from fairseq_levt.translation.pipeline.sentence import Outcome, Sentence


@dataclass
class Attempt:
    """One run of a sentence through the decoder, with the texts that rendering will need."""

    sentence: Sentence
    terms: Sequence[EncodedText] = ()  # for the decoder to place
    draft: OutputOwners | None = None
    original: Sequence[int] = ()  # the draft's tokens before anything was inserted into it
    is_final: bool = False  # the terms are placed, but nothing else is edited

    def request(self) -> Request:
        source, prefix = self.sentence.source, self.sentence.segment.prefix
        terms = [term.tokens for term in self.terms]
        if prefix or not self.draft:
            tokens = self.draft.encoded.tokens if self.draft else ()
            return Request(source=source, draft=tokens, terms=terms, prefix=prefix)
        draft = self.draft.encoded
        return Request(
            source=source,
            draft=draft.tokens,
            terms=terms,
            occurrences=[list(filter(None, found)) for found in occurrences_in(draft, self.terms)],
            held=list(filter(None, map(draft.tokens_at, self.draft.terms))),
            locked=list(filter(None, map(draft.tokens_at, self.draft.spans))),
            is_final=self.is_final,
        )

    def outcome(self, hypothesis: Hypothesis, *, has_history: bool) -> Outcome:
        """Render a hypothesis. What was inserted into the draft counts as its first step."""
        draft, held = None, list[range]()
        if self.draft:
            draft = self.draft.encoded
            if list(draft.tokens) != list(self.original):
                hypothesis.steps += 1
                if has_history:
                    hypothesis.edits.insert(0, Edit.between(self.original, draft.tokens))
            words = Words(draft.text if self.terms else "")
            found = (place for term in self.terms for place in words.find(Words(term.text)))
            held = [*self.draft.terms, *found]
        text = render(hypothesis, self.sentence.target_encoder, draft, held, self.terms)
        return Outcome(hypothesis, text)


def decode(
    attempts: Sequence[Attempt], decoder: Decoder, nbest: int | None = 1
) -> list[list[Outcome]]:
    """Decode attempts in batches of similar length.

    Returns:
        The outcomes of each attempt, best first. If the decoder refuses an attempt, it has none,
        and its sentence has an `error`.
    """
    outcomes: list[list[Outcome]] = [[] for _ in attempts]
    requests, history = [attempt.request() for attempt in attempts], decoder.options.history
    lengths = [max(len(request.source), len(request.draft)) for request in requests]
    for rows in by_length(lengths, decoder.backend.batch_tokens):
        while rows:
            try:
                ranked = decoder.decode([requests[row] for row in rows], nbest)
            except SentenceError as error:  # The rest of the batch is run again.
                attempts[rows.pop(error.row)].sentence.error = error.reason
                continue
            for row, own in zip(rows, ranked, strict=True):
                outcomes[row] = [attempts[row].outcome(each, has_history=history) for each in own]
            break
    return outcomes


def length_limit(sentence: Sentence, decoder: Decoder) -> int:
    """Return the most tokens that a sentence's output may have."""
    return decoder.length_limit(sentence.source, sentence.draft.tokens if sentence.draft else ())
