"""Learning a mixture of Bernoulli templates: the host's side of two-round EM."""

import math
import warnings

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, PRNGKeyArray

from compjax.andor.bits import check_examples, padded_size
from compjax.andor.mixture import BernoulliMixture
from compjax.inference.andor.rounds import bernoulli_em_step, two_rounds
from compjax.inference.fit import Fit, FitWarning, Status
from compjax.io.validation import check_key, whole_number

MAX_PAIRS = 2**28  # Of an example and a seed. Their distances are then a gibibyte of float32.


def two_round_em(
    key: PRNGKeyArray,
    bits: Bool[ArrayLike, "example *shape"],
    n_templates: int,
    *,
    min_weight: float | None = None,
    delta: float = 0.1,
    max_steps: int = 0,
    tolerance: float = 1e-6,
) -> Fit[BernoulliMixture]:
    """Learn a `BernoulliMixture` by the two-round EM of Barbu and others.

    It seeds l = (4 / w_min) * ln(2 / (delta * w_min)) clusters at random examples, takes one EM
    step, drops the clusters lighter than 1 / (4 l), keeps k of the rest farthest first, and takes
    one more step. Pruning and that step are tried eight times, from different first centres and
    some with a stricter cutoff, and the likeliest result is kept. The guarantee asks for
    (8 / w_min) * ln(12 k / delta) examples; it runs on as few as k.

    The fit's `objective` is the mean log-likelihood after the two rounds and after each further
    step, which `steps` counts. It has converged if one more step would gain nothing.

    Args:
        key: The source of randomness.
        bits: Zeros and ones, with a leading axis of examples.
        n_templates: k, the number of templates.
        min_weight: w_min, the weight of the rarest template to look for; by default 1 / (2 k).
        delta: The chance of failure that sets the number of seeds.
        max_steps: The most EM steps to take after the two rounds.
        tolerance: Stop when a step would gain less than this share of the objective.

    Returns:
        The fit, with templates in order of falling weight.

    Raises:
        ValueError: The input is not binary, or has fewer examples than templates.

    Examples:
        >>> key = jax.random.key(0)
        >>> patterns = jax.random.bernoulli(key, 0.5, (3, 200))
        >>> truth = cj.andor.BernoulliMixture.from_templates(patterns, noise=0.1)
        >>> model = inference.two_round_em(key, truth.sample(jax.random.key(1), (300,)), 3).model
        >>> model.distances(patterns).min(axis=1).tolist()  # Wrong bits in each template.
        [0.0, 0.0, 0.0]
    """
    examples = check_examples(bits)
    whole_number("max_steps", max_steps, least=0)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")
    fit = fit_mixture(
        check_key(key), examples, n_templates, max_steps, min_weight, delta, tolerance
    )
    patterns = np.asarray(fit.model.templates) > 0.5
    used = np.asarray(fit.model.weights) * len(examples) > 1e-3
    distinct = len({pattern.tobytes() for pattern in patterns[used]})
    if distinct < n_templates:
        message = f"only {distinct} of {n_templates} templates are distinct and used; ask for fewer"
        warnings.warn(message, FitWarning, stacklevel=2)
    return fit


def fit_mixture(
    key: PRNGKeyArray,
    examples: Bool[np.ndarray, "example *shape"],
    n_templates: int,
    max_steps: int,
    min_weight: float | None = None,
    delta: float = 0.1,
    tolerance: float = 1e-6,
) -> Fit[BernoulliMixture]:
    """`two_round_em` on checked examples, with no warning of spare templates."""
    count, size = extent = len(examples), examples[0].size
    n_seeds = _n_seeds(count, whole_number("n_templates", n_templates), min_weight, delta)
    padding = [(0, padded_size(count, least=128) - count), (0, padded_size(size) - size)]
    bits = jax.device_put(np.pad(examples.reshape(extent), padding))

    model = two_rounds(key, bits, int(n_templates), min(n_seeds, len(bits)), extent)
    proposal, objective = bernoulli_em_step(model, bits, extent)
    # A step gives the objective of the model that it starts from, so this runs one step ahead.
    trace, status = [float(objective)], Status.MAX_STEPS
    for step in range(max_steps + 1):
        following, objective = bernoulli_em_step(proposal, bits, extent)
        if float(objective) - trace[-1] <= tolerance * abs(trace[-1]):
            status = Status.CONVERGED
        if status == Status.CONVERGED or step == max_steps:
            break
        model, proposal = proposal, following
        trace.append(float(objective))

    order = np.argsort(-np.asarray(model.weights), kind="stable")
    templates = np.asarray(model.templates)[order, :size].reshape(-1, *examples.shape[1:])
    templates, weights = jax.device_put((templates, np.asarray(model.weights)[order]))
    return Fit(
        BernoulliMixture(templates, weights, model.noise), np.array(trace), len(trace) - 1, status
    )


def _n_seeds(count: int, n_templates: int, min_weight: float | None, delta: float) -> int:
    if count < n_templates:
        raise ValueError(f"{n_templates} templates are more than the {count} examples")
    if min_weight is None:
        min_weight = 1 / (2 * n_templates)
    if not 0 < min_weight <= 1 / n_templates:
        raise ValueError(f"min_weight must be above 0 and at most 1/{n_templates}: {min_weight}")
    if not 0 < delta < 1:
        raise ValueError(f"delta must lie strictly between 0 and 1, not {delta}")
    n_seeds = math.ceil(4 / min_weight * math.log(2 / (delta * min_weight)))
    if count * min(n_seeds, count) > MAX_PAIRS:
        raise ValueError(
            f"{count:,} examples by {min(n_seeds, count):,} seeds are over the limit of "
            f"{MAX_PAIRS:,} pairs; use fewer examples, or raise min_weight"
        )
    return n_seeds
