"""Checks that a training flag has an effect, by comparing the weights of two short runs."""

import functools

import torch

from tests.commands import EDIT_FLAGS, assert_trains, train


def weights(path):
    return torch.load(path, weights_only=True)["model"]


def has_same_weights(first_path, second_path, tolerance=0.0):
    first, second = weights(first_path), weights(second_path)
    return first.keys() == second.keys() and all(
        first[key].shape == second[key].shape
        and first[key].float().allclose(second[key].float(), rtol=0, atol=tolerance)
        for key in first
    )


@functools.cache
def reference_run(data, flags, model=EDIT_FLAGS):
    """Return the checkpoint of a training with these flags, which runs only once."""
    folder = data.parent / f"reference-{reference_run.cache_info().misses}"
    return train(data, folder, f"{flags} --disable-validation", model)


def assert_changes_the_weights(data, folder, flags, model, logged, shared=""):
    """Train with the `shared` flags, with and without `flags`. Return the checkpoint with them."""
    without = reference_run(data, shared, model)
    path = assert_trains(data, folder, f"{shared} {flags}", model, logged)
    assert not has_same_weights(path, without, tolerance=1e-4)
    return path
