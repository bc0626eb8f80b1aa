"""The GPU's training kernels against torch's operations. Without a GPU, Triton interprets them."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from fairseq_levt.models.edits import apply
from fairseq_levt.models.fertility.network import FertilityConfig, FertilityNetwork
from fairseq_levt.models.insertion.network import InsertionConfig, InsertionNetwork
from fairseq_levt.models.layers.transformer import compile_layers
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.losses import cross_entropy
from fairseq_levt.ops import training
from tests.commands import ROOT, train
from tests.networks import network, other_network, sources

kernels = pytest.importorskip("fairseq_levt.ops.triton_kernels", exc_type=ImportError)
HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
# The interpreter cannot multiply in bfloat16.
HALVES = [torch.float16, torch.bfloat16][: 1 + HAS_GPU]
TOLERANCE = {torch.float16: 0.003, torch.bfloat16: 0.02}
NARROW = {"width": 48, "heads": 3}


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The names of the kernels that have run."""
    if HAS_GPU and not training.triton_device():
        pytest.skip("this GPU is too old for the kernels")
    names, launch = [], kernels.launch
    monkeypatch.setattr(training, "triton_device", lambda: DEVICE)
    monkeypatch.setattr(
        kernels, "launch", lambda kernel, *a: names.append(kernel.fn.__name__) or launch(kernel, *a)
    )
    return names


def assert_near(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.float() - theirs).norm() <= tolerance * theirs.float().norm()


def with_gradients(output, inputs):
    weights = torch.linspace(0, 999, output.numel(), device=DEVICE).sin().view(output.shape)
    return output, *torch.autograd.grad((output * weights).sum(), inputs)


def spans(lengths):
    lengths = torch.tensor(lengths, device=DEVICE)
    return torch.stack([lengths.cumsum(0) - lengths, lengths], 1)


def plain_attention(queries, keys, values, heads, neighbour_heads, factors=1):
    """For one sentence."""
    split = (x.float().unflatten(1, (heads, -1)).transpose(0, 1) for x in (queries, keys, values))
    queries, keys, values = split
    scores = queries @ keys.mT / keys.size(2) ** 0.5
    if neighbour_heads:
        offsets = (places := torch.arange(keys.size(1), device=DEVICE)) - places[:, None]
        scores[0], scores[1] = scores[0] - (offsets + 1).abs(), scores[1] - (offsets - 1).abs()
    return ((scores.softmax(2) * factors) @ values).transpose(0, 1).flatten(1)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("to_source", [False, True])
@pytest.mark.parametrize(("longest", "width"), [(20, 16), (40, 32), (100, 64), (256, 64)])
def test_attention_and_its_gradient_are_torchs(longest, width, to_source, dtype):
    heads, key_lengths = 3, [3, longest, 1]
    query_lengths = [35, 2, 0] if to_source else key_lengths
    shapes = [(37, 1), (longest + 4, 2)] if to_source else [(longest + 4, 3)]
    inputs = [
        torch.randn(rows, parts * heads * width, device=DEVICE, dtype=dtype, requires_grad=True)
        for rows, parts in shapes
    ]
    both_spans = spans(query_lengths), spans(key_lengths)
    settings = {"longest": longest, "heads": heads, "neighbour_heads": not to_source}
    with training.fast_kernels():
        found = training.attention(*[*inputs, None][:2], both_spans, **settings)
    queries, keys, values = training.split_projections(*inputs)
    parts = queries.split(query_lengths), keys.split(key_lengths), values.split(key_lengths)
    expected = [plain_attention(*each, heads, not to_source) for each in zip(*parts, strict=True)]
    assert_near(
        with_gradients(found, inputs), with_gradients(torch.cat(expected), inputs), TOLERANCE[dtype]
    )


def test_attention_drops_its_share_of_the_weights_and_the_same_ones_backward():
    def attend(queries, keys_values, seed=0):
        torch.manual_seed(seed)
        with training.fast_kernels():
            both_spans = spans([40]), spans([16])
            return training.attention(
                queries, keys_values, both_spans, longest=16, heads=2, dropout=0.25
            )

    inputs = [
        torch.randn(shape, device=DEVICE).half().requires_grad_() for shape in ((40, 32), (16, 64))
    ]
    # With equal scores and one-hot values, the output shows what each weight was multiplied by.
    probe = torch.zeros_like(inputs[0]), torch.eye(16, device=DEVICE).repeat(1, 4).half()
    factors = 16 * attend(*probe).unflatten(1, (2, 16)).transpose(0, 1).float()
    assert factors.unique().tolist() == pytest.approx([0, 4 / 3], abs=0.001)
    assert float(factors.eq(0).float().mean()) == pytest.approx(0.25, abs=0.05)
    assert not factors[0].equal(factors[1]) and not factors[0, :8].equal(factors[0, 32:])
    assert not attend(*probe, seed=1).equal(attend(*probe))
    expected = plain_attention(*training.split_projections(*inputs), 2, False, factors)
    assert_near(with_gradients(attend(*inputs), inputs), with_gradients(expected, inputs), 0.003)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(("rows", "classes"), [(9, 2), (9, 256), (9, 16001), (0, 7)])
def test_the_cross_entropy_and_its_gradient_are_torchs(rows, classes, dtype, launched, monkeypatch):
    monkeypatch.setattr(cross_entropy, "_HALF_PRECISION_CHUNK", 4 * classes)
    inputs = [
        (torch.randn(size, 32, device=DEVICE) / 2).to(dtype).requires_grad_()
        for size in (rows, classes)
    ]
    labels = torch.randint(classes, (rows,), device=DEVICE)
    with training.fast_kernels():
        found = cross_entropy.predict(*inputs, labels, smoothing=0.1)
        words = cross_entropy.likeliest(*inputs, first=1)
    logits = (inputs[0] @ inputs[1].T).float()
    loss = F.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1)
    expected = loss, *torch.autograd.grad(3 * loss, inputs)
    assert_near((found.loss, *torch.autograd.grad(3 * found.loss, inputs)), expected, 0.02)
    assert_near([found.nll], [F.cross_entropy(logits, labels, reduction="sum")], 0.001)
    assert found.best.equal(logits.argmax(1)) and words.equal(logits[:, 1:].argmax(1) + 1)
    assert set(launched) == {"_cross_entropy"}


def levenshtein_states(built, source, tokens):
    encoded, upsampled = built.encode_and_upsample(source)
    first = built.first_pass_states(upsampled, encoded)
    return torch.cat([first, built.states(Head.DELETION, tokens, encoded)], 1)


def fertility_states(built, source, tokens):
    return built.states(built.read(source), 2 * apply.is_word(source))[0]


def insertion_states(built, source, tokens):
    return built.read(tokens, built.encode(source)).vectors


def batch(length=5):
    rows = [[4, 5, 6, 7, 8, 9, 10][:length], [7]] + [[8, 9]] * (length > 5)
    return sources(rows).to(DEVICE), apply.sentences(rows[::-1], DEVICE)


FERTILITY = NARROW | {"hides_self": True, "positional_attention": True}
FAMILIES = {
    levenshtein_states: lambda: network(stack=NARROW, ctc=True, noise=0.02),
    fertility_states: lambda: other_network(FertilityNetwork, FertilityConfig, FERTILITY, NARROW),
    insertion_states: lambda: other_network(InsertionNetwork, InsertionConfig, NARROW),
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("states", FAMILIES)
def test_a_family_computes_the_same_with_the_kernels(states, autocast, launched):
    built = FAMILIES[states]().to(DEVICE)
    weights = [built.encoder.layers[0].self_qkv.weight, built.layers[1].source_kv.weight]
    with training.fast_kernels(int8=False):
        expected = with_gradients(states(built, *batch()), weights)
        assert not launched  # float32 takes torch's path
        built = built if autocast else built.half()
        with torch.autocast(DEVICE, torch.float16, enabled=autocast):
            found = states(built, *batch())
    assert_near(with_gradients(found, weights), expected, 0.05)
    assert set(launched) == {"_attend", "_attend_backward"}


def test_what_the_kernels_cannot_do_takes_torchs_path(launched):
    long = sources([[4] * 256]).to(DEVICE)
    with training.fast_kernels():
        network(stack=NARROW | {"max_positions": 300}).to(DEVICE).half().encode(long)
        network(stack={"width": 72}).to(DEVICE).half().encode(batch()[0])
    with training.fast_kernels(triton=False):
        network(stack=NARROW).to(DEVICE).half().encode(batch()[0])
    assert not launched


@pytest.mark.skipif(HAS_GPU, reason="scripts/check-gpu trains whole models")
def test_training_in_half_precision_takes_the_kernels(
    data, tmp_path, launched, logged, monkeypatch
):
    flags = "--first-pass ctc --candidates 0 --fp16 --fp16-no-flatten-grads --fp16-init-scale 1"
    flags += " --batch-size 2 --max-update 1 --disable-validation"
    train(data, tmp_path / "kernels", flags)
    assert set(launched) == {"_attend", "_attend_backward", "_cross_entropy"}
    monkeypatch.setattr(training, "triton_device", lambda: None)
    train(data, tmp_path / "plain", flags)
    ours, theirs = logged("train_inner")  # Both have drawn the same dropout masks.
    for key in ("loss", "gnorm"):
        assert float(ours[key]) == pytest.approx(float(theirs[key]), rel=0.01)


@pytest.mark.slow
def test_a_compiled_layer_is_one_graph_for_all_batches():
    built = network(stack=NARROW, ctc=True, noise=0.02).to(DEVICE).half()
    weights = [built.encoder.layers[0].self_qkv.weight, built.layers[1].source_kv.weight]

    def run(length):
        with training.fast_kernels(int8=False):
            return with_gradients(levenshtein_states(built, *batch(length)), weights)

    expected = run(5), run(7)
    compile_layers(built, fullgraph=True, backend="inductor" if HAS_GPU else "aot_eager")
    assert_near(run(5), expected[0], 0.05)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_near(run(7), expected[1], 0.05)


@pytest.mark.slow
@pytest.mark.skipif(HAS_GPU, reason="the other tests compile them")
def test_the_kernels_compile_for_an_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.compile_triton", "90"]
    lines = subprocess.check_output(command, env=environment, cwd=ROOT, text=True).splitlines()
    assert {line.split()[0] for line in lines} == {"_attend", "_attend_backward", "_cross_entropy"}
    # Every GPU from Ampere on gives a program this much shared memory.
    assert all(int(line.split()[1]) <= 99 * 1024 for line in lines)
