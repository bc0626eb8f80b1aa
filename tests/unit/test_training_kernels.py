"""The CPU's training kernels, against torch's own operations."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.transformer import linear
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.losses.cross_entropy import predict
from fairseq_levt.ops import training
from fairseq_levt.ops.library import load_kernels
from tests.networks import network, sources

pytestmark = pytest.mark.skipif(not training.is_supported(), reason="needs AVX2")
SIZES = st.sampled_from([1, 2, 5, 6, 7, 16, 25, 63, 64, 65, 130, 265, 513, 1100])


@pytest.fixture(autouse=True)
def kernels():
    load_kernels("cpu")


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


def laid_out(x, transposed):
    return x.T.contiguous().T if transposed else x


@given(SIZES, SIZES, SIZES, st.booleans(), st.booleans(), st.booleans())
def test_a_product_is_close_and_writes_only_its_output(
    rows, depth, columns, flip_a, flip_b, dither
):
    a, b = torch.randn(rows, depth), torch.randn(depth, columns)
    frame = torch.ones(rows + 7, columns + 17)
    y = frame[1 : rows + 1, 1 : columns + 1]
    training.int8_product(laid_out(a, flip_a), laid_out(b, flip_b), dither=dither, add_to=y)
    assert (
        (y - 1 - a @ b).abs() <= 0.15 * a.norm(dim=1)[:, None] * b.norm(dim=0) / depth**0.5
    ).all()
    y.fill_(1)
    assert frame.eq(1).all()


@pytest.mark.skipif(not training.has_avx512(), reason="needs AVX-512")
@given(SIZES, SIZES, SIZES, st.booleans(), st.booleans(), st.booleans())
def test_avx512_and_avx2_give_the_same_product(rows, depth, columns, flip_a, flip_b, relu):
    a = laid_out(torch.randn(rows, depth), flip_a)
    b = laid_out(torch.randn(depth, columns), flip_b)
    bias = torch.randn(columns)
    wide = training.int8_product(a, b, bias, relu=relu)
    with mock.patch.object(training, "has_avx512", return_value=False):
        torch.testing.assert_close(training.int8_product(a, b, bias, relu=relu), wide)


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
@pytest.mark.parametrize("nonzero", [1, 2, 3, 4, 8, 16, 64])
def test_the_largest_sums_do_not_overflow(flip_a, flip_b, nonzero):
    """Equal vectors reach the bound that the scales allow."""
    a = torch.randn(13, 256).sign() * (torch.arange(256) % 64 < nonzero)
    a = torch.cat([a, a.abs(), -a.abs()])
    found = training.int8_product(laid_out(a, flip_a), laid_out(a.T, flip_b), dither=True)
    torch.testing.assert_close(found, a @ a.T, atol=0.05 * 4 * nonzero, rtol=0)


@pytest.mark.parametrize("flip", [False, True])
def test_dither_keeps_entries_that_rounding_would_lose(flip):
    a, b = torch.full((300, 500), 1e-3), torch.ones(500, 1)
    a[:, 0], b[0] = 1, 0
    assert not training.int8_product(laid_out(a, flip), b).any()
    dithered = training.int8_product(laid_out(a, flip), b, dither=True)
    assert float(dithered.mean()) == pytest.approx(0.499, rel=0.15)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_shows_in_its_row(flip, bad):
    a = torch.randn(9, 70)
    a[4, 66] = bad
    found = training.int8_product(laid_out(a, flip), torch.randn(70, 5))
    assert found.isfinite().all(1).tolist() == [row != 4 for row in range(9)]


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_a_layer_and_its_gradients_are_close_to_those_in_float(activation):
    layer, x = linear(96, 200), torch.randn(700, 96, requires_grad=True)
    torch.nn.init.normal_(layer.bias)

    def run():
        y = layer(x, activation)
        return y, *torch.autograd.grad(y.square().sum(), [x, layer.weight, layer.bias])

    with training.fast_kernels():
        found = run()
    for ours, theirs in zip(found, run(), strict=True):
        assert 0 < relative_error(ours.detach(), theirs.detach()) < 0.03


@pytest.mark.parametrize("neighbour_heads", [False, True])
def test_attention_and_its_gradient_are_torchs(neighbour_heads, monkeypatch):
    monkeypatch.setattr(training, "linear", lambda x, w, b, relu=False: _linear(x, w, b, relu))
    built = network(stack={"width": 48, "neighbour_heads": neighbour_heads}, noise=0.05)
    source = sources([[4, 5, 6] * 7, [7], [8, 9] * 4])
    tokens = apply.sentences([[5], [6, 7, 8] * 11, []], "cpu")
    weights = [*built.encoder.parameters(), *built.layers.parameters()]

    def run():
        states = built.states(Head.TOKEN, tokens, built.encode(source))
        return states, torch.autograd.grad(states[..., 1:9].square().sum(), weights)

    with training.fast_kernels():
        found = run()
    expected = run()
    assert not found[0].equal(expected[0])
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def _linear(x, weight, bias, relu):
    y = F.linear(x, weight, bias)
    return y.relu() if relu else y


def test_the_cross_entropy_and_its_gradients_are_close_to_those_in_float():
    inputs = [
        torch.randn(700, 64, requires_grad=True),
        (torch.randn(1003, 64) / 4).requires_grad_(),
    ]
    labels = torch.randint(1003, (700,))

    def run():
        loss = predict(*inputs, labels, smoothing=0.1).loss
        return loss.detach(), *torch.autograd.grad(loss, inputs)

    with training.fast_kernels():
        found = run()
    for ours, theirs in zip(found, run(), strict=True):
        assert 0 < relative_error(ours, theirs) < 0.08
