"""Choosing how stiff a template is, by the evidence with the fields summed out.

Maximised together with the fields, the stiffness would grow without end. MacKay's update instead
sets it to the number of coefficients that the images decide, over the fields' squared length.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp

from compjax.inference.templates.step import e_step, m_step
from compjax.templates.batches import Batch
from compjax.templates.mixture import TemplateMixture
from compjax.templates.registration.aligning import WindowSums

# Neighbouring pixels err together, so the evidence counts each about this many times, and would
# leave fields loose enough to bend one kind of thing into another.
_OVERCOUNT = 2.5
# The null takes a window's whole variance for noise. Where a template leaves less than this share,
# the errors are both smaller and more independent, and the full count would freeze the fields.
_CLEAN = 0.2
# From fields that press against folding to ones that move no point by a tenth of a pixel.
_RANGE = (0.1, 1e3)


def stiffening_step(model: TemplateMixture, batches: Sequence[Batch]) -> TemplateMixture:
    """A step of EM for a model that bends, and a step of its stiffness."""
    sums = e_step(model, batches)
    assert model.bending is not None
    bending = replace(model.bending, stiffness=_stiffness(sums))
    return replace(m_step(model, sums)[0], bending=bending)


@jax.jit
def _stiffness(sums: WindowSums) -> jax.Array:
    """MacKay's update. The 1s draw it toward a stiffness of 1 where the images decide little."""
    weight = _OVERCOUNT * jnp.minimum(sums.misfit / sums.n_images / _CLEAN, 1) ** 2
    return jnp.clip((weight * sums.freedom + 1) / (sums.lengths + 1), *_RANGE)
