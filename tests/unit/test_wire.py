"""Requests and replies cross to the runtime by the names of their fields."""

from types import SimpleNamespace

import numpy as np
import pytest

from fairseq_levt.decoding.start import Start
from fairseq_levt.text.symbols import BOS, EOS
from tests.networks import PIECES, levenshtein_decoder, network


@pytest.fixture(scope="module")
def backend():
    return levenshtein_decoder([network(ctc=True)]).backend


def test_any_object_with_the_fields_will_do_and_a_missing_one_is_named(backend):
    start = Start([4, 5], limit=9)
    fields = dict(reversed(vars(start).items()))
    assert backend.iterate([SimpleNamespace(**fields)], 2) == backend.iterate([start], 2)
    del fields["mode"]
    with pytest.raises(AttributeError, match="mode"):
        backend.iterate([SimpleNamespace(**fields)], 2)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (Start([len(PIECES)]), "not in the vocabulary"),
        (Start([4], [BOS, 4, EOS]), "malformed"),
        (Start([4], candidates=2), "malformed"),
        (Start([4] * 99), "longer than the model allows"),
    ],
)
def test_a_bad_start_is_refused(start, message, backend):
    with pytest.raises(RuntimeError, match=message):
        backend.iterate([start], 1)


@pytest.mark.parametrize(
    ("support", "message"),
    [
        (np.zeros(len(PIECES)), "contiguous array of float32"),
        (np.zeros(2 * len(PIECES), np.float32)[::2], "contiguous array of float32"),
        (np.zeros(len(PIECES) - 1, np.float32), "too small"),
    ],
)
def test_a_wrong_array_is_refused(support, message, backend):
    with pytest.raises((TypeError, RuntimeError), match=message):
        backend.engine("first_pass_support", sources=[[4]], support=support)
