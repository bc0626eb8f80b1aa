"""A user's heads and steps change what fairseq-generate writes, and select the backend."""

import collections
import logging
import re
import types
from argparse import Namespace

import pytest
import torch
from fairseq import utils
from torch import nn

import fairseq_levt
from fairseq_levt import LevenshteinStep, LevtError, register_decoding_step
from fairseq_levt.decoding.start import Request
from fairseq_levt.decoding.trained import from_modules
from tests.commands import (
    EXPORTED,
    MODEL,
    ROOT,
    SIZE_FLAGS,
    finish,
    generate,
    levt,
    start,
    train,
)
from tests.networks import decode, levenshtein_decoder, network
from tests.unit.test_fast_paths import assert_same, batch, decoder

EXAMPLE = ROOT / "examples" / "extending"
OWN = f"{SIZE_FLAGS} --disable-validation"


@pytest.fixture(autouse=True)
def example(caplog):
    utils.import_user_module(Namespace(user_dir=str(EXAMPLE)))
    caplog.set_level(logging.INFO, "fairseq_levt")


@register_decoding_step("tested")
class UsersStep(LevenshteinStep):
    """Each test gives this the choices that it needs."""


def histories(data, flags, path=MODEL):
    """Return the tokens before and after the deletions, opened, and filled, for each iteration."""
    output = generate(data, f"--retain-iter-history {flags}", path)
    sentences = collections.defaultdict(list)
    for number, text in re.findall(r"^E-(\d+)_\d+\t(.*)", output, re.MULTILINE):
        sentences[number].append(text.split())
    return [own[at : at + 4] for own in sentences.values() for at in range(0, len(own) - 3, 3)]


def has_repeats(before, kept, opened, filled):
    return len(set(kept)) < len(kept)


def has_long_insertion(before, kept, opened, filled):
    return "<plh> <plh>" in " ".join(opened)


def copies_a_token(before, kept, opened, filled):
    return any(old == "<plh>" and new in kept for old, new in zip(opened, filled, strict=True))


@pytest.mark.parametrize(
    ("name", "flags", "breaks_rule"),
    [
        ("no_repeats", "", has_repeats),
        ("one_at_a_time", "", has_long_insertion),
        ("fresh_tokens", "--iter-decode-eos-penalty 3 --max-len-b 20", copies_a_token),
    ],
)
def test_each_example_step_changes_fairseq_generate(name, flags, breaks_rule, data, caplog):
    assert any(breaks_rule(*each) for each in histories(data, flags))
    assert "Decoding with the native backend." in caplog.text
    changed = histories(data, f"{flags} --decoding-step {name}")
    assert changed and not any(breaks_rule(*each) for each in changed)
    assert "Decoding with the torch backend, because of --decoding-step." in caplog.text


@pytest.mark.parametrize("ctc", [False, True])
def test_a_step_without_changes_gives_the_usual_output(ctc):
    built, question = network(ctc=ctc), batch()
    expected = decode(decoder(built), *question)
    assert_same(decode(decoder(built, decoding_step="tested"), *question), expected)


@pytest.mark.parametrize(("reviews", "expected"), [(True, [4, 5, 6]), (False, [4, 6])])
def test_the_review_judges_a_steps_edits_unless_it_is_turned_off(reviews, expected, monkeypatch):
    monkeypatch.setattr(UsersStep, "reviews", reviews)
    monkeypatch.setattr(UsersStep, "choose_deletions", lambda _, p, state: state.tokens == 5)
    each = levenshtein_decoder([network()], decoding_step="tested", edit_threshold=0.999)
    assert each.decode([Request(source=[4], draft=[4, 5, 6])])[0][0].tokens == expected


def test_no_choice_breaks_a_term_a_prefix_or_the_limit(monkeypatch):
    monkeypatch.setattr(UsersStep, "choose_deletions", lambda _, p, state: p >= 0)
    monkeypatch.setattr(UsersStep, "choose_counts", lambda _, s, state: s.argmax(2) * 0 + 3)
    each = levenshtein_decoder([network()], decoding_step="tested", max_length_b=9)
    ((found,),) = each.decode([Request(source=[4], prefix=[8, 9], terms=[[6, 7]])])
    assert (found.tokens[:2], found.tokens[5:7], len(found.tokens)) == ([8, 9], [6, 7], 9)


@pytest.mark.parametrize(
    ("method", "choice", "message"),
    [
        ("choose_deletions", lambda _, p, state: p, "returned torch.float32"),
        ("choose_counts", lambda _, s, state: None, "returned None"),
        ("choose_tokens", lambda _, s, at, state: at * 0, "chose a token that may not stand there"),
    ],
)
def test_a_bad_choice_is_named(method, choice, message, monkeypatch):
    monkeypatch.setattr(UsersStep, method, choice)
    with pytest.raises(LevtError, match=rf"UsersStep\.{method} {message}"):
        decode(decoder(network(), decoding_step="tested"), *batch())


def test_an_unknown_step_is_refused():
    with pytest.raises(LevtError, match=r"'nope', which is not registered; .* one of .*no_repeats"):
        fairseq_levt.load(EXPORTED / "model", decoding_step="nope")


def test_a_users_head_decides_in_fairseq_generate_and_cannot_be_exported(data, tmp_path, caplog):
    path = train(data, tmp_path, "", f"--arch deep_deletion_tiny --criterion levt_loss {OWN}")
    flags = "--draft-lang mt --paper-decoding --iter-decode-max-iter 1 --max-len-b 80"
    state = torch.load(path)
    for bias, deletes_all in (([-50.0, 50.0], True), ([50.0, -50.0], False)):
        state["model"]["network.deletion_head.2.bias"] = torch.tensor(bias)
        torch.save(state, path)
        for before, kept, *_ in histories(data, flags, path):
            assert kept == ([] if deletes_all else before)
    assert "Decoding with the torch backend, because of the changed deletion_head." in caplog.text
    with pytest.raises(LevtError, match="cannot run this model's deletion_head"):
        levt(f"export {path} --data {data} --user-dir {EXAMPLE} --out {tmp_path / 'out'}")
    state["cfg"]["model"]["_name"] = "forgotten"
    torch.save(state, path)
    with pytest.raises(LevtError, match="'forgotten', which is not registered; give the --user"):
        fairseq_levt.load(path, data)


def test_a_head_that_only_a_loss_uses_is_left_out_of_the_export(data, tmp_path, logged):
    path = train(data, tmp_path, "", f"--arch with_length_tiny --criterion length_loss {OWN}")
    assert float(logged("train_inner")[0]["length_loss"]) > 0
    arguments = f"export {path} --data {data} --user-dir {EXAMPLE} --out {tmp_path / 'out'}"
    finish(start("fairseq_levt", arguments))
    opened = fairseq_levt.load(path, data), fairseq_levt.load(tmp_path / "out")
    assert all(each.decoder.backend.is_native for each in opened)
    assert len({each.translate(["forty two"])[0].text for each in opened}) == 1


class Negated(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return -self.module(x)


@pytest.mark.parametrize("name", ["deletion_head", "placeholder_head", "token_head", "upsample"])
@pytest.mark.parametrize("how", ["module", "hook", "method"])
def test_any_changed_part_is_found_and_called(name, how):
    built, question = network(ctc=True), batch()
    usual, part = decode(decoder(built), *question), getattr(built, name)
    assert from_modules(built).changed_part is None
    if how == "module":
        setattr(built, name, Negated(part))
    elif how == "hook":
        part.register_forward_hook(lambda module, inputs, output: -output)
    else:
        part.forward = types.MethodType(lambda self, x: -type(self).forward(self, x), part)
    assert from_modules(built).changed_part == name
    found = decode(decoder(built), *question)
    assert [best.tokens for best, *_ in found] != [best.tokens for best, *_ in usual]
