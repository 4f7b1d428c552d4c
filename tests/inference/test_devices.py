import re
from functools import partial

import jax
import numpy as np
import pytest

from compjax import TemplateMixture
from compjax.inference import em_step
from compjax.inference.devices import device_mesh
from compjax.inference.templates.resident import Resident, map_fits
from compjax.io.lazy import in_threads, read_ahead
from compjax.templates import Bending, BetaLaw, PoseGrid
from compjax.templates.packing import pack
from compjax.templates.pose_search import GRID_SUM

RNG = np.random.default_rng(0)
IMAGES, TEMPLATES = RNG.random((5, 9, 10, 1)), RNG.random((2, 5, 6))


def plain():
    return TemplateMixture.from_templates(TEMPLATES)


def posed_step():
    model = TemplateMixture.from_templates(TEMPLATES, PoseGrid((5, 6), (1.2,)), BetaLaw(5.0, 1.0))
    return em_step, model, model.pack(IMAGES)


def sharded_step():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("images",))
    return em_step, plain(), pack(IMAGES, plain().poses, 2, mesh)


def fits_side_by_side():
    batches = Resident.of(plain(), [IMAGES, IMAGES[:3]], [0, 1], None).batches
    models = jax.tree.map(lambda x: np.stack([x, x]), plain())
    return partial(map_fits, em_step, width=2), models, np.arange(2), batches


def volumes():
    model = TemplateMixture.from_templates(RNG.random((2, 3, 12, 12)))
    return GRID_SUM.align_batch, model, *model.pack(RNG.random((2, 4, 13, 13)))


def bending_step():
    grid, bending = PoseGrid((5, 6), rotations="any", mirror=True), Bending.for_shape((5, 6))
    model = TemplateMixture.from_templates(TEMPLATES, grid, bending=bending)
    return em_step, model, model.pack(IMAGES)


@pytest.mark.parametrize(
    "kernel", [posed_step, sharded_step, fits_side_by_side, volumes, bending_step]
)
def test_kernels_lower_for_cuda_and_tpu_in_exact_float32(kernel):
    function, *arguments = kernel()
    # Export refuses a call back to the host, and any operation that a platform lacks.
    text = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments).mlir_module()
    assert not re.search(r"[x<]f64>", text)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products or "stablehlo.fft" in text
    assert [line for line in products if "HIGHEST" not in line] == []


@pytest.mark.parametrize("threaded", [in_threads, lambda *x: read_ahead(map(*x))])
def test_worker_threads_keep_the_default_device(threaded):
    device = jax.devices("cpu")[-1]
    with jax.default_device(device):
        assert list(threaded(lambda _: jax.default_device.value, range(3))) == [device] * 3


@pytest.mark.parametrize(
    ("devices", "message"),
    [(0, "from 1 to"), (10**6, "from 1 to"), ("gpu", 'must be "all"'), ([], 'must be "all"')],
)
def test_bad_devices_are_refused(devices, message):
    with pytest.raises(ValueError, match=message):
        device_mesh(devices)
