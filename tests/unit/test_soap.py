"""The SOAP optimiser."""

import copy
from pathlib import Path

import pytest
import torch

from fairseq_levt.models.soap import Soap


def loss_after_fitting(kind, transposed):
    """A linear regression whose inputs are strongly correlated."""
    torch.manual_seed(0)
    mixing = torch.linalg.qr(torch.randn(16, 16)).Q * torch.logspace(0, -2.5, 16)
    x, truth = torch.randn(200, 16) @ mixing.T, torch.randn(24, 16) / 4
    weight = torch.zeros((16, 24) if transposed else (24, 16), requires_grad=True)
    optimizer = kind([weight], lr=0.05)
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 150)
        loss = (x @ ((weight.T if transposed else weight) - truth).T).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize("transposed", [False, True])
def test_it_fits_correlated_inputs_far_better_than_adam(transposed):
    adam = loss_after_fitting(torch.optim.Adam, transposed)
    assert loss_after_fitting(Soap, transposed) < adam / 20


@pytest.mark.parametrize("shape", [(5,), (5000, 2)])
def test_vectors_and_long_tables_get_adam(shape):
    ours, theirs = (torch.ones(shape, requires_grad=True) for _ in range(2))
    decay = 0.1 * (len(shape) == 2)
    optimizers = [
        Soap([ours], lr=0.01, weight_decay=0.1),
        torch.optim.AdamW([theirs], lr=0.01, betas=(0.9, 0.98), eps=1e-9, weight_decay=decay),
    ]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_zero_gradient_changes_nothing():
    weight = torch.ones(4, 3, requires_grad=True)
    optimizer = Soap([weight], lr=0.1)
    for _ in range(3):
        weight.grad = torch.zeros(4, 3)
        optimizer.step()
    assert weight.eq(1).all()


SHAPES = [(6, 4), (6, 4), (4, 6), (4,)]


def run(weights, optimizer, updates):
    """Each weight gets gradients that depend only on its place and on the update."""
    for update in updates:
        for place, weight in weights.items():
            torch.manual_seed(10 * update + place)
            weight.grad = torch.randn_like(weight) * torch.arange(1, weight.size(-1) + 1)
        optimizer.step()


def start(places=(0, 1, 2, 3)):
    weights = {place: torch.ones(SHAPES[place], requires_grad=True) for place in places}
    return weights, Soap(weights.values(), lr=0.01, weight_decay=0.1)


def test_a_matrix_learns_the_same_in_a_stack_as_alone():
    together, alone = start(), start([1])
    for each in (together, alone):
        run(*each, range(40))
    torch.testing.assert_close(together[0][1], alone[0][1], atol=0.002, rtol=0)


def test_a_basis_comes_fifteen_updates_after_its_covariance():
    weights, optimizer = start([0])
    states = []
    for update in range(36):
        run(weights, optimizer, [update])
        states.append(copy.deepcopy(optimizer.state_dict()["state"][0]))
    changes = [n for n in range(1, 36) if not states[n]["basis"].equal(states[n - 1]["basis"])]
    assert changes == [2, 5, 10, 35]
    covariance, basis = states[20]["covariance"], states[35]["basis"]
    rotated = basis.T @ covariance @ basis / covariance.norm()
    torch.testing.assert_close(rotated, rotated.diagonal().diag(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("saved_after", [1, 21, 35, 36])
def test_it_resumes_exactly_also_while_a_basis_is_pending(saved_after):
    (weights, optimizer), (resumed, fresh) = start(), start()
    run(weights, optimizer, range(saved_after))
    fresh.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for place, weight in resumed.items():
        weight.detach().copy_(weights[place])
    run(weights, optimizer, range(saved_after, 42))
    run(resumed, fresh, range(saved_after, 42))
    torch.testing.assert_close(resumed, weights, atol=0, rtol=0)


def test_the_state_of_release_0_2_resumes():
    """The file has its state after 7 updates of `run`, and its weights after 7 and 10."""
    stored = torch.load(Path(__file__).parents[1] / "stored" / "soap-v1.pt")
    weights, optimizer = start()
    optimizer.load_state_dict(stored["state"])
    for place, weight in weights.items():
        weight.detach().copy_(stored["before"][place])
    run(weights, optimizer, range(7, 10))
    # A CPU with bfloat16 instructions rounds the products.
    torch.testing.assert_close(weights, stored["after"], atol=3e-4, rtol=0)
