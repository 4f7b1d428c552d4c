"""Temperature scaling: what a classifier's scores are divided by to give honest probabilities."""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

RIVALS = 10  # The spread of an image's scores is taken over so many of its best classes.
# The best temperature is a steady share of that spread, and falls as a power of the number of
# examples. These were measured on the training images of digits, letters, faces and plankton.
_LEARNING_EXPONENT = 0.3
_PRIOR_SPREAD = 0.2  # Of its logarithm.
_LEAST_USUAL = 1e-3  # For scores that hardly differ.


def fit_temperature(
    scores: Float[np.ndarray, "image class"],
    truth: Int[np.ndarray, " image"],
    seen: float,
    total: float,
    share: float = 1.0,
) -> float:
    """The posterior's geometric mean, under a prior that is centred on a share of the spread.

    A few dozen held-out images say little by themselves. The prior's tails are heavy, for classes
    that cannot be told apart.

    Args:
        scores: Those of the held-out images.
        truth: Their classes.
        seen: The number of examples a class of the model that scored them.
        total: That of the model that the temperature is for, which is more often right.
        share: The usual temperature for one example a class, over the spread of the scores. The
            default suits whole templates, as measured on digits.
    """
    spread = np.sort(scores, axis=1)[:, -RIVALS:].std(axis=1).mean()
    usual = max(share * spread * seen**-_LEARNING_EXPONENT, _LEAST_USUAL)
    log_factors = np.linspace(-5, 5, 141)
    losses = losses_at(usual * np.exp(log_factors), scores, truth).sum(axis=1)
    log_prior = -2.5 * np.log1p((log_factors / _PRIOR_SPREAD) ** 2 / 4)  # Student's, of 4 degrees.
    posterior = special.softmax(log_prior - losses)
    return float(usual * np.exp(posterior @ log_factors) * np.sqrt(seen / total))


def losses_at(
    temperatures: np.ndarray, scores: np.ndarray, truth: np.ndarray
) -> Float[np.ndarray, "temperature image"]:
    """Each image's negative log-probability of its class."""
    own = scores[np.arange(len(truth)), truth]
    return np.array([special.logsumexp(scores / t, axis=1) - own / t for t in temperatures])
