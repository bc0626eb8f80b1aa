"""Translators whose model is a function of the text, to test all that is around the model."""

import dataclasses
import functools
import re
import tempfile
from pathlib import Path

from fairseq_levt.decoding.backend import Backend
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.text.markup.spans import MASKS
from fairseq_levt.text.subwords.tokenizer import Tokenizer, train_tokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.projects.jobs import open_job
from fairseq_levt.translation.translator import Translator
from tests.networks import SPECIAL
from tests.text_models import text_model

WORDS = dict(
    pair.split(":")
    for pair in "a:ein the:der two:zwei dog:Hund dogs:Hunde man:Mann girl:Mädchen black:schwarzer "
    "runs:rennt run:rennen play:spielen playing:spielend are:sind is:ist in:im snow:Schnee "
    "sings:singt reads:liest today:heute pays:zahlt for:für hat:Hut file:Datei files:Dateien "
    "open:öffne save:speichere now:jetzt and:und one:eins children:Kinder see:siehe "
    "manual:Handbuch restart:Neustart it's:ist's".split()
)
MISTAKES = {
    "dogs runs": ("dogs run", 0.9),
    "teh": ("the", 0.8),
    "today the": ("today, the", 0.7),
    "is is": ("is", 0.6),
    "its": ("it's", 0.55),
}
_TEXT = [" ".join(pair) for pair in WORDS.items()] * 20
_TEXT += ["abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789 ÖÄ .,!?:;-'\"()/"]


def word_for_word(text):
    """Translate the words of `WORDS`, in lower case or at the start of the sentence."""

    def translate(word):
        if word.start() == len(text) - len(text.lstrip()) and word[0].istitle():
            known = WORDS.get(word[0].lower(), word[0])
            return known[0].upper() + known[1:]
        return WORDS.get(word[0], word[0])

    return re.sub(r"[\w']+", translate, text)


@functools.cache
def _vocabulary():
    with tempfile.TemporaryDirectory() as folder:
        train_tokenizer(iter(_TEXT), 900, Path(folder, "spm.model"), MASKS)
        tokenizer = Tokenizer(Path(folder, "spm.model"))
    return tokenizer, Vocabulary([*SPECIAL, *tokenizer.vocabulary()])


class _Scripted(Backend):
    """Writes what `function` makes of the source, and leaves a draft as it is."""

    def __init__(self, options, encoder, function):
        super().__init__(options, 1000)
        self.encoder, self.function, self.sources = encoder, function, []

    def refine(self, starts):
        return [[self._hypothesis(start)] for start in starts]

    def _hypothesis(self, start):
        tokens = list(start.tokens[1:-1])
        if not tokens:
            self.sources.append(self.encoder.vocabulary.text(start.source))
            tokens = self.encoder.tokens(self.function(self.sources[-1]))
        return Hypothesis(tokens, [-0.1] * len(tokens), steps=1, passes=1)

    def score_gaps(self, source, sentence, term, gaps):
        return [0.0] * len(gaps)


class _ScriptedEditor(_Scripted):
    """Replaces the `MISTAKES` of a draft, one in each iteration."""

    def _hypothesis(self, start):
        tokens, edits = list(start.tokens[1:-1]), []
        for wrong, (right, probability) in MISTAKES.items():
            text = self.encoder.vocabulary.text(tokens)
            if (corrected := re.sub(rf"(?<![\w`/]){wrong}(?!\w)", right, text)) != text:
                edit = Edit.between(tokens, tokens := self.encoder.tokens(corrected))
                probabilities = [probability] * len(edit.changes())
                edits.append(dataclasses.replace(edit, probabilities=probabilities))
        return Hypothesis(tokens, [-0.1] * len(tokens), steps=len(edits), passes=1, edits=edits)


def translated_file(path, translator, file_format=None):
    job = open_job(str(path), path.read_bytes(), translator, file_format=file_format)
    return job.finish(translator.translate_segments(job.segments))


def proofreader():
    """Return a translator that corrects English `MISTAKES`."""
    translator = scripted(language="en", source_is_draft=True, settings={"history": True})
    backend = _ScriptedEditor(translator.options, translator.preprocessor.target, None)
    backend.max_length = 200
    translator.decoder.backend = backend
    return translator


def scripted(
    function=word_for_word, masks=(), language="de", source_is_draft=False, settings=(), **resources
):
    """Return a translator from English. Its `decoder.backend.sources` are what the model saw."""
    translator = Translator(text_model(language=language, masks=masks), dict(settings))
    tokenizer, vocabulary = _vocabulary()
    translator.model = dataclasses.replace(
        translator.model,
        tokenizer=tokenizer,
        source=vocabulary,
        target=vocabulary,
        max_source=1000,
        source_is_draft=source_is_draft,
    )
    translator.preprocessor = Resources(**resources).added_to(translator.model.preprocessor())
    backend = _Scripted(translator.options, translator.preprocessor.target, function)
    translator.decoder = Decoder(backend, translator.model.subword_info)
    return translator
