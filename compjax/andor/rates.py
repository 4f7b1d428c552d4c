"""How often a part is missed or falsely seen, when `threshold` of its bits may be wrong."""

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from compjax.andor.bits import check_noise
from compjax.io.validation import whole_number

MAX_PART_SIZE = 2**16  # Bits. The law of the flips is a convolution, of quadratic cost.

Rate = Float[np.ndarray, "*shape"]


def miss_rate(size: int, noise: float, threshold: Int[ArrayLike, "*shape"]) -> Rate:
    """The probability that a noisy copy of a template is rejected.

    Args:
        size: The number of bits in the template.
        noise: The probability that a bit flips, in 0..0.5.
        threshold: The most bits that may differ from the template, as a number or an array.

    Returns:
        P(Binomial(size, noise) > threshold), in the shape of `threshold`.
    """
    law = _law_of_flips(size, noise, ones=0)
    return np.r_[1, np.cumsum(law[:0:-1])[::-1], 0][_index(size, threshold)]


def false_alarm_rate(
    size: int, noise: float, threshold: Int[ArrayLike, "*shape"], ones: int | None = None
) -> Rate:
    """The probability that a noisy empty background comes within `threshold` of a template.

    Args:
        size: The number of bits in the template.
        noise: The probability that a bit flips, in 0..0.5.
        threshold: The most bits that may differ from the template, as a number or an array.
        ones: How many of the template's bits are on; by default, all.

    Returns:
        The probability, in the shape of `threshold`. With all the bits on, it is
        P(Binomial(size, 1 - noise) <= threshold).
    """
    law = _law_of_flips(size, noise, size if ones is None else ones)
    return np.r_[0, np.cumsum(law[:-1]), 1][_index(size, threshold)]


def threshold_for(
    size: int,
    noise: float,
    *,
    miss: float | None = None,
    false_alarm: float | None = None,
    ones: int | None = None,
) -> int:
    """Choose how many bits may differ from a template, to meet a miss or false-alarm rate.

    Args:
        size: The number of bits in the template.
        noise: The probability that a bit flips, in 0..0.5.
        miss: The highest `miss_rate` to allow. Give this, `false_alarm` or both.
        false_alarm: The highest `false_alarm_rate` to allow.
        ones: How many of the template's bits are on; by default, all.

    Returns:
        The least threshold that meets `miss`, or the greatest that meets `false_alarm`. Given both,
        it is the least that meets both.

    Raises:
        ValueError: No threshold does as well as is asked.
    """
    wanted = [rate for rate in (miss, false_alarm) if rate is not None]
    if not wanted or not all(0 <= rate <= 1 for rate in wanted):
        raise ValueError("give miss, false_alarm or both, as probabilities")
    thresholds = np.arange(len(_law_of_flips(size, noise, 0)))
    good = np.ones(size + 1, bool)
    if miss is not None:
        good &= miss_rate(size, noise, thresholds) <= miss
    if false_alarm is not None:
        good &= false_alarm_rate(size, noise, thresholds, ones) <= false_alarm
    if not good.any():
        raise ValueError(
            f"no threshold on {size} bits at noise {noise:g} does that well; use a larger part"
        )
    return int(thresholds[good][-1 if miss is None else 0])


def _law_of_flips(size: int, noise: float, ones: int) -> Float[np.ndarray, " flips"]:
    """The law of the distance between two patterns that differ in `ones` bits, one made noisy."""
    from scipy.stats import binom  # It takes half a second to import.

    noise = check_noise("noise", noise)
    if not whole_number("ones", ones, least=0) <= whole_number("size", size) <= MAX_PART_SIZE:
        raise ValueError(f"ones must not exceed size, nor size the limit of {MAX_PART_SIZE:,}")
    agreeing, differing = (binom.pmf(np.arange(n + 1), n, noise) for n in (size - ones, ones))
    return np.convolve(agreeing, differing[::-1])


def _index(size: int, threshold: ArrayLike) -> np.ndarray:
    """Where each threshold stands in a table that starts at -1."""
    values = np.asarray(threshold, np.float64)
    if np.isnan(values).any():
        raise ValueError("threshold is NaN")
    return np.floor(values).clip(-1, size).astype(int) + 1
