"""Every fast path gives the plain path's output."""

import random

import pytest
import torch

from fairseq_levt.decoding import graphs
from fairseq_levt.decoding.levenshtein import in_torch
from fairseq_levt.decoding.levenshtein.graphs import GraphedStep
from fairseq_levt.decoding.levenshtein.native import NativeBackend
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.options import PAPER_RULES
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Request
from fairseq_levt.decoding.state import State
from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.layers.transformer import attention_kernels
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import FACTOR_SHIFT, FACTORS, PLACEHOLDER, UNK
from tests.networks import (
    PIECES,
    SUBWORD_INFO,
    SUBWORDS,
    decode,
    levenshtein_decoder,
    network,
    sources,
)

WIDER = StackConfig(layers=1, width=40, ffn_width=16, heads=2, max_positions=65)
BUILT_IN = {
    "pre_norm": False,
    "learned_positions": True,
    "end_positions": False,
    "neighbour_heads": False,
}
NETWORKS = {
    "default": {},
    "built-in": {"stack": BUILT_IN, "source_bos": True, "share_source_embedding": True},
    "gelu": {"stack": {"activation": "gelu", "scale_embedding": False, "width": 18}},
    "early-exit": {"exits": (1, 1, 2), "share_output_embedding": False},
    "first pass": {"ctc": True, "ctc_layers": 1},
    "shared first pass": {"ctc": True, "stack": BUILT_IN, "source_bos": True},
    "separate": {"exits": (1, 2, 2), "decoders": (1, 2, 0), "encoder": WIDER},
}
OPTIONS = {
    "default": {},
    "mode": {"rules": PAPER_RULES, "eos_penalty": 1.5, "unk_penalty": -2.0},
    "forced": {"force_max_iterations": True, "max_iterations": 4, "min_length": 5},
    "cautious": {"edit_threshold": 0.7, "soft_terms": True},
    "search": {"beam_size": 3},
    "history": {"history": True},
    "search with history": {"beam_size": 5, "history": True, "unordered_terms": True},
}


def batch(size=12, seed=0):
    draw = random.Random(seed)

    def words(most):
        return [draw.randrange(4, len(PIECES) - 1) for _ in range(draw.randrange(most))]

    requests = [
        Request(
            draft=words(9) * (row % 2),
            terms=[[draw.randrange(4, 10)] for _ in range(row % 3)],
            prefix=[8, 9] * (row % 5 == 0),
        )
        for row in range(size)
    ]
    return sources([words(20) for _ in range(size)]), requests


def decoder(built, subword_info=SUBWORD_INFO, **settings):
    return levenshtein_decoder([built], subword_info, **{"max_length_b": 40} | settings)


def assert_same(found, expected):
    """Compare all hypotheses of each request, in their order."""
    for ours, theirs in zip(found, expected, strict=True):
        for name in ("tokens", "steps", "met_limit", "origins", "edits"):
            assert [getattr(h, name) for h in ours] == [getattr(h, name) for h in theirs], name
        for one, other in zip(ours, theirs, strict=True):
            assert one.token_scores == pytest.approx(other.token_scores, abs=1e-3)
            for edit, same in zip(one.edits, other.edits, strict=True):
                assert edit.probabilities == pytest.approx(same.probabilities, abs=1e-3)
            assert one.score == pytest.approx(other.score, abs=1e-3)


@pytest.mark.parametrize("settings", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("config", NETWORKS.values(), ids=NETWORKS)
def test_the_default_path(config, settings, device):
    built, (source, requests) = network(**config), batch()
    expected = decode(decoder(built, plain=True, **settings), source, requests)
    fast = decoder(built.to(device), cuda_graphs=device.type == "cuda" or None, **settings)
    assert isinstance(fast.backend, NativeBackend) or fast.backend.graphed
    assert_same(decode(fast, source.to(device), requests), expected)
    assert len({tuple(best.tokens) for best, *_ in expected}) > 5


@pytest.mark.parametrize("seed", range(4))
def test_subword_nmt_vocabularies(seed):
    built, subword_info = network(seed), SubwordInfo(SUBWORDS)
    expected = decode(decoder(built, subword_info, plain=True), *batch(seed=seed))
    assert_same(decode(decoder(built, subword_info), *batch(seed=seed)), expected)
    assert not any(SUBWORDS.index("madeupword0000") in best.tokens for (best,) in expected)


@pytest.mark.parametrize(
    "settings",
    [{}, {"blank_penalty": -2.0, "min_length": 3}, {"skip_threshold": 0.2}, {"max_length_b": 4}],
)
def test_the_native_best_path(settings):
    built, (source, _) = network(ctc=True), batch(30)
    fast, expected = (
        decode(decoder(built, plain=plain, **settings), source, [Request()] * 30)
        for plain in (False, True)
    )
    assert_same(fast, expected)
    assert [best.met_limit for (best,) in fast] == [best.met_limit for (best,) in expected]
    assert len({tuple(best.tokens) for (best,) in expected}) > 10


@pytest.mark.parametrize("plain", [False, True])
def test_a_skipped_first_pass_is_as_if_the_model_had_none(plain):
    built, without, (source, requests) = network(ctc=True), network(), batch()
    without.load_state_dict(built.state_dict(), strict=False)
    skipping = decode(decoder(built, plain=plain, skip_first_pass=True), source, requests)
    assert skipping == decode(decoder(without, plain=plain), source, requests)
    assert skipping != decode(decoder(built, plain=plain), source, requests)


def test_native_output_is_the_same_to_the_bit_in_any_batch():
    native, (source, requests) = decoder(network()), batch(40)
    alone = [decode(native, source[row : row + 1], [requests[row]])[0] for row in range(40)]
    assert decode(native, source, requests) == alone


def needed_passes(edits):
    """Count the iterations' decoder passes whose result is not known from an earlier one."""
    passes, inserted_into = 0, None
    for edit in edits:
        kept = [token for token in edit.opened if token != PLACEHOLDER]
        passes += bool(edit.before)
        if kept != inserted_into:  # Without a deletion, one pass serves two policies.
            passes += (kept != edit.before or not kept) + (kept != edit.opened)
        inserted_into = kept
    return passes


def test_native_runs_just_the_passes_whose_answer_it_does_not_know():
    source, _ = batch()
    native, plain = (decoder(network(), plain=plain, history=True) for plain in (False, True))
    fast, slow = (
        [decode(each, row[None], [Request()])[0][0] for row in source] for each in (native, plain)
    )
    assert [each.passes for each in fast] == [needed_passes(each.edits) for each in slow]
    assert sum(each.passes for each in fast) < sum(each.passes for each in slow)


def test_int8_stays_close():
    source, requests = batch(40)
    exact, rounded = (
        decode(decoder(network(), int8=int8, max_iterations=1), source, requests)
        for int8 in (False, True)
    )
    same = [(a, b) for (a,), (b,) in zip(exact, rounded, strict=True) if a.tokens == b.tokens]
    assert len(same) >= 25
    assert 0 < max(abs(a.score - b.score) for a, b in same if a.tokens) < 0.1


@pytest.mark.parametrize("settings", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("ctc", [False, True])
def test_static_buffers_without_a_capture(ctc, settings, monkeypatch):
    """All of the GPU's path but the recording of a graph. No graph may ever be dropped."""
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 3)
    built, captured = network(ctc=ctc), []
    static = decoder(built, plain=True, **settings)
    monkeypatch.setattr(in_torch, "GRAPHED_BATCH", 1000)
    graphed = static.backend.graphed = GraphedStep(
        built, static.backend.step, capture=lambda run: captured.append(run) or run
    )
    for size in (12, 1, 5, 2):
        expected = decode(decoder(built, plain=True, **settings), *batch(size, size))
        assert_same(decode(static, *batch(size, size)), expected)
    kinds = (graphed.encoders, graphed.first_passes, graphed.iterations)
    assert len(graphed.iterations.graphs) == 3
    assert sum(len(kind.graphs) for kind in kinds) == len(captured)


def test_a_static_iteration_never_reads_a_value():
    """Tensors on the meta device have no values, so any wait for the device would raise."""
    built, meta = network().to("meta"), torch.device("meta")
    tokens = torch.zeros(3, 16, dtype=torch.long, device=meta)
    state = State(tokens, tokens.float(), tokens, tokens[:, 0], tokens[:, 0], tokens[:, 0].float())
    policy = NetworkPolicy.encode([built], tokens, static=True)
    iteration = LevenshteinStep(LevenshteinOptions(), SUBWORD_INFO, meta)(
        policy, state, static=True
    )
    assert iteration.state.tokens.shape == (3, 16)


def test_attention_on_a_gpu_leaves_out_cudnn():
    with attention_kernels(torch.device("cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert torch.backends.cuda.mem_efficient_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_buckets():
    assert [graphs.bucket(size) for size in (1, 2, 3, 5, 7, 12, 13, 17, 25)] == [
        1,
        2,
        3,
        6,
        8,
        12,
        16,
        24,
        32,
    ]


def test_a_pass_does_not_depend_on_padding():
    built, tokens = network(), torch.tensor([[0, 5, 6, 2, 1, 1]])
    right, left = torch.tensor([[7, 8, 2, 1, 1]]), torch.tensor([[1, 1, 7, 8, 2]])
    alone = NetworkPolicy.encode([built], right[:, :3]).deletion(tokens[:, :4])
    for source in (right, left):
        torch.testing.assert_close(
            NetworkPolicy.encode([built], source).deletion(tokens)[:, :4], alone
        )


def test_long_sentences_take_the_fused_attention():
    built = network(stack={"max_positions": 200})
    source, requests = (
        sources([[4 + i % 9 for i in range(n)] for n in (150, 70)]),
        [Request(draft=[5, 12] * 45)] * 2,
    )
    settings = {"max_length_b": 150, "max_iterations": 2}
    assert_same(
        decode(decoder(built, **settings), source, requests),
        decode(decoder(built, plain=True, **settings), source, requests),
    )


@pytest.mark.parametrize("settings", [{}, {"skip_threshold": 0.1}, {"soft_terms": True}])
def test_terms_and_roles_in_a_native_first_pass(settings):
    built, (source, requests) = network(ctc=True, learns_terms=True), batch(30)
    roles = torch.randint(FACTORS, source.shape) * (source > UNK)
    fast, expected = (
        decode(decoder(built, plain=plain, **settings), source | roles << FACTOR_SHIFT, requests)
        for plain in (False, True)
    )
    assert_same(fast, expected)
    assert [h.origins for (h,) in fast] == [h.origins for (h,) in expected]
    without = decode(decoder(built, **settings), source, requests)
    assert [h.tokens for (h,) in fast] != [h.tokens for (h,) in without]
