import gc

import jax
import numpy as np
import pytest

from compjax.core import compiling


@pytest.mark.slow
def test_a_stage_keeps_recent_programs_and_frees_the_rest(compilations):
    double = compiling.stage("glue")(lambda x: 2 * x)

    def alive():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    before, most = alive(), compiling._MOST_PROGRAMS
    for length in range(2 * most):
        double(np.ones(length))
    assert alive() <= before + most + 8
    compilations.clear()
    assert (double(np.ones(length)).sum().item(), compilations.count("jit(<lambda>)")) == (
        2 * length,
        0,
    )
