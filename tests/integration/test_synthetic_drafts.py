import collections
import dataclasses

import pytest
from rapidfuzz.distance import OSA

from fairseq_levt import LevtError
from fairseq_levt.plugin.checkpoints.loading import open_data
from fairseq_levt.plugin.data.folds import Fold
from fairseq_levt.text.noise import Noise, Rates
from tests.commands import TEACHER_FLAGS, generate, levt, lines_of, texts, train

FRAMES = ["{} walks to the station, slowly.", "", "{} walked by a station.", "Stations hold {}."]
# More names than there are function words, and each more frequent than the frames' own words.
NAMES = " ".join(f"q{letter}{other}" for letter in "abcd" for other in "abcdefghi")
TEXT = [frame.format(NAMES) for frame in FRAMES] * 10 + ["to the, by a"] * 40 + ["don't"] * 9
KINDS = ("spelling", "apostrophes", "inflection", "function-words", "order")


@pytest.fixture
def noise(tmp_path):
    (tmp_path / "clean").write_text("\n".join(TEXT), "utf-8")

    def run(kind, flags=""):
        rates = " ".join(f"--{each} {0.5 * (each == kind)}" for each in KINDS)
        levt(f"noise {tmp_path}/clean -l en {rates} --out {tmp_path}/noisy --overwrite {flags}")
        pairs = zip(TEXT, lines_of(tmp_path / "noisy"), strict=True)
        return [(clean.split(), noisy.split()) for clean, noisy in pairs if clean != noisy]

    return run


def changed_words(pairs):
    return {(a, b) for clean, noisy in pairs for a, b in zip(clean, noisy, strict=True) if a != b}


def test_each_rate_makes_only_its_own_kind_of_error(noise):
    assert noise(None) == []
    assert {OSA.distance(*pair) for pair in changed_words(noise("spelling"))} == {1}
    assert changed_words(noise("apostrophes")) == {("don't", "dont")}
    inflected = changed_words(noise("inflection"))
    assert {("walks", "walked"), ("station.", "Stations.")} <= inflected
    assert all(a[:4].lower() == b[:4].lower() for a, b in inflected)
    assert {sorted("".join(a)) == sorted("".join(b)) for a, b in noise("order")} == {True}
    pairs = noise("function-words")
    assert {len(noisy) > len(clean) for clean, noisy in pairs} == {True, False}
    assert all(("walks" in clean) == ("walks" in noisy) for clean, noisy in pairs)


def test_native_writers_errors_and_rare_words():
    clean = ["I think Mbeki should have kept its name, and NASA too."] + ["I think so."] * 3
    none = dict.fromkeys((field.name for field in dataclasses.fields(Rates)), 0.0)

    def noisy(kind):
        return Noise(clean, "en", Rates(**none | {kind: 1.0}), seed=1)(clean[0])

    assert noisy("confusions") == "I think Mbeki should of kept it's name, and NASA to."
    assert noisy("capitals") == "i think Mbeki should have kept its name, and NASA too."
    assert set(clean[0].split()) - set(noisy("spelling").split()) == {"think"}


def test_the_seed_decides_and_bad_input_is_refused(noise, tmp_path):
    assert noise("spelling") == noise("spelling") != noise("spelling", "--seed 2")
    for flags, message in [
        ("-l ja", "spaces between words"),
        ("-l de --confusions 0.1", "only English"),
        ("--order 2", "--order"),
    ]:
        with pytest.raises(LevtError, match=message):
            noise(None, flags)
    with pytest.raises(LevtError, match="would be lost"):
        levt(f"noise {tmp_path}/clean -l en --out {tmp_path}/clean --overwrite")


@pytest.mark.slow
def test_each_draft_comes_from_the_model_that_never_saw_its_source(data, teacher, tmp_path, logged):
    flags = "--max-update 0 --max-epoch 3 --disable-validation --hold-out"
    models = [train(data, tmp_path / k, f"{flags} {k}/2", TEACHER_FLAGS) for k in "12"]
    out = tmp_path / "out"
    levt(f"drafts {data} {models[1]} {models[0]} --draft-lang own --out {out}")
    task = open_data(out, "own")
    task.load_dataset("train")
    items = [task.dataset("train")[row] for row in range(403)]
    owners = [int(Fold(2, 2).holds(item["source"])) for item in items]
    outputs = [texts(generate(data, "--gen-subset train --beam 1", model)) for model in models]
    assert outputs[0] != outputs[1]
    expected = [outputs[owner][row] for row, owner in enumerate(owners)]
    assert [task.tgt_dict.text(item["draft"]) for item in items] == expected
    seen = sum(round(float(step["bsz"])) for step in logged("train_inner"))
    assert seen == 3 * 403 and min(collections.Counter(owners).values()) > 150
    assert train(out, tmp_path / "editor", "--draft-lang own").exists()

    for given, message in [
        (f"{teacher} --draft-lang x", "saw all of its data"),
        (f"{models[0]} --draft-lang x", "one for each of the 2 folds"),
        (f"{models[0]} {models[1]}", "has 'mt' already"),
    ]:
        with pytest.raises(LevtError, match=message):
            levt(f"drafts {data} {given} --out {tmp_path / 'other'}")
    with pytest.raises(LevtError, match="as in 1/4"):
        train(data, tmp_path / "none", "--hold-out 3/2")
