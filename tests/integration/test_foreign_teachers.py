import ctranslate2
import pytest

from fairseq_levt import LevtError
from tests.commands import STORED, generate, levt, lines_of, rows
from tests.hub_models import write_translator


@pytest.fixture(scope="module")
def pairs(corpus):
    return [lines_of(corpus / f"valid.{side}")[:6] for side in ("en", "de")]


@pytest.fixture(scope="module")
def t5(pairs, tmp_path_factory):
    return write_translator(tmp_path_factory.mktemp("t5"), *pairs)


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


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
