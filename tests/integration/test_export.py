"""A model that ships alone."""

import json
import shutil

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.files.arrays import map_arrays, write_arrays
from tests.commands import (
    EDIT_FLAGS,
    EXPORTED,
    MODEL,
    STORED,
    generate,
    interactive,
    levt,
    lines_of,
    texts,
    train,
)


def export(checkpoints, folder, flags="", data=STORED / "data"):
    levt(f"export {checkpoints} --data {data} --out {folder} {flags}")
    return folder


def translated(model, sources, **settings):
    return fairseq_levt.load(model, device="cpu", **settings).translate(sources)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(EXPORTED / "model", tmp_path / "copy")


@pytest.mark.parametrize("name", ["model", "first_pass"])
def test_the_stored_folders_give_their_stored_output(name):
    """Never make these files again: users hold files like them. A new format gets a new folder."""
    output = levt(f"translate {EXPORTED / name} --input {EXPORTED / 'input.en'} --cpu")
    assert output.splitlines() == lines_of(EXPORTED / f"{name}.de")


@pytest.mark.parametrize("name", ["v2/float", "v2/fast", "v3/float", "v3/fast"])
def test_the_stored_folders_of_later_formats_do_too(name):
    version, name = name.split("/")
    folder = EXPORTED.with_name(f"exported-{version}")
    expected = lines_of(folder / f"{name}.de")
    command = f"{folder / name} --input {EXPORTED / 'input.en'} --cpu"
    assert levt(f"translate {command}").splitlines() == expected
    in_torch = levt(f"explain {command} --json").splitlines()
    assert [json.loads(line)["text"] for line in in_torch] == expected


def test_int8_weights_are_small_and_are_read_where_they_lie(data, corpus, tmp_path):
    plain, fast = (
        export(MODEL, tmp_path / "a"),
        export(MODEL, tmp_path / "b", "--int8 --shortlist", data),
    )
    names = [" ".join(map_arrays(folder / "model.safetensors")[0]) for folder in (plain, fast)]
    assert ["shortlist." in each for each in names] == [False, True]
    sizes = [(folder / "model.safetensors").stat().st_size for folder in (plain, fast)]
    assert sizes[1] < sizes[0] / 2
    sources = lines_of(corpus / "test.en")
    assert [r.text for r in translated(fast, sources)] == [
        r.text for r in translated(plain, sources)
    ]
    arrays = fairseq_levt.load(fast, device="cpu").decoder.backend.engine.arrays
    matrices = [name for name in arrays if name.endswith(("panels", "rows"))]
    assert [name for name in matrices if arrays[name].flags.writeable] == ["token_head.panels"]
    assert "token_head" not in names[1]  # The tied embedding is stored once.


def test_a_config_of_another_shape_is_refused(tmp_path):
    folder = export(MODEL, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["network"]["decoder"]["ffn_width"] += 16
    (folder / "config.json").write_text(json.dumps(config))
    for command in ("translate", "explain"):
        with pytest.raises(LevtError, match="does not fit the config"):
            levt(f"{command} {folder}")


@pytest.mark.parametrize("name", ["model", "insertion", "fertility_nat"])
def test_the_text_is_the_checkpoints(name, corpus, tmp_path):
    sources, checkpoint = lines_of(corpus / "test.en"), STORED / f"{name}.pt"
    expected = translated(checkpoint, sources, data_dir=STORED / "data")
    assert translated(export(checkpoint, tmp_path / "model"), sources) == expected
    assert len({result.text for result in expected}) > 10
    names = {path.name for path in (tmp_path / "model").iterdir()}
    assert names == {
        "config.json",
        "model.safetensors",
        "vocabulary.json",
        "spm.model",
        "README.md",
    }


def test_several_checkpoints_are_averaged(data, corpus, tmp_path):
    flags = "--first-pass ctc --disable-validation"
    paths = " ".join(str(train(data, tmp_path / f"{n}", f"{flags} --seed {n}")) for n in (1, 2))
    levt(f"average {paths} --out {tmp_path / 'mean.pt'}")
    folder = export(paths, tmp_path / "model")
    opened = [fairseq_levt.load(folder), fairseq_levt.load(tmp_path / "mean.pt", data)]
    weights = (each.model.network.state_dict() for each in opened)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_model_that_was_stored_with_a_halting_policy_opens_without_it(data, tmp_path, caplog):
    state, source = torch.load(MODEL), ["three hundred two"]
    state["cfg"]["model"]["halting"] = True
    state["model"]["halting.head.bias"] = torch.ones(1)
    torch.save(state, tmp_path / "halting.pt")
    folder = shutil.copytree(EXPORTED / "model", tmp_path / "exported")
    arrays, about = map_arrays(EXPORTED / "model" / "model.safetensors")
    arrays["halting.head.bias"] = torch.ones(1).numpy()
    write_arrays(folder / "model.safetensors", arrays, about)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"halting": True}))
    expected = translated(EXPORTED / "model", source)[0].text
    for opened in (fairseq_levt.load(tmp_path / "halting.pt", data), fairseq_levt.load(folder)):
        assert opened.translate(source)[0].text == expected
    assert caplog.text.count("halting policy") == 2


def test_stored_defaults_apply_until_the_user_gives_others(tmp_path):
    folder, source = export(MODEL, tmp_path / "model", "--max-length 2"), ["three hundred two"]
    assert translated(folder, source)[0].cut
    assert translated(folder, source, max_length=50)[0].text == "drei hundert zwei"


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("multipass", "", "built of fairseq's layers, so it cannot be exported"),
        ("model", "--blank-penalty 2", "--blank-penalty needs a model with --first-pass"),
        ("insertion", "--int8", "need a Levenshtein Transformer"),
        ("fertility_nat", "--edit-threshold 0.9", "--edit-threshold does not apply"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(name, flags, message, tmp_path):
    with pytest.raises(LevtError, match=message):
        export(STORED / f"{name}.pt", tmp_path / "model", flags)
    assert not list(tmp_path.iterdir())


def test_only_an_exported_folder_is_overwritten(copy, own_data):
    export(MODEL, copy, "--overwrite")
    with pytest.raises(LevtError, match="not part of an exported model"):
        export(MODEL, own_data, "--overwrite")


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors", "vocabulary.json", "spm.model"]
)
@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_a_damaged_file_is_named(name, damage, copy):
    path = copy / name
    path.unlink() if damage == "missing" else path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(LevtError, match=name):
        fairseq_levt.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "upgrade fairseq-levt"),
        ({"family": "os.path"}, "upgrade fairseq-levt"),
        ({"library_name": "transformers"}, "another library"),
        ({"network": {}}, "`network.encoder` is missing"),
        ({"decoding": {"edit_threshold": 7}}, "bad decoding default"),
        ({"decoding": {"edit_threshold": "high"}}, "decoding.edit_threshold.*give a number"),
        ({"decoding": {"edit_treshold": 0.9}}, "edit_treshold` is unknown.*`edit_threshold`"),
        ({"vocabulary_digest": ""}, "belongs to another model"),
    ],
)
def test_a_config_that_does_not_fit(change, message, copy):
    config = json.loads((copy / "config.json").read_text()) | change
    (copy / "config.json").write_text(json.dumps(config), "utf-8-sig")
    with pytest.raises(LevtError, match=message):
        fairseq_levt.load(copy)


def test_a_source_that_was_the_draft_in_training_is_so_on_every_route(data, tmp_path):
    path, line = train(data, tmp_path, "--draft-lang en", EDIT_FLAGS), "twelve hundred"
    folder, keep = export(path, tmp_path / "model"), "--edit-threshold 1"
    for flags in (keep, f"{keep} --draft-lang en"):
        assert texts(interactive(data, line, flags, path)) == [line]
    assert texts(generate(data, keep, path)) == texts(
        generate(data, f"{keep} --draft-lang en", path)
    )
    assert translated(path, [line], data_dir=data, edit_threshold=1)[0].text == line
    assert levt(f"translate {folder} {keep}", line.encode()) == f"{line}\n"
    assert json.loads(levt(f"explain {folder} {keep} --json", line.encode()))["draft"] == line


def test_an_ngram_model_guides_the_search_on_every_route_and_ships_along(data, corpus, tmp_path):
    path, ngrams = train(data, tmp_path, "--first-pass ctc --max-update 30"), tmp_path / "ngrams"
    levt(f"ngrams {data} -t de --out {ngrams}")
    search, sources = "--iter-decode-with-beam 4 --ngram-model", lines_of(corpus / "test.en")
    guided = texts(generate(data, f"{search} {ngrams}", path))
    assert guided != texts(generate(data, "--iter-decode-with-beam 4", path))
    folder = export(path, tmp_path / "model", f"--ngram-model {ngrams}")
    with pytest.raises(LevtError, match="--ngram-model needs"):
        generate(data, f"--ngram-model {ngrams}", path)
    ngrams.unlink()
    assert [result.text for result in translated(folder, sources, beam=4)] == guided
    assert "also give --iter-decode-with-beam 4" in levt(
        f"tune {folder} --data {data} --beam 4 --save"
    )
    assert [result.text for result in translated(folder, sources)] == texts(
        generate(data, "", path)
    )


def test_tune_reads_text_or_data_alike_and_stores_its_choice(copy, corpus, data):
    from_data = levt(f"tune {copy} --data {data} --draft-lang mt")
    from_text = levt(f"tune {copy} --valid {corpus / 'valid'} --draft-lang mt --save")
    assert from_text.startswith(from_data)
    levt(f"tune {copy} --data {data} --save")
    stored = json.loads((copy / "config.json").read_text())["decoding"]
    assert f": --edit-threshold {stored['edit_threshold']}\n" in from_data
    assert stored.keys() == {"edit_threshold", "eos_penalty"}


def test_a_checkpoint_keeps_its_tuned_settings_for_every_route(data, corpus, tmp_path):
    path = shutil.copy(STORED / "insertion.pt", tmp_path)
    *_, penalty = (
        levt(f"tune {path} --data {data} --valid-subset train --save").splitlines()[-2].split()
    )
    tuned, untuned = (
        texts(generate(data, f"--iter-decode-eos-penalty {value}", STORED / "insertion.pt"))
        for value in (penalty, 0)
    )
    assert texts(generate(data, "", path)) == tuned != untuned
    assert texts(generate(data, "--iter-decode-eos-penalty 0", path)) == untuned
    results = translated(export(path, tmp_path / "model"), lines_of(corpus / "test.en"))
    assert [result.text for result in results] == tuned


def test_the_shallow_preset_trains_resumes_and_ships(data, tmp_path):
    model = "--arch levt_tiny_shallow --criterion levt_loss"
    train(data, tmp_path, model=model)
    folder = export(train(data, tmp_path, "--max-update 3", model), tmp_path / "model", "--int8")
    shape = json.loads((folder / "config.json").read_text())["network"]
    assert (shape["encoder"]["layers"], shape["exits"], shape["ctc_layers"]) == (3, [1, 1, 1], 1)
    assert translated(folder, ["twelve"])[0].text
