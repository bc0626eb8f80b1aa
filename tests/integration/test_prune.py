"""`prune`, and the fitting behind it."""

import pytest
import torch

import fairseq_levt
from fairseq_levt.models.levenshtein.pruning import prune
from fairseq_levt.ops.runtime.packing import is_int8
from tests.commands import EXPORTED, levt
from tests.networks import PIECES, network

FAST = EXPORTED.with_name("exported-v3") / "fast"
TEXT = EXPORTED.with_name("exported-v1") / "input.en"
SOURCES = torch.randint(4, len(PIECES), (200, 9), generator=torch.Generator().manual_seed(0))


def first_pass(built):
    encoded, upsampled = built.encode_and_upsample(SOURCES)
    return built.first_pass_states(upsampled, encoded)


def error_of_pruning(built, layers, width):
    sizes = {"encoder_ffn_width": width, "decoder_ffn_width": width}
    small = prune(built, lambda: first_pass(built), encoder_layers=layers, **sizes)
    assert len(small.encoder.layers) == layers and small.layers[0].ffn_in.out_features == width
    return (first_pass(small) - first_pass(built)).norm() / first_pass(built).norm()


@torch.no_grad()
def test_silent_units_go_first():
    built = network(ctc=True, stack={"layers": 2, "ffn_width": 12})
    for layer in (*built.encoder.layers, *built.layers):
        layer.ffn_in.bias[3:5] = -100
    assert error_of_pruning(built, 2, 10) < 1e-4


@torch.no_grad()
def test_a_twin_takes_over_from_a_removed_unit():
    built = network(ctc=True, stack={"layers": 2, "ffn_width": 2})
    for layer in (*built.encoder.layers, *built.layers):
        layer.ffn_in.weight[1], layer.ffn_in.bias[1] = layer.ffn_in.weight[0], layer.ffn_in.bias[0]
    assert error_of_pruning(built, 2, 1) < 0.03


@torch.no_grad()
def test_the_idlest_layer_goes_and_the_one_before_takes_over():
    built = network(ctc=True, stack={"layers": 3, "ffn_width": 16})
    idle = built.encoder.layers[1]
    for weight in (idle.self_out.weight, idle.self_out.bias, idle.ffn_out.weight):
        weight.zero_()
    idle.ffn_out.bias.copy_(torch.linspace(-0.3, 0.3, len(idle.ffn_out.bias)))
    assert error_of_pruning(built, 2, 16) < 0.005


def test_the_command_keeps_the_kind_of_export_and_its_translations(tmp_path):
    full = fairseq_levt.load(FAST, device="cpu")
    width = full.model.config.decoder.ffn_width - 3
    levt(f"prune {FAST} --source {TEXT} --decoder-ffn-width {width} --out {tmp_path}/small")
    small = fairseq_levt.load(tmp_path / "small", device="cpu")
    assert small.model.config.decoder.ffn_width == width
    assert is_int8(small.model.packed(False)) and "shortlist.tokens" in small.model.packed(False)
    assert small.options.beam_size == full.options.beam_size
    assert small.translate(["twelve"])[0].text == "zwölf"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"--source {TEXT}", "nothing to remove"),
        (f"--source {TEXT} --encoder-layers 99", "more than the model's"),
        ("--source /dev/null --encoder-ffn-width 8", "has nothing that the model can translate"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(flags, message, tmp_path):
    with pytest.raises(fairseq_levt.LevtError, match=message):
        levt(f"prune {FAST} {flags} --out {tmp_path}/small")
    assert not list(tmp_path.iterdir())
