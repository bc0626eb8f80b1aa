"""Translation models with a vocabulary of their own: Hugging Face's, and CTranslate2 folders."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_levt.decoding.batching import by_length
from fairseq_levt.errors import LevtError, import_extra
from fairseq_levt.huggingface import open_part
from fairseq_levt.text.lines import clean

_LONGEST_SOURCE = 512  # tokens, for a tokeniser that names no lower limit


@dataclass(frozen=True, kw_only=True)
class TeacherSettings:
    name: str
    tokenizer: str | None  # where that is not with the model
    prompt: str | None  # None: the one that the model lists for these languages
    languages: tuple[str, str] | None  # the data's
    codes: tuple[str, str] | None  # the model's own for those
    beam: int
    length_penalty: float
    max_length: int


class TextTeacher:
    def __init__(self, settings: TeacherSettings, device: str, batch_tokens: int) -> None:
        self.settings, self.batch_tokens = settings, batch_tokens
        name, folder = settings.name, Path(settings.name)
        self.is_converted = (folder / "model.bin").is_file()
        if self.is_converted:
            if not (settings.tokenizer or any(folder.glob("tokenizer*.json"))):
                raise LevtError(f"{name} holds no tokeniser; name it with --teacher-tokenizer.")
            library = import_extra("ctranslate2", "ctranslate2", f"--teacher {name}")
            try:
                self.model = library.Translator(name, device=device.partition(":")[0])
            except (RuntimeError, ValueError) as error:
                raise LevtError(f"CTranslate2 cannot translate with {name}: {error}") from None
        else:
            self.model = open_part("AutoModelForSeq2SeqLM", name, "--teacher").to(device)
        self.tokenizer = open_part("AutoTokenizer", settings.tokenizer or name, "--teacher")
        self.prompt, self.first_token = self._prompt(), self._choose_languages()

    def __call__(self, sources: Sequence[str], progress: Any) -> list[str | None]:
        """None for a source that is blank or too long."""
        rows = [self.tokenizer.encode(self.prompt + source) for source in sources]
        limit = min(self.tokenizer.model_max_length, _LONGEST_SOURCE)
        usable = [at for at, row in enumerate(rows) if sources[at] and len(row) <= limit]
        progress.update(len(sources) - len(usable))
        outputs: list[str | None] = [None] * len(sources)
        search = self._search_converted if self.is_converted else self._search
        for batch in by_length([len(rows[at]) for at in usable], self.batch_tokens):
            for at, tokens in zip(batch, search([rows[usable[at]] for at in batch]), strict=True):
                outputs[usable[at]] = clean(self.tokenizer.decode(tokens, skip_special_tokens=True))
            progress.update(len(batch))
        return outputs

    def _search(self, rows: list[list[int]]) -> list[list[int]]:
        settings = self.settings
        batch = self.tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(self.model.device)
        options: dict[str, Any] = {"num_beams": settings.beam, "do_sample": False}
        options |= {"length_penalty": settings.length_penalty} if settings.beam > 1 else {}
        options |= {"forced_bos_token_id": self.first_token} if self.first_token else {}
        return self.model.generate(**batch, max_new_tokens=settings.max_length, **options).tolist()

    def _search_converted(self, rows: list[list[int]]) -> list[list[int]]:
        symbols, settings = self.tokenizer.convert_ids_to_tokens, self.settings
        results = self.model.translate_batch(
            list(map(symbols, rows)),
            [symbols([self.first_token])] * len(rows) if self.first_token else None,
            beam_size=settings.beam,
            length_penalty=settings.length_penalty,
            max_decoding_length=settings.max_length,
        )
        return [self.tokenizer.convert_tokens_to_ids(each.hypotheses[0]) for each in results]

    def _prompt(self) -> str:
        """T5 does several tasks, and without its prompt would pick one by chance."""
        settings = self.settings
        if settings.prompt is not None:
            return settings.prompt.rstrip() + " " * bool(settings.prompt.strip())
        tasks = getattr(getattr(self.model, "config", None), "task_specific_params", None) or {}
        task = "translation_{}_to_{}".format(*settings.languages or ("", ""))
        if prompt := tasks.get(task, {}).get("prefix"):
            return str(prompt)
        if type(self.tokenizer).__name__.startswith("T5"):
            raise LevtError(
                f"{settings.name} needs its task; add --prompt, such as "
                "'translate English to German:', or '' for none."
            )
        return ""

    def _choose_languages(self) -> int | None:
        """A model of many languages starts its output with the target's token."""
        tokenizer, languages = (
            self.tokenizer,
            self.settings.codes or self.settings.languages or ("", ""),
        )
        if not hasattr(tokenizer, "src_lang"):
            if self.settings.codes:
                raise LevtError(f"--teacher-languages does not apply to {self.settings.name}.")
            return None
        known = getattr(tokenizer, "lang_code_to_id", None) or tokenizer.get_added_vocab()
        if not all(code in known for code in languages):
            raise LevtError(
                f"{self.settings.name} has many languages; give its own codes for yours, "
                "with --teacher-languages SOURCE TARGET."
            )
        tokenizer.src_lang = languages[0]
        return int(known[languages[1]])
