"""The SOAP optimiser."""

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
