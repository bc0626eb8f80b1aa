import contextlib
import json
from unittest import mock

import ctranslate2
import pytest
import torch
import transformers

from fairseq_levt import LevtError
from tests.commands import STORED, generate, levt, lines_of, rows
from tests.hub_models import write_marian, write_mbart, write_translator


@pytest.fixture(scope="module")
def pairs(corpus):
    return [lines_of(corpus / f"valid.{side}")[:6] for side in ("en", "de")]


@pytest.fixture(scope="module")
def t5(pairs, tmp_path_factory):
    sources, targets = pairs[0] + ["who?", "open"], pairs[1] + ["qui ?", "<unk>ffnen"]
    return write_translator(tmp_path_factory.mktemp("t5"), sources, targets)


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


@contextlib.contextmanager
def watching(kind, method):
    """Records the calls of a method, which still runs."""
    original, recorder = getattr(kind, method), mock.Mock()

    def watched(*arguments, **options):
        recorder(*arguments, **options)
        return original(*arguments, **options)

    with mock.patch.object(kind, method, watched):
        yield recorder


def convert(model, folder):
    """Returns the flags for the same teacher in CTranslate2."""
    ctranslate2.converters.TransformersConverter(str(model)).convert(str(folder))
    return f"{folder} --teacher-tokenizer {model}"


@pytest.fixture
def distill_text(tmp_path):
    """Returns the translations, and what the command printed."""

    def run(sources, teacher):
        text, out = write(tmp_path / "text", sources), tmp_path / "out"
        printed = levt(f"distill {text} --beam 1 --out {out} --overwrite --teacher {teacher}")
        return lines_of(out), printed

    return run


def test_a_folder_gets_the_teachers_text_in_its_own_vocabulary(t5, pairs, tmp_path):
    write(tmp_path / "text.en", pairs[0][:4])
    write(tmp_path / "text.de", ["null"] * 4)
    data, further = tmp_path / "data", write(tmp_path / "further", ["", *pairs[0][4:]])
    levt(f"prepare -s en -t de --train {tmp_path}/text --vocab-from {STORED}/data --out {data}")
    levt(f"distill {data} --teacher {t5} --sources {further} --out {tmp_path / 'out'}")
    output = generate(tmp_path / "out", "--gen-subset train")
    assert [[text for (text,) in rows(output, kind)] for kind in "ST"] == pairs


def test_text_gets_a_line_for_each_line_from_either_kind_of_teacher(t5, pairs, tmp_path):
    converted = ctranslate2.converters.TransformersConverter(str(t5)).convert(str(tmp_path / "ct2"))
    sources, out = write(tmp_path / "text", ["", "one " * 600, *pairs[0]]), tmp_path / "out"
    command = (
        f"distill {sources} --prompt 'into German:' --beam 1 --out {out} --overwrite --teacher"
    )
    for teacher in (t5, f"{converted} --teacher-tokenizer {t5}"):
        assert "1 were too long" in levt(f"{command} {teacher}")
        assert lines_of(out) == ["", "", *pairs[1]]
    with pytest.raises(LevtError, match="--teacher-tokenizer"):
        levt(f"{command} {converted}")


def test_flawed_outputs_are_dropped_and_counted_and_spacing_stays(
    t5, pairs, distill_text, tmp_path
):
    longest = max(zip(*pairs, strict=True), key=lambda pair: len(pair[1]))[0]
    for teacher in (t5, convert(t5, tmp_path / "ct2")):
        flags = f"{teacher} --prompt 'into German:' --max-len-b 8"
        outputs, printed = distill_text(["who?", "open", "who{?", longest], flags)
        assert outputs == ["qui ?", "", "", ""]
        assert "3 are left blank: 2 had text that" in printed and "1 reached --max-len-b" in printed


def test_a_marian_teacher_gets_its_targets_tag_and_one_end(distill_text, tmp_path):
    targets = {">>deu<<": "ein Hund", ">>fra<<": "un grand chien"}
    marian = write_marian(tmp_path / "marian", "a dog", targets)
    for flags, expected in [
        ("--teacher-languages eng deu", "ein Hund"),
        ("--teacher-languages eng fra", "un grand chien"),
        ("--prompt '>>fra<<'", "un grand chien"),
        ("--teacher-languages eng fra --max-len-b 2", ""),
    ]:
        assert distill_text(["a dog"], f"{marian} {flags}")[0] == [expected]
    with pytest.raises(LevtError, match="such as deu, with --teacher-languages"):
        distill_text(["a dog"], marian)

    converted = convert(marian, tmp_path / "ct2")
    config = json.loads((tmp_path / "ct2" / "config.json").read_text())
    for adds_end, source_end in [(False, ["</s>"]), (True, [])]:
        config["add_source_eos"] = adds_end
        (tmp_path / "ct2" / "config.json").write_text(json.dumps(config))
        with watching(ctranslate2.Translator, "translate_batch") as calls:
            distill_text(["a dog"], f"{converted} --teacher-languages eng fra")
        assert calls.call_args.args[1] == [[">>fra<<", "▁a", "▁dog", *source_end]]


@pytest.mark.parametrize("languages", [25, 50])
def test_an_mbart_teacher_starts_from_its_language_once(languages, distill_text, tmp_path):
    targets = {"de_DE": "ein Hund", "fr_XX": "un grand chien"}
    mbart = write_mbart(tmp_path / "mbart", languages, "a dog", targets)
    for teacher in (mbart, convert(mbart, tmp_path / "ct2")):
        for code, target in targets.items():
            flags = f"{teacher} --teacher-languages en_XX {code}"
            assert distill_text(["a dog"], flags)[0] == [target]
    with watching(transformers.MBartForConditionalGeneration, "generate") as calls:
        distill_text(["a dog"], f"{mbart} --teacher-languages en_XX fr_XX")
    tokenizer, options = transformers.AutoTokenizer.from_pretrained(mbart), calls.call_args.kwargs
    start = filter(None, [options["decoder_start_token_id"], options["forced_bos_token_id"]])
    assert tokenizer.convert_ids_to_tokens(list(start)) == ["</s>"] * (languages == 50) + ["fr_XX"]


def test_a_teacher_in_half_precision_runs_in_float32_on_a_cpu(t5, distill_text, tmp_path):
    kind = transformers.T5ForConditionalGeneration
    kind.from_pretrained(t5).half().save_pretrained(tmp_path / "half")
    with watching(kind, "generate") as calls:
        distill_text(["who?"], f"{tmp_path}/half --teacher-tokenizer {t5} --prompt '' --cpu")
    assert calls.call_args.args[0].dtype == torch.float32


def test_flags_of_the_other_kind_are_refused(t5, corpus, data, teacher, tmp_path):
    for arguments, message in [
        (f"{data} --teacher {teacher} --prompt x", "--prompt is not for a checkpoint"),
        (f"{corpus}/test.en --teacher {teacher}", "needs its data folder"),
        (f"{corpus}/test.en --teacher {t5} --keep-real", "--keep-real needs a data folder"),
        (f"{data} --teacher {t5} --teacher-languages a b", "--teacher-languages does not apply"),
        (f"{data} --teacher {tmp_path}/none", "There is no checkpoint or folder"),
    ]:
        with pytest.raises(LevtError, match=message):
            levt(f"distill {arguments} --out {tmp_path / 'out'}")
