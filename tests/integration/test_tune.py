"""What `fairseq-levt tune --save` stores, and what a stored number of iterations applies to."""

import json
import shutil

import pytest

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.translation import opening
from fairseq_levt.translation.exported.folder import store_decoding
from tests.commands import EXPORTED, generate, levt, lines_of, rows, texts, train

UNTUNED = EXPORTED / "first_pass"
SOURCE, TARGET = "three hundred forty two", "drei hundert zwei und vierzig"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(UNTUNED, tmp_path / "model")


@pytest.fixture
def unrefined(folder):
    """Its first pass is too short, so that any refinement shows."""
    store_decoding(folder, {"first_pass_iterations": 0, "blank_penalty": -8, "skip_threshold": 1})
    return folder


def stored(folder):
    return json.loads((folder / "config.json").read_text())["decoding"]


def translated(model, *inputs, **options):
    return [result.text for result in fairseq_levt.load(model, **options).translate(*inputs)]


def test_given_settings_are_stored_with_the_tuned_ones(folder, corpus):
    flags = "--blank-penalty 3 --max-iterations 2 --max-length 50"
    output = levt(f"tune {folder} --valid {corpus / 'valid'} {flags} --save")
    settings = stored(folder)
    assert (settings["blank_penalty"], settings["first_pass_iterations"]) == (3, 2)
    assert not {"max_iterations", "max_length_b"} & settings.keys()
    assert "--first-pass-iterations 0" not in output and "also give --max-len-b 50" in output


def test_equal_rows_have_no_best(folder, corpus, tmp_path):
    shutil.copy(corpus / "valid.en", tmp_path)
    (tmp_path / "valid.de").write_text("x\n" * 13)
    store_decoding(folder, {"blank_penalty": 1.25})
    output = levt(f"tune {folder} --valid {tmp_path / 'valid'} --max-iterations 0 --save")
    assert "No value wins" in output and stored(folder)["blank_penalty"] == 1.25


def test_zero_iterations_are_chosen_where_refinement_does_harm(folder, corpus, tmp_path):
    sources = lines_of(corpus / "train.en")[:60]
    first_passes = translated(folder, sources, max_iterations=0)
    (tmp_path / "valid.tsv").write_text("".join(map("{}\t{}\n".format, sources, first_passes)))
    store_decoding(folder, {"eos_penalty": 30, "skip_threshold": 1})
    assert translated(folder, sources) != first_passes
    levt(
        f"tune {folder} --valid {tmp_path / 'valid.tsv'} --eos-penalty 30 --skip-threshold 1 --save"
    )
    assert stored(folder)["first_pass_iterations"] == 0
    assert translated(folder, sources) == first_passes


@pytest.mark.parametrize("limit", [0, 0.5, 1])
def test_the_edit_threshold_spares_all_but_a_share_of_the_references(
    limit, folder, corpus, tmp_path
):
    """These references have a wording that the model has never seen: they lack a word."""
    sources, references = (lines_of(corpus / f"test.{side}") for side in ("en", "mt"))
    (tmp_path / "valid.tsv").write_text("".join(map("{}\t{}\n".format, sources, references)))
    flags = f"--valid {tmp_path / 'valid.tsv'} --max-iterations 2 --max-false-alarms {limit}"
    levt(f"tune {folder} {flags} --save")
    outputs = translated(folder, sources, references)
    changed = sum(map(str.__ne__, outputs, references)) / len(references)
    assert changed <= limit
    assert limit < 1 or changed > 0.5  # Without a limit, it stays as bold as it was.
    with pytest.raises(LevtError, match="chooses --edit-threshold"):
        levt(f"tune {folder} {flags} --edit-threshold 0.9")


def test_a_check_of_meaning_that_exceeds_the_limit_is_turned_off(folder, tmp_path):
    reference = TARGET.replace("zwei", "neun")
    assert translated(folder, [SOURCE], [reference], edit_threshold=0.999) == [TARGET]
    (tmp_path / "valid.tsv").write_text(f"{SOURCE}\t{reference}\n")
    fixed = "--max-iterations 2 --blank-penalty 1 --eos-penalty 0 --skip-threshold 1"
    levt(f"tune {folder} --valid {tmp_path / 'valid.tsv'} {fixed} --max-false-alarms 0 --save")
    assert stored(folder)["check_meaning"] is False and stored(folder)["edit_threshold"] < 1
    assert translated(folder, [SOURCE], [reference]) == [reference]


def test_a_shipped_model_is_not_changed(folder, corpus, monkeypatch):
    monkeypatch.setattr(opening, "SHIPPED", folder.parent)
    with pytest.raises(LevtError, match="must not be changed"):
        levt(f"tune model --valid {corpus / 'valid'} --save")


@pytest.mark.parametrize("in_torch", [False, True])
def test_a_stored_zero_spares_drafts_terms_and_empty_outputs(unrefined, in_torch, corpus):
    def decode(lines, flags=""):
        """`explain` decodes in plain torch."""
        text = "\n".join(lines).encode()
        if in_torch:
            output = levt(f"explain {unrefined} --json --constraints {flags}", text)
            return [json.loads(line)["text"] for line in output.splitlines()]
        fields = [line.replace(" ||| ", "|").partition("\t") for line in lines]
        objects = [
            dict(zip(("source", "draft"), start.split("|"), strict=False), terms=term.split())
            for start, _, term in fields
        ]
        text = "\n".join(map(json.dumps, objects)).encode()
        return levt(f"translate {unrefined} --json-input {flags}", text).splitlines()

    plain = lines_of(corpus / "test.en")
    others = [f"{SOURCE} ||| drei hundert und vierzig", *(f"{line}\tsieben" for line in plain[:5])]
    none, all_ten = (decode(plain + others, f"--max-iterations {count}") for count in (0, 10))
    expected = [own or refined for own, refined in zip(none, all_ten, strict=True)][: len(plain)]
    assert decode(plain + others) == expected + all_ten[len(plain) :]
    assert expected != all_ten[: len(plain)]
    assert none[len(plain)] != all_ten[len(plain)] == TARGET and none[-5:] != all_ten[-5:]
    assert decode([SOURCE], "--blank-penalty -100 --max-iterations 0") == [""]
    assert decode([SOURCE], "--blank-penalty -100") != [""]


def test_a_stored_zero_spares_glossaries_and_matches(unrefined, tmp_path):
    assert "elf" in translated(unrefined, ["twelve"], glossary={"twelve": "elf"})[0].split()
    (tmp_path / "memory.tsv").write_text("three hundred forty one\tdrei hundert ein und vierzig\n")
    options = {"memory": tmp_path / "memory.tsv", "blank_penalty": 1}
    assert translated(unrefined, [SOURCE], **options) == [TARGET]


def test_a_flag_for_refinement_warns_under_a_stored_zero(unrefined, caplog):
    translated(unrefined, [SOURCE], eos_penalty=1, max_iterations=2)
    assert "WARNING" not in caplog.text
    translated(unrefined, [SOURCE], eos_penalty=1)
    assert "--iter-decode-eos-penalty has no effect" in caplog.text


def test_fairseq_follows_the_iterations_in_a_checkpoint(data, tmp_path):
    path = train(data, tmp_path, "--first-pass ctc --max-update 30")
    levt(f"tune {path} --data {data} --max-iterations 0 --save")

    def steps(flags):
        output = generate(data, f"--print-step --max-len-b 30 --blank-penalty 5 {flags}", path)
        return max(int(count) for (count,) in rows(output, "I"))

    assert steps("") == steps("--iter-decode-with-beam 2") == 1
    assert steps("--iter-decode-max-iter 3 --iter-decode-eos-penalty 9") > 1
    edited = texts(generate(data, "--draft-lang mt --edit-threshold 0.5 --paper-decoding", path))
    assert edited != texts(generate(data, "--draft-lang mt --iter-decode-max-iter 0", path))
