"""Fingerprints estimate distances, and stay what version 1 of the recording has stored."""

import numpy as np
import pytest

from autograd_diagnosis.compare import fingerprint


@pytest.mark.parametrize("size", [40, 3000, 200_000])
def test_the_distance_of_two_fingerprints_estimates_that_of_the_tensors(size):
    values, noise = np.random.default_rng(size).standard_normal((2, size), np.float32)
    first, second = fingerprint.take(values), fingerprint.take(values + noise / 100)
    assert 0.5 < fingerprint.distance(first, second) / np.linalg.norm(noise / 100) < 1.6
    assert fingerprint.unordered_distance(first, fingerprint.take(values[::-1])) < 1e-3


@pytest.mark.parametrize(
    ("size", "projections"), [(100, [-11, -9, 45]), (100000, [373, -201, 1051])]
)
def test_the_projections_are_those_of_version_1(size, projections):
    assert fingerprint.take(np.arange(size) % 7)[-3:].tolist() == projections
