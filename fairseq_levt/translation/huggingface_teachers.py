"""Runs Hugging Face and CTranslate2 translation models as teachers for distillation."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.batching import by_length
from fairseq_levt.errors import LevtError, import_extra
from fairseq_levt.files.huggingface import open_part
from fairseq_levt.text.lines import clean
from fairseq_levt.translation.dropped import Dropped

_LONGEST_SOURCE = 512  # tokens, for a tokeniser that names no lower limit
_FORCED_TOKENS = 3  # An output may also have a start token, a language token and an end token.


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    name: str
    tokenizer: str | None  # its name, if it is not stored with the model
    prompt: str | None  # None: the one that the model lists for these languages
    languages: tuple[str, str] | None  # the data's language codes
    codes: tuple[str, str] | None  # the teacher's codes for the same languages
    beam: int
    length_penalty: float
    max_length: int


class TextTeacher:
    """Translates plain text with a Hugging Face or CTranslate2 model."""

    def __init__(self, settings: TeacherSettings, device: str, batch_tokens: int) -> None:
        self.settings, self.batch_tokens = settings, batch_tokens
        is_converted = Path(settings.name, "model.bin").is_file()
        self.model = (_ConvertedModel if is_converted else _TransformersModel)(settings, device)
        self.tokenizer = tokenizer = self.model.tokenizer
        self.start, tag = self._choose_languages()
        self.prompt = tag + self._prompt()
        if tokenizer.unk_token_id in tokenizer.encode(self.prompt):
            raise LevtError(f"{settings.name} cannot read the prompt {self.prompt!r}; change it.")
        self._special = {*tokenizer.all_special_tokens, *self.start}

    def __call__(self, sources: Sequence[str], progress: Any) -> list[str | Dropped]:
        """Return each source's translation, or the reason why it has none. Blanks stay blank."""
        outputs: dict[int, str | Dropped] = {}
        rows: dict[int, list[int]] = {}
        for at, source in enumerate(sources):
            row = self.tokenizer.encode(self.prompt + source)
            if not source:
                outputs[at] = ""
            elif len(row) > min(self.tokenizer.model_max_length, _LONGEST_SOURCE):
                outputs[at] = Dropped.LONG_SOURCE
            elif self.tokenizer.unk_token_id in row:
                outputs[at] = Dropped.UNKNOWN
            else:
                rows[at] = row
        progress.update(len(outputs))
        places = list(rows)
        for batch in by_length(list(map(len, rows.values())), self.batch_tokens):
            found = self.model.search([rows[places[at]] for at in batch], self.start)
            outputs.update(zip((places[at] for at in batch), map(self._text, found), strict=True))
            progress.update(len(batch))
        return [outputs[at] for at in range(len(sources))]

    def _text(self, output: list[str]) -> str | Dropped:
        """Join an output's pieces. `decode` would hide `<unk>`, and may remove French spaces."""
        tokenizer = self.tokenizer
        openers = {tokenizer.bos_token, *self.start[-1:]}
        rest = itertools.dropwhile(openers.__contains__, output)
        pieces = list(itertools.takewhile(lambda piece: piece != tokenizer.eos_token, rest))
        if len(pieces) >= self.settings.max_length:
            return Dropped.CUT
        if not self._special.isdisjoint(pieces):
            return Dropped.UNKNOWN
        return clean(tokenizer.convert_tokens_to_string(pieces)) or Dropped.EMPTY

    def _prompt(self) -> str:
        """Return the text to put before each source. T5 needs it to know its task."""
        settings = self.settings
        if settings.prompt is not None:
            return settings.prompt.rstrip() + " " * bool(settings.prompt.strip())
        task = "translation_{}_to_{}".format(*settings.languages or ("", ""))
        if prompt := self.model.tasks.get(task, {}).get("prefix"):
            return str(prompt)
        if type(self.tokenizer).__name__.startswith("T5"):
            raise LevtError(
                f"{settings.name} needs its task; add --prompt, such as "
                "'translate English to German:', or '' for none."
            )
        return ""

    def _choose_languages(self) -> tuple[list[str], str]:
        """Tell a multilingual model the languages, in the way that its kind needs.

        Returns the tokens that its decoder starts from, and a tag to put before each source.
        """
        tokenizer, settings = self.tokenizer, self.settings
        source, target = settings.codes or settings.languages or ("", "")
        if tags := getattr(tokenizer, "supported_language_codes", None):  # Marian
            if settings.prompt is not None and not settings.codes:
                return [], ""  # The prompt is the user's own tag.
            if (tag := f">>{target.strip('<>')}<<") not in tags:
                raise self._needs_codes(tags)
            return [], f"{tag} "
        if not hasattr(tokenizer, "src_lang"):
            if settings.codes:
                raise LevtError(f"--teacher-languages does not apply to {settings.name}.")
            return [], ""
        known = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.get_added_vocab()
        if source not in known or target not in known:
            raise self._needs_codes(list(known))
        tokenizer.src_lang = source
        language = tokenizer.convert_ids_to_tokens(known[target])
        is_mbart_25 = type(tokenizer).__name__ == "MBartTokenizer"
        return [language] if is_mbart_25 else [tokenizer.eos_token, language], ""

    def _needs_codes(self, known: list[str]) -> LevtError:
        example = next((code.strip("<>") for code in known if not code.startswith("<")), "en")
        return LevtError(
            f"{self.settings.name} has many languages; give its own codes for yours, "
            f"such as {example}, with --teacher-languages SOURCE TARGET."
        )


class _TransformersModel:
    def __init__(self, settings: TeacherSettings, device: str) -> None:
        self.settings = settings
        dtype = "float32" if device == "cpu" else "auto"  # A CPU is slow in half precision.
        model = open_part("AutoModelForSeq2SeqLM", settings.name, "--teacher", dtype=dtype)
        self.network = model.to(device)
        self.tasks = getattr(model.config, "task_specific_params", None) or {}
        self.tokenizer = _open_tokenizer(settings)

    def search(self, rows: list[list[int]], start: list[str]) -> list[list[str]]:
        """Return each source's best output. If `start` is empty, the model picks its own start."""
        settings, tokenizer = self.settings, self.tokenizer
        batch = tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(self.network.device)
        options: dict[str, Any] = {"num_beams": settings.beam, "do_sample": False}
        options |= {"length_penalty": settings.length_penalty} if settings.beam > 1 else {}
        if start:
            first, *second = tokenizer.convert_tokens_to_ids(start)
            options["decoder_start_token_id"] = first
            options["forced_bos_token_id"] = second[0] if second else None
        limit = settings.max_length + _FORCED_TOKENS
        outputs = self.network.generate(**batch, max_new_tokens=limit, **options)
        return [tokenizer.convert_ids_to_tokens(row[1:]) for row in outputs.tolist()]


class _ConvertedModel:
    """A model in a CTranslate2 folder. Its config says which special tokens it adds itself."""

    def __init__(self, settings: TeacherSettings, device: str) -> None:
        name, folder = settings.name, Path(settings.name)
        if not (settings.tokenizer or any(folder.glob("tokenizer*.json"))):
            raise LevtError(f"{name} holds no tokeniser; name it with --teacher-tokenizer.")
        library = import_extra("ctranslate2", "ctranslate2", f"--teacher {name}")
        try:
            self.translator = library.Translator(name, device=device.partition(":")[0])
            config = folder / "config.json"
            self.config = json.loads(config.read_bytes()) if config.is_file() else {}
        except (RuntimeError, ValueError) as error:
            raise LevtError(f"CTranslate2 cannot translate with {name}: {error}") from None
        self.settings, self.tokenizer = settings, _open_tokenizer(settings)
        self.tasks: dict[str, Any] = {}

    def search(self, rows: list[list[int]], start: list[str]) -> list[list[str]]:
        settings = self.settings
        own_start = self.config.get("decoder_start_token", self.tokenizer.eos_token)
        prefix = start[1:] if start[:1] == [own_start] else start
        results = self.translator.translate_batch(
            list(map(self._source, rows)),
            [prefix] * len(rows) if prefix else None,
            beam_size=settings.beam,
            length_penalty=settings.length_penalty,
            max_decoding_length=settings.max_length + _FORCED_TOKENS,
        )
        return [result.hypotheses[0] for result in results]

    def _source(self, row: list[int]) -> list[str]:
        pieces = self.tokenizer.convert_ids_to_tokens(row)
        if self.config.get("add_source_bos") and pieces[0] == self.tokenizer.bos_token:
            del pieces[0]
        if self.config.get("add_source_eos") and pieces[-1] == self.tokenizer.eos_token:
            del pieces[-1]
        return pieces


def _open_tokenizer(settings: TeacherSettings) -> Any:
    return open_part("AutoTokenizer", settings.tokenizer or settings.name, "--teacher")
