"""A candidate vocabulary stands in for the whole one."""

import pytest
import torch
import torch.nn.functional as F

from fairseq_levt.models.losses.cross_entropy import predict
from fairseq_levt.models.losses.softmax import SampledSoftmax


def test_the_loss_is_exact_when_the_tokens_left_out_are_alike():
    weight, states = torch.randn(200, 8), torch.randn(5, 8)
    labels = torch.tensor([199, 7, 7, 1, 120])
    others = [token for token in range(4, 200) if token not in labels]
    weight[others] = weight[others[0]].clone()
    output = SampledSoftmax(weight).sampled(labels, 10)
    assert len(output.weight) == 4 + 3 + 10
    expected = F.cross_entropy(states @ weight.T, labels, label_smoothing=0.1, reduction="sum")
    torch.testing.assert_close(output.predict(states, labels, smoothing=0.1).loss, expected)


def test_a_class_that_counts_several_times_gets_the_gradient_of_all_its_copies():
    states, weight = torch.randn(6, 4, requires_grad=True), torch.randn(3, 4, requires_grad=True)
    labels, counts = torch.randint(2, (6,)), torch.tensor([1, 1, 5])
    logits = states @ weight.repeat_interleave(counts, 0).T
    expected = F.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum")
    found = predict(states, weight, labels, smoothing=0.2, log_counts=counts.log()).loss
    gradients = (torch.autograd.grad(loss, [states, weight]) for loss in (found, expected))
    torch.testing.assert_close(*gradients)


def test_predictions_are_tokens_of_the_whole_vocabulary():
    weight, labels = torch.eye(100), torch.tensor([90, 41, 17])
    output = SampledSoftmax(weight).sampled(labels, 5)
    states = 10 * weight[labels]
    assert output.likeliest(states, 3).equal(labels)
    assert output.predict(states, labels, smoothing=0).best.equal(labels)
    assert output.logits_of(states[None], labels[None]).equal(10 * torch.eye(3)[None])


@pytest.mark.parametrize("samples", [0, 96])
def test_no_samples_or_enough_of_them_give_the_whole_vocabulary(samples):
    weight = torch.randn(100, 4)
    assert SampledSoftmax(weight).sampled(torch.tensor([5]), samples).weight is weight
