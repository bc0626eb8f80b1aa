"""CTC's compiled alignments, against every path spelt out and against torch's own loss."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_levt.ops import ctc


def all_paths(target, length):
    """The slow twin: each path's columns, where 0 is the blank and u the target's token u."""
    for columns in itertools.product(range(len(target) + 1), repeat=length):
        merged = [column for column, _ in itertools.groupby(columns) if column]
        touches_its_twin = any(
            0 < left != right > 0 and target[left - 1] == target[right - 1]
            for left, right in itertools.pairwise(columns)
        )
        if merged == list(range(1, len(target) + 1)) and not touches_its_twin:
            yield columns


pairs = st.lists(
    st.tuples(st.lists(st.integers(4, 5), max_size=3), st.integers(0, 5)), min_size=1, max_size=3
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(pairs, st.integers(0, 1000))
def test_paths_and_posteriors_are_those_of_all_paths_spelt_out(device, pairs, seed):
    scores = torch.randn(len(pairs), 5, 4, generator=torch.Generator().manual_seed(seed)) * 3
    targets = torch.tensor([target + [1] * (3 - len(target)) for target, _ in pairs])
    lengths = torch.tensor([[length, len(target)] for target, length in pairs]).T
    arguments = [part.to(device) for part in (scores, targets, *lengths)]
    best = ctc.best_path(*arguments).tolist()
    posteriors, totals = (part.cpu() for part in ctc.posteriors(*arguments))

    for row, (target, length) in enumerate(pairs):
        weights = {
            path: math.exp(sum(scores[row, at, column].item() for at, column in enumerate(path)))
            for path in all_paths(target, length)
        }
        wanted, total = torch.zeros(5, 4), sum(weights.values())
        for path, weight in weights.items():
            wanted[range(length), path] += weight / total
        likeliest = list(max(weights, key=weights.get, default=()))
        assert best[row] == likeliest + [-1] * (5 - len(likeliest))
        assert totals[row].item() == pytest.approx(
            math.log(total) if total else -math.inf, abs=1e-4
        )
        torch.testing.assert_close(posteriors[row], wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_total_and_its_gradient_are_torchs(device, threads):
    torch.manual_seed(0)
    scores = torch.randn(20, 300, 12, dtype=torch.float64).log_softmax(2).requires_grad_()
    targets = torch.randint(1, 12, (20, 140))
    lengths, target_lengths = torch.randint(200, 301, (20,)), torch.randint(1, 141, (20,))
    losses = F.ctc_loss(scores.transpose(0, 1), targets, lengths, target_lengths, reduction="none")
    losses.sum().backward()

    columns = F.pad(targets, (1, 0))[:, None].expand(-1, 300, -1)
    arguments = (scores.gather(2, columns), targets, lengths, target_lengths)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        posteriors, totals = ctc.posteriors(*(part.to(device) for part in arguments))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(-totals.cpu(), losses.detach().float())
    by_token = torch.zeros(20, 300, 12).scatter_add(2, columns, posteriors.cpu())
    present = (torch.arange(300) < lengths[:, None])[..., None]
    # torch gives the gradient for the logits under the softmax.
    wanted = (scores.exp() * present - scores.grad).detach().float()
    torch.testing.assert_close(by_token, wanted, atol=2e-3, rtol=0)


def test_shapes_that_do_not_fit_are_refused():
    one = torch.ones(2, dtype=torch.long)
    with pytest.raises(ValueError, match="do not fit"):
        ctc.best_path(torch.zeros(2, 4, 3), torch.zeros(2, 3, dtype=torch.long), one, one)
