"""Reports how a segment was decoded: each iteration's edits, as spans of text."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Edit
from fairseq_levt.files.memory import Match
from fairseq_levt.text.lines import clean
from fairseq_levt.text.markup.spans import ANY_MASK
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from fairseq_levt.translation.estimation import BAD_THRESHOLD, Estimate, Tag, tag_words, unmasking
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.pipeline.sentence import Sentence
from fairseq_levt.translation.results import NO_DETAILS, assemble
from fairseq_levt.translation.translator import Translator

Action = Literal["keep", "delete", "insert"]


@dataclass(frozen=True)
class Span:
    action: Action
    text: str  # starts with a space where it starts a word, except at the start of the sentence
    # Of the change that it belongs to; a replacement's two spans have the same.
    probability: float | None = None
    tokens: int = 0  # how many it has, which for an insertion is its number of placeholders


@dataclass(frozen=True)
class Step:
    spans: list[Span]
    text: str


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


def explain(
    translator: Translator,
    source: str,
    draft: str,
    terms: list[str],
    bad_threshold: float = BAD_THRESHOLD,
) -> Report:
    """Translate a segment as `translate` does, and report its edits.

    The translator must keep history. Step n of the report holds step n of every sentence.
    """
    (paragraph,) = translator.paragraphs([Segment(source, draft, terms)])
    sentences, decoder = paragraph.sentences, translator.decoder
    result = assemble(paragraph, NO_DETAILS, decoder, translator.model.longest_source)
    drafts, steps = list(map(_draft_text, sentences)), [_steps(s, decoder) for s in sentences]
    words, estimates = zip(*(_judge(s, decoder, bad_threshold) for s in sentences), strict=True)
    has_tokens = any(sentence.outcomes[0].hypothesis.tokens for sentence in sentences)
    return Report(
        source=clean(source),
        draft=paragraph.join(drafts)[0] if any(drafts) else None,
        terms=[term for sentence in sentences for term in _terms(sentence)],
        text=result.text,
        score=result.score if has_tokens else None,
        steps=[_joint_step(sentences, steps, number) for number in range(max(map(len, steps)))],
        draft_words=[word for own in words for word in own],
        cut=result.cut,
        match=result.match,
        quality=_joint_quality(estimates),
    )


def _draft_text(sentence: Sentence) -> str:
    return (sentence.written_draft or sentence.masked.source) if sentence.draft else ""


def _terms(sentence: Sentence) -> list[str]:
    return [t.text for t in sentence.user_terms] + [t.forms[0] for t in sentence.glossary_terms]


def _joint_step(sentences: Sequence[Sentence], steps: Sequence[list[Step]], number: int) -> Step:
    """Join one step of each sentence. A sentence that has no such step keeps its text."""
    spans, texts = list[Span](), []
    for sentence, own in zip(sentences, steps, strict=True):
        text = own[-1].text if own else sentence.outcomes[0].text
        step = own[number] if number < len(own) else Step([Span("keep", text)], text)
        first, *rest = step.spans
        spans += [replace(first, text=" " * bool(spans) + first.text), *rest]
        texts.append(step.text)
    return Step(spans, " ".join(texts))


def _joint_quality(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """Join the sentences' tags, if all have some. Of two gaps that meet, the worse counts."""
    words, gaps = list[Tag](), list[Tag]()
    for estimate in estimates:
        if estimate is None:
            return None
        joint = max([*gaps[-1:], estimate.gaps[0]], key=lambda tag: tag.bad_probability)
        words, gaps = words + estimate.words, [*gaps[:-1], joint, *estimate.gaps[1:]]
    return Estimate(words, gaps)


def _steps(sentence: Sentence, decoder: Decoder) -> list[Step]:
    subword_info, unmasked = decoder.subword_info, unmasking(sentence)

    def text(tokens: Sequence[int]) -> str:
        return ANY_MASK.sub("…", subword_info.vocabulary.text(tokens).translate(unmasked))

    edits = (edit for edit in sentence.outcomes[0].hypothesis.edits if edit.before != edit.after)
    return [Step(_spans(edit, subword_info, text), text(edit.after)) for edit in edits]


def _judge(
    sentence: Sentence, decoder: Decoder, bad_threshold: float
) -> tuple[list[DraftWord], Estimate | None]:
    """Say how much the model wants to keep each word of a draft, and tag its words and gaps."""
    draft, subword_info, words = sentence.draft, decoder.subword_info, []
    if not draft or len(draft.tokens) > decoder.backend.max_length:  # A match may be too long.
        return [], None
    probabilities = decoder.edit_probabilities(sentence.source, draft.tokens)
    for word in subword_info.words([BOS, *draft.tokens, EOS]):
        pieces = slice(word.start - 1, word.stop - 1)
        written = "".join(draft.chunks[pieces]).strip().translate(unmasking(sentence))
        # A word survives only if its weakest piece does.
        words.append(DraftWord(written, 1 - max(probabilities.tokens[pieces])))
    return words, tag_words(sentence, probabilities, subword_info, bad_threshold)


def _spans(
    edit: Edit, subword_info: SubwordInfo, text: Callable[[Sequence[int]], str]
) -> list[Span]:
    runs: list[tuple[Action, list[int], float | None]] = []
    done = 0
    for (old, new), probability in itertools.zip_longest(edit.changes(), edit.probabilities):
        runs.append(("keep", edit.before[done : old.start], None))
        runs.append(("delete", edit.before[old.start : old.stop], probability))
        runs.append(("insert", edit.after[new.start : new.stop], probability))
        done = old.stop
    runs.append(("keep", edit.before[done:], None))

    spans: list[Span] = []
    previous = BOS
    for action, tokens, probability in (run for run in runs if run[1]):
        # A lone word mark ends one span and belongs to the word that the next one starts.
        spaced = (
            subword_info.breaks_word(previous, tokens[0]) or subword_info.surfaces[previous] == " "
        )
        spans.append(
            Span(action, " " * (spaced and bool(spans)) + text(tokens), probability, len(tokens))
        )
        previous = tokens[-1]
    return spans
