"""Translates the rest of a text when one of its sentences is refused."""

from collections.abc import Sequence

from fairseq_levt.errors import SentenceError
from fairseq_levt.translation.pipeline import stages
from fairseq_levt.translation.pipeline.paragraphs import Paragraph
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.translator import Translator


def leave_refused(paragraphs: Sequence[Paragraph], translator: Translator) -> list[list[str]]:
    """Make each refused sentence its own output, or its draft if it has one.

    Returns:
        For each paragraph, a message about each such sentence.
    """
    messages: list[list[str]] = [[] for _ in paragraphs]
    for paragraph, own in zip(paragraphs, messages, strict=True):
        paragraph.sentences = sentences = list(paragraph.sentences)
        for row, sentence in enumerate(sentences):
            if sentence.error:
                own.append(str(SentenceError(row, sentence.error)))
                text = str(sentence.segment.draft or sentence.segment.source)
                (blank,) = stages.prepare([Segment("")], translator.preprocessor)
                blank.keep("")
                blank.fixed_output, blank.outcomes = text, [blank.outcomes[0]._replace(text=text)]
                sentences[row] = blank
    return messages
