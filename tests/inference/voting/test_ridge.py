"""Ridge regression on words, against plain NumPy."""

import numpy as np

from compjax.inference.voting.ridge import Ridge, block_gains, responses, solve

RNG = np.random.default_rng(0)
CELLS = RNG.normal(size=(700, 6)).astype(np.float32)
for block in (CELLS[:, :2], CELLS[:, 2:]):
    block /= np.linalg.norm(block, axis=1, keepdims=True)
TARGETS, WEIGHTS, FOLDS = np.sin(3 * CELLS[:, :2]), RNG.random(700), RNG.integers(3, size=700)
WORDS, GAINS = CELLS[:32], block_gains([2, 4], [1, 3], 2.0)


def kernel(a, b):
    return np.exp(2 * ((a[:, :2] @ b[:, :2].T + 3 * a[:, 2:] @ b[:, 2:].T) / 4 - 1)).astype(float)


def predicted(weights):
    seen, roughness = kernel(CELLS, WORDS), kernel(WORDS, WORDS) + 0.01 * np.eye(32)
    gram = seen.T * weights @ seen + 0.5 * roughness
    return seen @ np.linalg.solve(gram, seen.T * weights @ TARGETS)


def test_a_response_is_the_exponential_of_a_weighted_correlation():
    assert np.allclose(responses(CELLS, WORDS, GAINS), kernel(CELLS, WORDS), atol=1e-5)


def test_statistics_add_and_a_fold_is_held_out_by_subtraction():
    ridge = Ridge.of(WORDS, GAINS)
    moments = ridge.blank(3, 2)
    for half in (slice(90), slice(90, None)):
        ridge.add(moments, CELLS[half], TARGETS[half], WEIGHTS[half], FOLDS[half])
    weights = solve(moments, 0.5)
    found = kernel(CELLS, WORDS) @ ridge.readouts(weights)
    for fold in range(4):
        assert np.allclose(found[fold], predicted(WEIGHTS * (fold != FOLDS)), atol=2e-3)
    held_out = found[FOLDS, np.arange(700)]
    loss = WEIGHTS @ ((held_out - TARGETS) ** 2 - TARGETS**2).sum(axis=1)
    assert np.isclose(moments.loss(weights[:-1]), loss, rtol=1e-3)
