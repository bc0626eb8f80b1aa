"""An exported folder that is wrong in any way is refused, in one line that names the cause."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.files.arrays import map_arrays, write_arrays
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.native_weights import network_weights
from fairseq_levt.ops.runtime.packing import pack, pack_linear, packed_layout, plain_layout, unpack
from fairseq_levt.translation.exported.folder import read_model, write_model
from fairseq_levt.translation.exported.shapes import weight_shapes
from tests.commands import EXPORTED, STORED, STORED_PRETRAINED, levt
from tests.damage import (
    ABSENT,
    ODD_VALUES,
    changed,
    edit_arrays,
    edit_config,
    key_paths,
    near_misses,
    value_at,
)
from tests.networks import network
from tests.text_models import text_model

FAST = EXPORTED.with_name("exported-v3") / "fast"
WIDE = StackConfig(layers=1, width=48, ffn_width=20, heads=2, max_positions=30)


def refusal(folder):
    with pytest.raises(LevtError) as caught:
        fairseq_levt.load(folder, device="cpu")
    assert "\n" not in str(caught.value)
    return str(caught.value).replace(str(folder), "")


@pytest.fixture
def fast(tmp_path):
    """An export without checksums, which would catch most damage before any other check."""
    folder = shutil.copytree(FAST, tmp_path / "model")
    edit_config(folder, "checksums", ABSENT)
    return folder


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("network.decoder.activation", "swish"),
        ("network.ctc_layers", 0),
        ("network.ctc", False),
        ("network.encoder.layers", 1),
        ("network.decoder.layers", 1),
        ("network.encoder.heads", 5),
        ("network.encoder.pre_norm", False),
        ("network.encoder.learned_positions", True),
        ("network.decoder.ffn_width", 60),
        ("network.decoder.max_positions", 10**9),
        ("network.exits", [2, 2]),
        ("network.exits", [1, 1, 1]),
        ("network.decoders", [2, 0, 0]),
        ("network.learns_terms", True),
        ("network.share_output_embedding", False),
        ("network.pre_norm", True),
        ("tokenizer", None),
        ("tokenizer", "../spm.model"),
        ("source_is_draft", "false"),
        ("source_language", ABSENT),
        ("longest_source", "9"),
        ("format_version", "2"),
        ("protect.kinds", "tags"),
        ("protect", {"kinds": [], "patterns": ["("]}),
        ("edit_threshold", 0.9),
        ("decoding.max_length_b", -1),
        ("decoding.max_iterations", True),
        ("decoding.eos_penalty", float("nan")),
        ("decoding.fertility_decoding", "argmax"),
    ],
)
def test_a_wrong_setting_is_named(key, value, fast):
    edit_config(fast, key, value)
    message = refusal(fast)
    assert "config.json" in message
    assert key.removeprefix("network.") in message


@pytest.mark.parametrize(
    "stored", [FAST, STORED_PRETRAINED / "exported"], ids=["ctc", "pretrained"]
)
def test_any_change_to_a_new_exports_network_is_named_or_has_no_effect(stored, tmp_path):
    original = read_model(stored, "cpu")
    write_model(original, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    for path in key_paths(config["network"], ("network",)):
        name = next(key for key in reversed(path) if isinstance(key, str))
        for value in [*ODD_VALUES[:2], *near_misses(value_at(config, path))[:2]]:
            (tmp_path / "config.json").write_text(json.dumps(changed(config, path, value)))
            try:
                assert read_model(tmp_path, "cpu").config == original.config
            except LevtError as error:
                # A rule between several keys may call them by their meaning.
                words = (name, name.rpartition("_")[2][:5], "decoders")
                assert any(word in str(error).partition("config.json")[2] for word in words), path


def test_a_repeated_key_is_refused(fast):
    text = (fast / "config.json").read_text()
    (fast / "config.json").write_text(text.replace("{", '{"decoding": {"beam_size": 2},', 1))
    assert '"decoding" twice' in refusal(fast)


def test_a_first_pass_setting_needs_a_first_pass(tmp_path):
    folder = shutil.copytree(EXPORTED / "model", tmp_path / "model")
    edit_config(folder, "decoding.blank_penalty", 2)
    assert "`decoding.blank_penalty`" in refusal(folder)


@pytest.mark.parametrize("name", ["insertion", "fertility_nat"])
def test_a_family_that_needs_torch_is_checked_too(name, tmp_path):
    folder = tmp_path / "model"
    levt(f"export {STORED / name}.pt --data {STORED / 'data'} --out {folder}")
    edit_config(folder, "checksums", ABSENT)
    edit_arrays(
        folder / "model.safetensors", lambda a, _: a.update({"network.x": np.ones(1, "f4")})
    )
    assert '"x" is float32 [1], and should be absent' in refusal(folder)
    edit_config(folder, "network.decoder.layers", 7)
    assert "`network.decoder.layers` is 7" in refusal(folder)


def test_an_older_export_that_records_no_settings_is_held_to_its_shapes(tmp_path):
    folder = shutil.copytree(EXPORTED.with_name("exported-v2") / "fast", tmp_path / "model")
    edit_config(folder, "network.encoder.layers", 1)
    assert "encoder.layers.1.ffn_in.bias" in refusal(folder)


def test_a_tokeniser_with_a_piece_that_is_not_text_is_refused(fast):
    content = (fast / "spm.model").read_bytes()
    (fast / "spm.model").write_bytes(content.replace(b"seven", b"s\xaeven"))
    assert "spm.model (it is damaged)" in refusal(fast)


def test_a_first_pass_needs_one_width(tmp_path):
    model = dataclasses.replace(text_model(), tokenizer=None)
    built = network(vocabulary=len(model.target), encoder=WIDE, ctc=True)
    with pytest.raises(LevtError, match=r"encoder\.width to equal decoder\.width"):
        write_model(dataclasses.replace(model, modules=lambda: built), tmp_path)


def float_layer(arrays, _):
    del arrays["network.upsample.scales"], arrays["network.upsample.sums"]
    arrays |= pack_linear("network.upsample", np.ones((96, 48), "f4"), None, int8=False)


def replacing(name, change):
    return lambda arrays, _: arrays.update({name: change(arrays[name])})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (float_layer, "should be"),
        (replacing("network.upsample.panels", lambda a: a.swapaxes(0, 1)), "upsample.panels"),
        (replacing("network.repeat", lambda a: a.view(np.int32)), '"repeat" is int32'),
        (replacing("network.upsample.bias", lambda a: a[:-1]), "upsample.bias"),
        (replacing("shortlist.tokens", lambda a: a + 600), "shortlist"),
        (replacing("shortlist.starts", lambda a: a[1:]), "shortlist"),
        (replacing("shortlist.starts", lambda a: a.astype(np.int64)), "shortlist"),
    ],
)
def test_an_array_of_another_type_or_size_is_refused(edit, message, fast):
    edit_arrays(fast / "model.safetensors", edit)
    assert message in refusal(fast)


def test_matrices_start_on_cache_lines_whatever_lies_between_them(tmp_path):
    arrays = {f"{n}.{size}": np.arange(size, dtype=n) for n in ("i1", "f4") for size in (3, 64, 9)}
    write_arrays(tmp_path / "arrays", arrays, {})
    for name, found in map_arrays(tmp_path / "arrays")[0].items():
        assert np.array_equal(found, arrays[name]) and not found.flags.owndata
        assert len(found) != 64 or found.ctypes.data % 64 == 0


def test_weights_that_another_writer_left_unaligned_still_work(fast):
    content = (fast / "model.safetensors").read_bytes()
    size = int.from_bytes(content[:8], "little")
    header = (size + 1).to_bytes(8, "little") + content[8 : 8 + size] + b" "
    (fast / "model.safetensors").write_bytes(header + content[8 + size :])
    assert all(each.flags.aligned for each in map_arrays(fast / "model.safetensors")[0].values())
    assert fairseq_levt.load(fast, device="cpu").translate(["twelve"])[0].text == "zwölf"


@pytest.mark.parametrize(
    "edit",
    [
        replacing("keys", lambda a: a[::-1]),
        replacing("keys", lambda a: a.astype(np.int32)),
        replacing("weights", lambda a: a[1:]),
        replacing("weights", lambda a: a * np.nan),
        replacing("weights", np.zeros_like),
        lambda arrays, _: arrays.pop("keys"),
        lambda _, about: about.update(order="7"),
        lambda _, about: about.pop("order"),
    ],
)
def test_a_damaged_ngram_table_is_refused(edit, tmp_path):
    path, vocabulary = tmp_path / "ngrams", text_model().target
    Ngrams.count([[5, 6, 7]], 2).write(path, vocabulary.digest())
    edit_arrays(path, edit)
    with pytest.raises(LevtError, match="table is damaged"):
        Ngrams.read(path, vocabulary)


@pytest.mark.parametrize("symbols", [None, "abcd", ["a", 1], ["\ud800"]])
def test_a_vocabulary_that_is_not_a_list_of_symbols_is_refused(symbols, fast):
    (fast / "vocabulary.json").write_text(json.dumps({"source": symbols, "target": symbols}))
    assert "vocabulary.json has no proper list" in refusal(fast)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"ctc": True, "ctc_layers": 1, "stack": {"learned_positions": True, "pre_norm": False}},
        {"share_source_embedding": True, "learns_terms": True, "stack": {"width": 6}},
        {"share_output_embedding": False, "encoder": WIDE, "source_vocabulary": 9},
        {"decoders": (1, 2, 0), "exits": (3, 1, 1), "stack": {"positional_attention": True}},
    ],
)
def test_the_expected_shapes_are_those_of_the_torch_network(config):
    built = network(**config)
    weights, shapes = network_weights(built), weight_shapes(built.config)
    forms = [(weights, plain_layout(shapes))]
    forms += [(pack(weights, int8=i), packed_layout(shapes, int8=i)) for i in (False, True)]
    for arrays, layout in forms:
        assert {name: (a.dtype.name, a.shape) for name, a in arrays.items()} == layout
        assert {name: a.shape for name, a in unpack(arrays, shapes).items()} == shapes
