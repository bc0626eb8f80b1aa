"""The editor, which keeps an edit only if the scorer's total rises. All weights are random."""

import itertools
import random

import numpy as np
import pytest
import torch

from fairseq_levt import LevtError
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.levenshtein.torch_scorer import TorchScorer
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Request
from fairseq_levt.models.levenshtein.scorer_loss import scorer_loss
from fairseq_levt.models.losses.softmax import softmax_of
from fairseq_levt.text.phrases import Words
from fairseq_levt.text.subwords.elision import elision_tables
from fairseq_levt.text.symbols import BOS, EOS, FACTOR_SHIFT, TOKEN_BITS
from fairseq_levt.translation.explanation import terminal
from fairseq_levt.translation.explanation.report import explain
from fairseq_levt.translation.translator import Translator
from tests.networks import PIECES, SUBWORD_INFO, decode, ids, network, padded, sources
from tests.text_models import text_model, translated
from tests.unit.test_fast_paths import BUILT_IN, assert_same, batch, decoder

SCORED = {"scorer_layers": 2}
NETWORKS = {
    "the paper's": {},
    "first pass": {"ctc": True},
    "built-in": {"ctc": True, "stack": BUILT_IN, "source_bos": True},
}
OPTIONS = {
    "default": {},
    "any gain": {"edit_threshold": 0.0, "history": True, "max_iterations": 3},
    "search": {"beam_size": 3, "unordered_terms": True, "min_length": 4, "max_iterations": 2},
}
EAGER = {"edit_threshold": 0.0, "history": True, "max_iterations": 3}


def drafted(count=20):
    draw = random.Random(1)
    pieces = ids("▁a ▁b ▁c ▁d ▁e ▁f ▁a ▁b x y ,")
    return [
        Request(source=draw.choices(pieces, k=6), draft=[4, *draw.choices(pieces, k=7)])
        for _ in range(count)
    ]


@pytest.mark.parametrize("plain", [False, True])
def test_a_tree_of_prefixes_gives_the_scores_that_training_sees(plain):
    built = network(**SCORED)
    pairs = [([4, 5], [6, 7, 8]), ([4, 5], [6, 7, 9, 4]), ([], [6, 7]), ([9], [6, 7, 8])]
    given, sentences = zip(*pairs, strict=True)
    backend = decoder(built, plain=plain).backend
    found = backend.score_sentences(given, [[*each, EOS] for each in sentences])
    for (source, sentence), scores in zip(pairs, found, strict=True):
        targets = padded([[BOS, *sentence, EOS]])
        loss = scorer_loss(built, softmax_of(built.token_head), sources([source]), targets)
        assert sum(scores) == pytest.approx(-loss.nll.item(), abs=1e-3)
    assert found[0][:2] == found[1][:2] != found[3][:2]


@pytest.mark.parametrize("settings", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("config", NETWORKS.values(), ids=NETWORKS)
def test_both_backends_edit_alike(config, settings, device):
    built, (source, requests) = network(**config, **SCORED), batch(8)
    settings = {"max_length_b": 14} | settings
    expected = decode(decoder(built, plain=True, **settings), source, requests)
    assert_same(decode(decoder(built.to(device), **settings), source, requests), expected)
    without = decode(
        decoder(built, scorer_weight=0.0, **settings | {"edit_threshold": 0.5}), source, requests
    )
    assert [best.tokens for best, *_ in without] != [best.tokens for best, *_ in expected]


def support_of(built, source):
    """Each token's best score among the choices that the first pass offers to a search."""
    backend, support = decoder(built, plain=True).backend, np.full(len(PIECES), -10.0)
    with torch.no_grad():
        offered = backend.first_pass.choices(backend._encode_with_lattices([source])[1])
    scores, tokens = offered["scores"], offered["tokens"]
    is_read = scores > torch.maximum(scores[:, 0], offered["blanks"])[:, None] - 8
    np.maximum.at(support, tokens[is_read].numpy(), scores[is_read].numpy())
    return support


@pytest.mark.parametrize("config", [{}, {"ctc": True}])
def test_each_edit_of_a_draft_is_of_whole_words_and_raises_its_score(config):
    built = network(**config, **SCORED)
    editor, requests, count = decoder(built, **EAGER), drafted(), 0

    def score(source, sentence):
        (scores,) = editor.backend.score_sentences([source], [[*sentence, EOS]])
        support = support_of(built, source)[sentence].sum() if config else 0
        return sum(scores) + editor.options.scorer_bonus * len(scores) + 0.3 * support

    for request, (best,) in zip(requests, editor.decode(requests), strict=True):
        assert best.tokens.count(*ids(",")) == request.draft.count(*ids(","))
        for edit in (edit for edit in best.edits if edit.gains):
            count += 1
            rise = score(request.source, edit.after) - score(request.source, edit.before)
            assert min(edit.gains) > 0
            assert rise == pytest.approx(sum(dict.fromkeys(edit.gains)), abs=1e-3)
            for old, new in edit.changes():
                for tokens, at in (
                    (edit.before, old.start),
                    (edit.before, old.stop),
                    (edit.after, new.start),
                    (edit.after, new.stop),
                ):
                    assert at == len(tokens) or not SUBWORD_INFO.glues_left[tokens[at]]
    assert count > 10


def test_a_result_does_not_depend_on_its_batch():
    editor = decoder(network(ctc=True, **SCORED), int8=True, **EAGER)
    requests = [*drafted(6), *(Request(source=each.source) for each in drafted(6))]
    assert editor.decode(requests) == [editor.decode([request])[0] for request in requests]


def test_terms_and_a_prefix_survive_and_the_limits_hold():
    editor = decoder(network(ctc=True, **SCORED), max_length_b=12, min_length=7, **EAGER)
    term, prefix = ids("▁f z"), ids("▁e y")
    requests = [
        Request(source=each.source, draft=each.draft * (row % 2), terms=[term], prefix=prefix)
        for row, each in enumerate(drafted())
    ]
    for best, *_ in editor.decode(requests):
        assert best.tokens[:2] == prefix
        assert "fz" in SUBWORD_INFO.vocabulary.text(best.tokens).replace(",", " ").split()
        assert 7 <= len(best.tokens) <= 12


def test_the_threshold_and_the_estimate_read_the_same_probabilities():
    built = network(ctc=True, **SCORED)
    (request,) = drafted(1)
    tokens, gaps = decoder(built).edit_probabilities(request.source, request.draft)
    ((best,),) = decoder(built, **EAGER).decode([request])
    highest = max(*tokens, *gaps)
    assert max(best.edits[0].probabilities) == pytest.approx(highest)
    ((best,),) = decoder(built, edit_threshold=min(1, highest * 1.01)).decode([request])
    assert best.tokens == request.draft


def test_what_needs_a_scorer_is_refused_without_one():
    with pytest.raises(LevtError, match="--scorer-weight needs a model with a scorer"):
        decoder(network(), scorer_weight=2.0)
    with pytest.raises(LevtError, match="--edit-threshold"):
        decoder(network(), edit_threshold=0.1)


@pytest.mark.parametrize(
    "off", [{"scorer_weight": 0}, {"rules": True}, {"check_meaning": True}, {"decoding_step": "a"}]
)
def test_the_scorers_options_are_refused_where_it_is_off(off):
    with pytest.raises(LevtError, match="--scorer-bonus needs no --scorer-weight 0"):
        LevenshteinOptions.from_settings(off | {"scorer_bonus": 2.0}, {})
    assert LevenshteinOptions.from_settings(off, {"scorer_bonus": 2.0}).scorer_bonus == 2


def test_an_error_in_torch_reaches_the_caller(monkeypatch):
    def fail(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(TorchScorer, "__call__", fail)
    with pytest.raises(KeyboardInterrupt):
        decoder(network(**SCORED), plain=True).decode(drafted(1))


def test_the_scorers_loss_trains_nothing_else():
    built = network(**SCORED).train()
    targets = padded([[BOS, 6, 7, EOS], [BOS, 8, EOS]])
    scorer_loss(
        built, softmax_of(built.token_head), sources([[4], [5, 6]]), targets
    ).loss.backward()
    trained = {name for name, weight in built.named_parameters() if weight.grad is not None}
    assert trained == {name for name, _ in built.scorer.named_parameters("scorer")}


@pytest.mark.parametrize("kind", ["bytes", "subwords"])
@pytest.mark.parametrize("draft", [None, "Ein Hund rennt, und l'objet.", "."])
def test_each_term_is_there_once_in_any_order(kind, draft):
    model = text_model(kind, ctc=True, **SCORED)
    result = translated(model, "A dog runs.", draft, ["Katze", "Tier", "Katze"], max_length_b=40)
    for term in ("Katze", "Tier"):
        assert len(list(Words(result.text).find(Words(term)))) == 1


def test_a_term_goes_where_the_sentence_scores_best(monkeypatch):
    translator = Translator(text_model(ctc=True, **SCORED), {"edit_threshold": 1.0})
    wanted = [*translator.preprocessor.target.tokens("Ein Tier rennt, und a."), EOS]

    def likeness(_, sentences):
        return [
            [-5.0 * (each[: at + 1] != wanted[: at + 1]) for at in range(len(each))]
            for each in sentences
        ]

    monkeypatch.setattr(translator.decoder.backend, "score_sentences", likeness)
    (result,) = translator.translate(["A dog runs."], ["Ein Hund rennt, und a."], [["Tier"]])
    assert result.text == "Ein Tier rennt, und a."


def test_a_draft_that_is_likelier_without_its_source_is_replaced_and_reported():
    translator = Translator(text_model(**SCORED), {"max_iterations": 2, "history": True})
    backend, draw = translator.decoder.backend, random.Random(0)
    source, encode = "Ein Hund rennt", translator.preprocessor.target.tokens
    drafts = [" ".join(draw.choices("Ein Hund und a b T M".split(), k=4)) for _ in range(60)]
    sentences = [[*encode(draft), EOS] for draft in drafts]
    given, blank = (
        backend.score_sentences([each] * 60, sentences) for each in (encode(source), [])
    )
    help_ = [np.mean(own) - np.mean(other) for own, other in zip(given, blank, strict=True)]
    worst, best = drafts[np.argmin(help_)], drafts[np.argmax(help_)]
    replaced, kept, fresh = translator.translate([source] * 3, [worst, best, None])
    assert (replaced.text, replaced.replaced) == (fresh.text, True)
    assert not kept.replaced and not fresh.replaced
    assert "was replaced" in terminal.render(explain(translator, source, worst, []), colour=False)


def test_explain_shows_each_gain():
    translator = Translator(text_model(ctc=True, **SCORED), EAGER)
    report = explain(translator, "A dog runs.", "", [])
    gains = [span.gain for step in report.steps[1:] for span in step.spans if span.gain]
    assert gains
    assert all(f"gain {gain:.1f})" in terminal.render(report, colour=False) for gain in gains)


def test_the_tables_for_elision_spell_the_same_letters():
    surfaces = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        " ne",
        " n",
        "'",
        " est",
        "es",
        "t",
        " ira",
        " pas",
    ]
    tables = elision_tables(surfaces)

    def spelled(name):
        rows = zip(surfaces, tables[name], strict=True)
        return {text: [surfaces[at] for at in row if at] for text, row in rows if row[0]}

    assert spelled("elided") == {" ne": [" n", "'"]}
    assert spelled("respaced") == {" est": ["es", "t"]}  # The others cannot be spelled.
    assert tables["is_apostrophe"].nonzero()[0].tolist() == [surfaces.index("'")]


def test_no_edit_makes_a_repeat():
    def repeats(tokens):
        return sum(a == b and not SUBWORD_INFO.may_repeat[a] for a, b in itertools.pairwise(tokens))

    editor = decoder(network(ctc=True, **SCORED), scorer_bonus=9.0, **EAGER)
    requests = [each for each in drafted(400) if not repeats(each.draft)]
    outputs = [best.tokens for (best,) in editor.decode(requests)]
    assert sum(map(len, outputs)) > sum(len(each.draft) for each in requests)
    assert not any(map(repeats, outputs))


@pytest.mark.parametrize(("plain", "expected"), [("Big cat", "Big cat"), ("a", "Big cat runs")])
def test_a_phrase_is_hinted_only_if_the_plain_translation_lacks_it(plain, expected, monkeypatch):
    translator = Translator(text_model(learns_terms=True, share_source_embedding=True), {})
    encode, hints = translator.preprocessor.target.tokens, []

    def refine(starts):
        (start,) = starts
        hints.extend(token & TOKEN_BITS for token in start.source if token >> FACTOR_SHIFT > 1)
        tokens = encode("Big cat runs" if hints else plain)
        return [[Hypothesis(tokens, [0.0] * len(tokens), steps=1, passes=1)]]

    monkeypatch.setattr(translator.decoder.backend, "refine", refine)
    assert translator.translate(["Dog"], glossary={"dog": "big cat"})[0].text == expected
    assert hints == (encode("Big cat") if plain == "a" else [])
