"""A user's own JAX function of a window as evidence."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from compjax.core.free import Free
from compjax.core.functions import as_pytree, name_of, recognised
from compjax.core.logs import IMPOSSIBLE
from compjax.core.pytrees import register_unchecked
from compjax.evidence.interface import WindowEvidence
from compjax.io.storage import Supplied, storable
from compjax.io.validation import size_text, whole_number
from compjax.templates import PoseGrid

MAX_WINDOW_VALUES = 2**16  # The engine holds a thousand windows at once.

_PROBED_COUNTS = (1, 9, 63, 255, 4095, 65535)
_PROBE_TOLERANCE = 1e-4


@storable("evidence")
@register_unchecked("shape", "takes_mask", "_ranks")
@dataclass(frozen=True, eq=False, init=False)
class Evidence(WindowEvidence):
    """Your own likelihood, for a `Terminal`: a pure JAX function from a window to a log-ratio.

    The log-ratio is log P(window | the thing) - log P(window | background). The function sees the
    picture's own values, as floats. At another size or angle each cell of the window takes the
    nearest pixel, so counts stay counts. It cannot be sampled, and `fit_grammar` leaves it as it
    is. A file keeps its parameters but not its code, so pass it again as `load(evidence=...)`.

    Args:
        function: From one window of (row, column), or of (row, column, channel) if the picture has
            several, to one number. Its parameters are leaves if it is a `jax.tree_util.Partial`.
        shape: The window's rows and columns, and its channels if their number is fixed.
        takes_mask: Whether the function takes a second array, of (row, column), that is False where
            a pixel is masked or outside the picture. Otherwise such a window gives no evidence.
        front_end: What pictures pass through first, if the windows are of its cells.

    Examples:
        >>> def brighter(window):  # Gaussian pixels of mean 2, against those of mean 0.
        ...     return (2 * window - 2).sum()
        >>> grammar = cj.Grammar({"spot": cj.Terminal(cj.Evidence(brighter, shape=(5, 5)))})
        >>> picture = np.pad(np.full((5, 5), 2.0), [(10, 5), (3, 12)])
        >>> inference.parse(grammar, picture).objects[0].center
        (12.0, 5.0)
    """

    function: Any
    shape: tuple[int, ...]
    takes_mask: bool
    front_end: Any
    _ranks: tuple[int, ...]  # Of the function's parameters, which tell a batch axis from their own.

    weights = np.ones(1)
    poses = property(lambda self: PoseGrid(self.shape[:2]))

    def __init__(
        self,
        function: Callable[..., Array],
        shape: Sequence[int],
        *,
        takes_mask: bool = False,
        front_end: Any = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"Evidence takes a function, not a {type(function).__name__}")
        sides = tuple(whole_number("each side of shape", side) for side in np.ravel(shape))
        if len(sides) not in (2, 3):
            raise ValueError(f"shape must be rows, columns and perhaps channels, not {shape}")
        if np.prod(sides) > MAX_WINDOW_VALUES:
            raise ValueError(
                f"{size_text(sides)} is over the limit of {MAX_WINDOW_VALUES:,} values"
            )
        function = as_pytree(function)
        vars(self).update(function=function, shape=sides, takes_mask=bool(takes_mask))
        vars(self).update(
            front_end=front_end, _ranks=tuple(map(np.ndim, jax.tree.leaves(function)))
        )

    @property
    def channels(self) -> int | None:
        """See `BaseEvidence`."""
        return self.shape[2] if self.shape[2:] else self.front_end and self.front_end.channels

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """See `BaseEvidence`."""
        shapes = map(jnp.shape, jax.tree.leaves(self.function))
        return next((x[: len(x) - rank] for x, rank in zip(shapes, self._ranks, strict=True)), ())

    def log_ratios(self, window: Array, visible: Array) -> Float[Array, " 1"]:
        """See `WindowEvidence`."""
        if window.shape[2] == 1 and not self.shape[2:]:
            window = window[..., 0]
        found = jnp.asarray(self.function(window, *[visible] * self.takes_mask), float)
        if found.size != 1:
            raise ValueError(
                f"{self!r} must give one log-ratio for a window of shape {window.shape}, "
                f"but gives shape {found.shape}"
            )
        found = jnp.where(
            found < IMPOSSIBLE, IMPOSSIBLE, found
        ).ravel()  # A maximum may drop a NaN.
        return jnp.where(self.takes_mask | visible.all(), found, 0)

    def freed(self) -> Free:
        """See `BaseEvidence`. Its parameters that are floats are taken to be free already."""
        leaves, structure = jax.tree.flatten(self.function)
        is_float = [jnp.issubdtype(jnp.result_type(x), jnp.floating) for x in leaves]

        def rebuild(free: Mapping[int, Array]) -> Any:
            own = [free.get(index, leaf) for index, leaf in enumerate(leaves)]
            return self.replaced(function=jax.tree.unflatten(structure, own))

        return Free({i: jnp.asarray(x) for i, x in enumerate(leaves) if is_float[i]}, rebuild)

    def probe(self) -> Float[np.ndarray, "range window"]:
        """A fingerprint of the function: its values on noise in each range that pictures have."""
        rng, visible = np.random.RandomState(0), jnp.ones(self.shape[:2], bool)
        score = jax.vmap(jax.vmap(lambda window: self.log_ratios(window, visible)[0]))
        for channels in [self.channels] if self.channels else range(1, 5):
            noise = rng.rand(4, *self.shape[:2], channels)
            windows = [noise, 4 * noise - 2, *((top * noise).round() for top in _PROBED_COUNTS)]
            # If it fails, it wants other channels.
            with (
                suppress(TypeError, ValueError, IndexError),
                jax.default_matmul_precision("highest"),
            ):
                return np.nan_to_num(score(jnp.asarray(np.array(windows), float)), posinf=0)
        raise ValueError(f"{self!r} fails on a window of that shape; give its channels in `shape`")

    def _to_fields(self) -> dict[str, Any]:
        leaves, own = jax.tree.leaves(self.function), self.function
        arguments = [*getattr(own, "args", ()), *getattr(own, "keywords", {}).values()]
        is_flat = len(arguments) == len(leaves) and jax.tree_util.all_leaves(arguments)
        return {
            "function": name_of(own),
            "parameters": tuple(map(np.asarray, leaves)),
            "keywords": tuple(sorted(getattr(own, "keywords", ()))) if is_flat else None,
            "probe": self.probe(),
            **{name: getattr(self, name) for name in ("shape", "takes_mask", "front_end")},
        }

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], supplied: Supplied) -> Self:
        parameters, keywords = fields["parameters"], fields["keywords"]

        def built(function: Any) -> Any:
            options = {name: fields[name] for name in ("takes_mask", "front_end")}
            return cls(function, fields["shape"], **options)

        def with_parameters(given: Any) -> Any:
            """The file's own parameters count, whatever the caller's `Partial` holds."""
            given = as_pytree(given.function if isinstance(given, cls) else given)
            if jax.tree.leaves(given) or not parameters or keywords is None:
                return jax.tree.unflatten(jax.tree.structure(given), parameters)
            n_positional = len(parameters) - len(keywords)
            named = dict(zip(keywords, parameters[n_positional:], strict=True))
            return jax.tree_util.Partial(given.func, *parameters[:n_positional], **named)

        def probe(given: Any) -> np.ndarray:
            return built(with_parameters(given)).probe()

        stored = np.asarray(fields["probe"])
        slack = _PROBE_TOLERANCE * (1 + np.abs(stored).max(axis=1, keepdims=True))
        try:
            found = recognised(supplied, "evidence", fields["function"], stored, slack, probe)
        except ValueError as error:
            nested = "; its parameters are nested, so pass it in a Partial with any of that form"
            raise ValueError(f"{error}{nested * (keywords is None)}") from None
        return built(found if supplied.evidence is None else with_parameters(found))

    def __repr__(self) -> str:
        return f"Evidence({name_of(self.function)}, {size_text(self.shape)})"
