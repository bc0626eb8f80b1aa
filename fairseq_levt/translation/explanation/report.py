"""Reports how a segment was decoded: each iteration's edits, as spans of text."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.files.memory import Match
from fairseq_levt.text.lines import clean
from fairseq_levt.text.symbols import BOS, EOS
from fairseq_levt.translation.estimation import BAD_THRESHOLD, Estimate, Tag, tag_words
from fairseq_levt.translation.explanation.steps import Span, Step, draft_text, steps_of, token_texts
from fairseq_levt.translation.pipeline.paragraphs import Paragraph
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.sentence import Sentence
from fairseq_levt.translation.results import NO_DETAILS, assemble
from fairseq_levt.translation.translator import Translator

REPLACED = "A sentence's draft does not translate it, and was replaced."


@dataclass(frozen=True)
class DraftWord:
    word: str
    keep_probability: float


@dataclass(frozen=True)
class Report:
    source: str
    draft: str | None
    terms: list[str]
    text: str
    score: float | None  # None for an empty output
    steps: list[Step]
    draft_words: list[DraftWord]
    cut: bool = False  # words may be missing
    match: Match | None = None
    quality: Estimate | None = None  # of the draft
    replaced: bool = False


def explain(
    translator: Translator,
    source: str,
    draft: str,
    terms: list[str],
    bad_threshold: float = BAD_THRESHOLD,
) -> Report:
    """Translate a segment as `translate` does, and report its edits."""
    (paragraph,) = translator.paragraphs([Segment(source, draft, terms)])
    return report_on(translator, source, paragraph, bad_threshold)


def report_on(
    translator: Translator, source: str, paragraph: Paragraph, bad_threshold: float = BAD_THRESHOLD
) -> Report:
    """Report the edits of a translated paragraph.

    The translator must keep history. Step n of the report holds step n of every sentence.
    """
    sentences, decoder = paragraph.sentences, translator.decoder
    result = assemble(paragraph, NO_DETAILS, decoder, translator.model.longest_source)
    drafts, steps = list(map(draft_text, sentences)), list(map(steps_of, sentences))
    words, estimates = zip(*(_judge(s, decoder, bad_threshold) for s in sentences), strict=True)
    has_tokens = any(sentence.outcomes[0].hypothesis.tokens for sentence in sentences)
    return Report(
        source=clean(source),
        draft=paragraph.join(drafts)[0] if any(drafts) else None,
        terms=[term for sentence in sentences for term in _terms(sentence)],
        text=result.text,
        score=result.score if has_tokens else None,
        steps=[_joint_step(paragraph, steps, number) for number in range(max(map(len, steps)))],
        draft_words=[word for own in words for word in own],
        cut=result.cut,
        match=result.match,
        quality=_joint_quality(estimates),
        replaced=result.replaced,
    )


def _terms(sentence: Sentence) -> list[str]:
    return [t.text for t in sentence.user_terms] + [t.forms[0] for t in sentence.glossary_terms]


def _joint_step(paragraph: Paragraph, steps: Sequence[list[Step]], number: int) -> Step:
    """Join one step of each sentence. A sentence that has no such step keeps its output."""
    outputs = [sentence.outcomes[0].text for sentence in paragraph.sentences]
    parts = [
        own[number] if number < len(own) else Step([Span("keep", output)], output)
        for own, output in zip(steps, outputs, strict=True)
    ]
    text, offsets = paragraph.join([part.text for part in parts])
    spans, done = list[Span](), 0
    for part, offset in zip(parts, offsets, strict=True):
        spans += [Span("keep", text[done:offset]), *part.spans]
        done = offset + len(part.text)
    return Step([span for span in (*spans, Span("keep", text[done:])) if span.text], text)


def _joint_quality(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """Join the sentences' tags, if all have some. Of two gaps that meet, the worse counts."""
    words, gaps = list[Tag](), list[Tag]()
    for estimate in estimates:
        if estimate is None:
            return None
        joint = max([*gaps[-1:], estimate.gaps[0]], key=lambda tag: tag.bad_probability)
        words, gaps = words + estimate.words, [*gaps[:-1], joint, *estimate.gaps[1:]]
    return Estimate(words, gaps)


def _judge(
    sentence: Sentence, decoder: Decoder, bad_threshold: float
) -> tuple[list[DraftWord], Estimate | None]:
    """Say how much the model wants to keep each word of a draft, and tag its words and gaps."""
    draft, subword_info, words = sentence.draft, decoder.subword_info, []
    if not draft or len(draft.tokens) > decoder.backend.max_length:  # A match may be too long.
        return [], None
    probabilities = decoder.edit_probabilities(sentence.source, draft.tokens)
    texts = token_texts(draft.tokens, draft_text(sentence), subword_info.vocabulary)
    for word in subword_info.words([BOS, *draft.tokens, EOS]):
        pieces = slice(word.start - 1, word.stop - 1)
        written = "".join(texts[pieces]).strip()
        # A word survives only if its weakest piece does.
        words.append(DraftWord(written, 1 - max(probabilities.tokens[pieces])))
    return words, tag_words(sentence, probabilities, subword_info, bad_threshold)
