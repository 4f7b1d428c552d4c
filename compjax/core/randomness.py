"""Random choices that are made on the host."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from compjax.io.validation import check_key


def host_generator(key: PRNGKeyArray) -> np.random.Generator:
    """NumPy's generator, seeded by a JAX key, for choices that are made on the host."""
    return np.random.default_rng(np.asarray(jax.random.bits(check_key(key), (4,), np.uint32)))
