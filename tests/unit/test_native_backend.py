"""The Levenshtein Transformer's native backend, against its torch backend."""

import dataclasses
import random

import numpy as np
import pytest
import torch

from fairseq_levt.decoding import levenshtein
from fairseq_levt.decoding.levenshtein.masking import MaskedSentence
from fairseq_levt.decoding.start import Request
from fairseq_levt.decoding.trained import TrainedNetwork
from fairseq_levt.files.lexicon import Lexicon
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.files.shortlist import learn_shortlist
from fairseq_levt.models.native_weights import as_arrays, network_weights, with_whole_biases
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import pack, pack_linear, unpack
from fairseq_levt.translation.exported.shapes import weight_shapes
from tests.networks import PIECES, SUBWORD_INFO, decode, network
from tests.unit.test_fast_paths import assert_same, batch, decoder

WORDS = len(PIECES)


def native(built, arrays=(), threads=None, **settings):
    packed = pack(network_weights(built), int8=settings.get("int8", False)) | dict(arrays)
    options = levenshtein.FAMILY.options(**{"max_length_b": 40} | settings)
    model = TrainedNetwork(config=built.config, modules=None, packed=lambda int8: packed)
    return levenshtein.FAMILY.decoder([model], SUBWORD_INFO, options, threads=threads)


def same_for_all(tokens):
    starts = np.array([0] * (WORDS + 1) + [len(tokens)], np.int32)
    return {"shortlist.starts": starts, "shortlist.tokens": np.array(tokens, np.int32)}


@pytest.mark.parametrize("config", [{}, {"ctc": True}, {"source_bos": True}])
@pytest.mark.parametrize("settings", [{}, {"unordered_terms": True}])
def test_drafts_terms_and_prefixes(config, settings):
    built, (source, requests) = network(**config), batch(18)
    found = decode(native(built, **settings), source, requests)
    expected = decode(decoder(built, plain=True, **settings), source, requests)
    assert_same(found, expected)


@pytest.mark.parametrize("source_bos", [False, True])
def test_alignment_scores(source_bos):
    built, question = (
        network(source_bos=source_bos),
        ([4, 5, 6, 7], [8, 4, 12, 9, 5], [[1], [0, 3]]),
    )
    expected = decoder(built, plain=True).alignment_scores(*question)
    np.testing.assert_allclose(native(built).alignment_scores(*question), expected, atol=1e-4)


@pytest.mark.parametrize("nbest", [1, None])
@pytest.mark.parametrize("settings", [{}, {"first_pass_iterations": 0, "min_length": 9}])
def test_a_search(nbest, settings, tmp_path):
    built, (source, requests), draw = network(ctc=True), batch(18), random.Random(0)
    text = [draw.choices(range(4, WORDS), k=6) for _ in range(50)]
    ngrams = dataclasses.replace(Ngrams.count(text, 3), lexicon=Lexicon.of(text[:2], SUBWORD_INFO))
    ngrams.write(tmp_path / "ngrams", SUBWORD_INFO.vocabulary.digest())
    settings = settings | {"beam_size": 4, "ngram_model": tmp_path / "ngrams"}
    requests[:9] = [Request()] * 9
    found = decode(native(built, **settings), source, requests, nbest)
    assert_same(found, decode(decoder(built, plain=True, **settings), source, requests, nbest))
    assert nbest or max(len({tuple(h.tokens) for h in ranked}) for ranked in found[9:]) > 1


@pytest.mark.parametrize("config", [{}, {"exits": (1, 2, 2), "decoders": (1, 2, 0)}])
@pytest.mark.parametrize("draft", [[], [8, 4, 12, 9, 5]])
def test_edit_probabilities(config, draft):
    built = network(**config)
    expected = decoder(built, plain=True).edit_probabilities([4, 5, 6], draft)
    found = native(built).edit_probabilities([4, 5, 6], draft)
    assert found.tokens == pytest.approx(expected.tokens, abs=1e-4)
    assert found.gaps == pytest.approx(expected.gaps, abs=1e-4)


def test_what_the_meaning_check_reads():
    built, source = network(ctc=True), [4 + at % 9 for at in range(30)]
    backends = native(built).backend, decoder(built, plain=True).backend
    np.testing.assert_allclose(*(each.first_pass_support(source) for each in backends), atol=1e-3)
    several = [[7], source, [5, 6]]
    alone = [backends[0].first_pass_support(each) for each in several]
    assert np.array_equal(backends[0].first_pass_supports(several), alone)
    masked = [MaskedSentence(source, [8, 4, 12, 9, 5], [0, 3]), MaskedSentence([5], [6, 7], [1])]
    for ours, theirs in zip(*(each.predict(masked) for each in backends), strict=True):
        assert ours[:3] == pytest.approx(theirs[:3], abs=1e-3)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("ctc", [False, True])
def test_a_shortlist(ctc, int8):
    built, (source, requests) = network(ctc=ctc), batch(18)
    whole = decode(native(built, int8=int8), source, requests)
    assert decode(native(built, same_for_all(range(WORDS)), int8=int8), source, requests) == whole
    short = native(built, same_for_all([5, 13]), int8=int8)
    found = decode(short, source, requests)
    for own, request, (best,) in zip(source, requests, found, strict=True):
        terms = {token for term in request.terms for token in term}
        assert terms <= set(best.tokens) <= {3, 5, 13, *terms, *request.draft, *request.prefix}
        assert decode(short, own[None], [request]) == [[best]]


def test_a_learned_shortlist_has_each_words_translation():
    draw = random.Random(0)
    sources = [draw.sample(range(4, 400), 5) for _ in range(3000)]
    targets = [[403 - token for token in source] for source in sources]
    starts, tokens = map(
        learn_shortlist(sources, targets, (400, 400), is_joint=True).get,
        ("shortlist.starts", "shortlist.tokens"),
    )
    for token in range(4, 400):
        own = tokens[starts[token] : starts[token + 1]]
        assert token in own
        assert own[0] == 403 - token or 403 - token in tokens[starts[-2] :]


def test_threads_change_no_bit():
    built = network(stack={"width": 192, "ffn_width": 768, "activation": "gelu"}, ctc=True, noise=0)
    source, requests = batch(9)
    for size in (2, 9):
        question = source[:size], requests[:size]
        alone, shared = (decode(native(built, threads=n, int8=True), *question) for n in (1, 3))
        assert alone == shared


@pytest.mark.parametrize("inputs", [3, 64, 200])
def test_int8_sums_never_overflow(inputs):
    """Each input is also a row of the weights, which gives the largest sums that can occur."""
    draw = torch.Generator().manual_seed(0)
    x = torch.randn(40, inputs, generator=draw)
    x = torch.cat([x, x.sign(), x**5, x.abs(), -torch.ones(1, inputs), torch.zeros(1, inputs)])
    arrays = with_whole_biases(pack_linear("layer", x.numpy(), None, int8=True))
    engine = Engine("linear", arrays | as_arrays({"inputs": inputs, "outputs": len(x)}))
    engine("project", x=x, y=(y := torch.empty(len(x), len(x))), repeats=1)
    norms = x.norm(dim=1)
    assert ((y - x @ x.T).abs() <= 0.04 * norms * norms[:, None]).all()


# The sum of two weights must fit in 8 bits, so half a step can be 1/127 of the largest one.
@pytest.mark.parametrize(("int8", "slack"), [(False, 0), (True, 1 / 127)])
def test_packing_can_be_undone(int8, slack):
    built = network(ctc=True, learns_terms=True, share_output_embedding=False)
    found = unpack(pack(network_weights(built), int8=int8), weight_shapes(built.config))
    for name, weight in built.named_parameters():
        restored = torch.tensor(found[name])
        torch.testing.assert_close(restored, weight, atol=slack * weight.abs().max().item(), rtol=0)
