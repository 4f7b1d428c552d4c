"""Templates that follow one object's appearance, by stepwise EM against its surroundings.

The running statistics are the mean of the cells about the object, and their power spectrum. The
latter is the null: the stationary covariance C of windows there. A template is C^-1 times the mean
window, as in a correlation filter, and is found within its own box by conjugate gradients.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln
from jaxtyping import Array, Float
from scipy import special

from compjax.core.matching import correlation, einsum, unit
from compjax.evidence import Margins
from compjax.io.schema import check_finite, check_shapes
from compjax.io.storage import storable

SIDE = 48  # Cells of the square that is learned from and searched: about four times the object.
PARTS = ("top left", "top right", "bottom left", "bottom right")

_FIRST_STEPS = 30  # Of conjugate gradients, in the marked frame.
# A template has seen the first frame's noise too, so later ones reach about this share of its s.
_GENERALISATION = 0.65
_LEAST_CORRELATION = 0.05  # A score's gain grows without bound as the usual s nears 0.


@storable("adaptation")
@dataclass(frozen=True)
class Adaptation:
    """The numbers by which an appearance scores a frame, and learns from it.

    Attributes:
        rate: A frame's weight in the statistics, whose half-life is then 23 frames.
        anchor: The share that the marked frame keeps for good, which checks a slow drift.
        correlation_rate: A frame's weight in the usual s: five numbers need fewer frames to settle.
        peak_width: In cells. A template's response should be this wide, a 16th of the object.
        ridge: Of the mean power. Faint frequencies are noise, and must not be magnified.
        steps: Of conjugate gradients in a later frame, which start from the last answer.
        hard_frame: The share of the usual s that a score expects, so that it covers a hard frame.
        variation: The deviation of s, as a share of that.
        shares: The outline's and each part's share of the evidence, since the parts lie on it.
        even_correlation: The share of the usual s at which a detection is as likely to be the
            object as the best of its surroundings, which peak at about 0.3.
        correlation_width: The change in that share that is worth a nat.
        least_weight: Below this chance of being on target, pose and templates are kept.
        confident: Below this one, the search sweeps the whole frame.
        step_gains: The share that is taken of the best step of size, aspect and angle. The last two
            are easily mistaken for a change of appearance, which a template would then keep.
        aspect_pull: Toward the marked aspect, in each frame.
        part_spread: The deviation of a part's place, in cells.
        part_presence: The chance that a part is not hidden.
    """

    rate: float = 0.03
    anchor: float = 0.2
    correlation_rate: float = 0.1
    peak_width: float = 0.75
    ridge: float = 0.5
    steps: int = 2
    hard_frame: float = 0.5
    variation: float = 0.22
    shares: tuple[float, ...] = (0.6, 0.15, 0.15, 0.15, 0.15)
    even_correlation: float = 0.35
    correlation_width: float = 0.08
    least_weight: float = 0.1
    confident: float = 0.7
    step_gains: tuple[float, ...] = (0.6, 0.2, 0.6)
    aspect_pull: float = 0.05
    part_spread: float = 0.5
    part_presence: float = 0.8

    def on_target(self, log_ratio: Any) -> Any:
        """The chance that the best detection is the object, and not the best of its surroundings.

        The filter's law is broad, so that it holds on through a blur or a turn. That makes it too
        ready to believe, and this is the second opinion for what is learned and what is reported.
        """
        share_of_usual = self.hard_frame * (
            0.5 + log_ratio * self.variation**2 / np.sum(self.shares)
        )
        return special.expit((share_of_usual - self.even_correlation) / self.correlation_width)


@storable("appearance")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Appearance:
    """An outline of `shape` cells and its four quarters. Complex arrays have a last axis of 2.

    Attributes:
        mean: The running mean of the square of cells about the object, under a Hann window.
        power: That of each frequency's outer product over the channels.
        filters: The outline's and each part's, within the outline's box.
        correlations: The running mean of each one's s on frames that it had not yet seen.
    """

    mean: Float[Array, "side side channel"]
    power: Float[Array, "side frequency channel channel 2"]
    filters: Float[Array, "5 row column channel"]
    correlations: Float[Array, " 5"]
    shape: tuple[int, int] = field(metadata={"static": True})
    adaptation: Adaptation = field(default=Adaptation(), metadata={"static": True})

    @classmethod
    def of(cls, cells: Float[Array, "side side channel"], shape: tuple[int, int]) -> Self:
        """From one square of cells, with the object in its middle."""
        windowed = _windowed(cells)
        blank = jnp.zeros((1 + len(PARTS), *shape, cells.shape[-1]))
        first = cls(windowed, _power(windowed), blank, jnp.zeros(len(blank)), shape)._solve_filters(
            _FIRST_STEPS
        )
        return replace(first, correlations=_GENERALISATION * first.correlations_in(cells))

    def updated(self, first: Self, cells: Float[Array, "side side channel"], weight: Array) -> Self:
        """One step of stepwise EM, under a prior that is the `first` appearance.

        `weight` is the chance that the cells show the object.
        """
        own = self.adaptation

        def mixed(old: Array, prior: Array, new: Array) -> Array:
            return old + own.rate * weight * (new + own.anchor * (prior - new) - old)

        windowed, error = _windowed(cells), self.correlations_in(cells) - self.correlations
        return replace(
            self,
            mean=mixed(self.mean, first.mean, windowed),
            power=mixed(self.power, first.power, _power(windowed)),
            correlations=self.correlations + own.correlation_rate * weight * error,
        )._solve_filters(own.steps)

    def correlations_in(self, cells: Float[Array, "side side channel"]) -> Float[Array, " 5"]:
        """Each template's s with the middle of a square."""
        window, pairs = self._middle(cells), zip(self.filters, self.boxes, strict=True)
        return jnp.stack([correlation(window[box].ravel(), own[box].ravel()) for own, box in pairs])

    def margins(self) -> list[Margins]:
        """The outline and the parts as terminals' evidence.

        A log-ratio is linear in atanh(s), and about 0 at half of a hard frame's s. That is what two
        Gaussians of one width give, one about that s and one about 0.
        """
        mean = jnp.maximum(self.adaptation.hard_frame * self.correlations, _LEAST_CORRELATION)
        half_precision = jnp.maximum(
            np.array(self.adaptation.shares) / (2 * (self.adaptation.variation * mean) ** 2), 2
        )
        tilt = half_precision * mean
        # The bias gives each ratio a mean of 1 where s varies about 0 with that precision.
        biases = betaln(half_precision, half_precision) - betaln(
            half_precision + tilt, half_precision - tilt
        )
        found = []
        for own, box, gain, bias in zip(self.filters, self.boxes, 2 * tilt, biases, strict=True):
            template = unit(own[box].ravel()).reshape(1, *own[box].shape)
            found.append(Margins(template, jnp.ones(1), gain[None], bias[None]))
        return found

    @property
    def boxes(self) -> list[tuple[slice, slice]]:
        """The rows and columns of the outline, and of each part within it."""
        rows, columns = ([slice(0, n // 2), slice(n // 2, n)] for n in self.shape)
        whole = slice(0, self.shape[0]), slice(0, self.shape[1])
        return [whole, *((row, column) for row in rows for column in columns)]

    @property
    def _masks(self) -> Float[np.ndarray, "5 row column 1"]:
        masks = np.zeros((1 + len(PARTS), *self.shape, 1), np.float32)
        for mask, box in zip(masks, self.boxes, strict=True):
            mask[box] = 1
        return masks

    def _middle(self, square: Array) -> Array:
        top, left = ((SIDE - n) // 2 for n in self.shape)
        return square[top : top + self.shape[0], left : left + self.shape[1]]

    def _solve_filters(self, steps: int) -> Self:
        """Preconditioned conjugate gradients on (C + ridge) w = the blurred mean, for each box."""
        power, masks = jax.lax.complex(self.power[..., 0], self.power[..., 1]), self._masks
        diagonal = jnp.diagonal(self.power[..., 0], axis1=2, axis2=3)
        ridge = self.adaptation.ridge * diagonal.mean() + jnp.finfo(diagonal.dtype).tiny
        # Only the box is ever non-zero, so the transform is a product with two small matrices.
        down, across = (
            np.exp(-2j * np.pi / SIDE * np.outer(range(n), range(m)))
            for n, m in zip(power.shape, self.shape, strict=False)
        )
        # The real transform keeps half the frequencies, so most stand for their conjugates too.
        copies = np.where(2 * np.arange(power.shape[1]) % SIDE == 0, 1, 2)[:, None] / SIDE**2

        def filtered(w: Array, gain: Any) -> Array:
            spectra = gain(einsum("ur,vc,trck->uvkt", down, across, w))
            return (
                masks
                * einsum("ur,vc,uvkt->trck", down.conj(), (copies * across).conj(), spectra).real
            )

        def times_covariance(w: Array) -> Array:
            return filtered(w, lambda x: einsum("uvjk,uvkt->uvjt", power, x)) + ridge * w

        def dot(a: Array, b: Array) -> Array:
            return (a * b).sum(axis=(1, 2, 3), keepdims=True)

        def step(_: int, state: Any) -> Any:
            w, residual, direction, before = state
            preconditioned = filtered(residual, lambda x: x / (diagonal + ridge)[..., None])
            now = dot(residual, preconditioned)
            direction = preconditioned + direction * now / jnp.where(before > 0, before, 1)
            image = times_covariance(direction)
            length = now / jnp.maximum(dot(direction, image), jnp.finfo(now.dtype).tiny)
            return w + length * direction, residual - length * image, direction, now

        taps = np.exp(
            -0.5 * (np.subtract.outer(range(SIDE), range(SIDE)) / self.adaptation.peak_width) ** 2
        )
        target = masks * self._middle(einsum("ir,jc,rck->ijk", taps, taps, self.mean))[None]
        residual = target - times_covariance(self.filters)
        start = self.filters, residual, 0 * residual, 0 * dot(residual, residual)
        return replace(self, filters=jax.lax.fori_loop(0, steps, step, start)[0])

    def _check_stored(self) -> None:
        check_finite(self)
        side, n_filters = SIDE, 1 + len(PARTS)
        stored_side, _, channels = np.shape(self.mean)
        check_shapes(
            self,
            mean=(side, side, channels),
            power=(stored_side, stored_side // 2 + 1, channels, channels, 2),
            filters=(n_filters, *self.shape, channels),
            correlations=(n_filters,),
        )


def _windowed(cells: Array) -> Array:
    """A Hann window: the transform then sees no edge, and the nearest surroundings count most."""
    fade = np.hanning(SIDE + 2)[1:-1]
    return cells * np.outer(fade, fade)[..., None]


def _power(cells: Array) -> Array:
    spectrum = jnp.fft.rfft2(cells, axes=(0, 1))
    outer = spectrum[..., :, None] * spectrum[..., None, :].conj()
    return jnp.stack([outer.real, outer.imag], axis=-1)
