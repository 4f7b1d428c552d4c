"""The M-steps that have no closed form and few parameters."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import optimize

_MOST_EVALUATIONS = 50  # EM needs only a gain, and the next step carries on.


def maximise(value_and_grad: Callable[[Any], Any], start: Any, low: Any, high: Any) -> Any:
    """L-BFGS on the host, over a pytree of arrays that lies between two others."""
    leaves, structure = jax.tree.flatten(start)
    ends = np.cumsum(list(map(np.size, leaves)))[:-1]

    def flat(tree: Any) -> np.ndarray:
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)], dtype=float)

    def shaped(vector: np.ndarray) -> Any:
        pairs = zip(np.split(vector, ends), leaves, strict=True)
        return jax.tree.unflatten(structure, [x.reshape(np.shape(y)) for x, y in pairs])

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = value_and_grad(shaped(vector))
        return -float(value), -flat(slopes)

    bounds, options = optimize.Bounds(flat(low), flat(high)), {"maxfun": _MOST_EVALUATIONS}
    found = optimize.minimize(
        loss, flat(start), method="L-BFGS-B", jac=True, bounds=bounds, options=options
    )
    return shaped(found.x)
