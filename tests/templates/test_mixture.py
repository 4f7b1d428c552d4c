from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import twin
from scipy import ndimage, stats

from compjax import TemplateMixture
from compjax.templates import BetaLaw, ExponentialLaw, PoseGrid, sample_window

RING = np.hypot(*(np.indices((5, 5)) - 2)) < 2.5
CASES = {
    "series": (PoseGrid((6,), (0.8, 1.5), subpixel=3), [(17,), (8,)], {}),
    "poses": (PoseGrid((4, 5), (1, 1.4), (-20, 10)), [(9, 11), (6, 7), (31, 8)], {}),
    "masked colour": (PoseGrid((5, 5), subpixel=2, mask=RING), [(7, 8, 3)], {"null": "sphere"}),
    "volume": (PoseGrid((3, 3, 2), (1.2,), (0, 30)), [(5, 6, 5)], {"law": BetaLaw(4.0, 2.0)}),
}


def uneven_model(grid, channels=(), **options):
    rng = np.random.default_rng(0)
    model = TemplateMixture.from_templates(
        rng.normal(size=(2, *grid.shape, *channels)), grid, **options
    )
    return replace(
        model,
        weights=jnp.array([0.3, 0.7]),
        scale_weights=jnp.asarray(rng.dirichlet(np.ones(len(grid.scales)), 2)),
        rotation_weights=jnp.asarray(rng.dirichlet(np.ones(len(grid.rotations)), 2)),
        law=jax.tree.map(lambda x: x * jnp.array([1, 1.5]), model.law),
    )


@pytest.mark.parametrize("case", CASES)
def test_scores_poses_and_posterior_match_enumeration(case):
    grid, sizes, options = CASES[case]
    model = uneven_model(grid, sizes[0][grid.ndim :], **options)
    images = [np.random.default_rng(1).normal(size=size) for size in sizes]
    pose, posterior = jax.device_get(model.align(images)), model.pose_posterior(images)
    for i, image in enumerate(images):
        table = twin.joint(model, image)
        total, best = twin.total(table), max(table, key=table.get)
        assert pose.score[i] == pytest.approx(total, abs=1e-3)
        found = (pose.template[i], pose.scale[i], pose.rotation[i], *pose.center[i])
        assert found == pytest.approx(best, abs=1e-5)
        assert pose.correlation[i] == pytest.approx(table[best][1], abs=1e-4)

        axes = [np.arange(2), posterior.scales, posterior.rotations, *posterior.centers]
        expected = np.zeros(posterior.probs.shape[1:])
        for values, (log_joint, _) in table.items():
            index = [np.abs(np.subtract(a, x)).argmin() for a, x in zip(axes, values, strict=True)]
            expected[*index] = np.exp(log_joint - total)
        np.testing.assert_allclose(posterior.probs[i], expected, rtol=5e-3, atol=1e-9)


@pytest.fixture(scope="module")
def model():
    return TemplateMixture.from_templates(twin.smooth_noise(0, (2, 6, 7)))


@pytest.fixture(scope="module")
def images(model):
    return twin.planted(0, 6 * np.asarray(model.templates), 6, (10, 12))[0].round()


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x / 255,
        lambda x: x.astype(np.uint8),
        lambda x: (x + 1e4).astype(np.float32),
        lambda x: x + 1e12,
        lambda x: x * 1e-30,
        lambda x: x.astype(np.int64),
        lambda x: x[..., None],
        jnp.asarray,
        list,
    ],
)
def test_gain_offset_and_type_do_not_matter(model, images, change):
    np.testing.assert_allclose(model.log_ratio(change(images)), model.log_ratio(images), rtol=1e-4)


def test_a_constant_image_has_correlation_zero(model):
    pose = model.align(np.full((6, 10, 12), 0.3))
    assert (pose.correlation == 0).all()
    assert pose.score[0] == pytest.approx(twin.log_ratio(model.law, 0, "gaussian", 0, 42), abs=1e-4)


def test_float64_is_accurate(float64):
    model = uneven_model(PoseGrid((4, 5), (1.2,)))
    image = np.random.default_rng(0).normal(size=(8, 9))
    expected = twin.total(twin.joint(model, image))
    assert model.log_ratio([image])[0] == pytest.approx(expected, abs=1e-10)


def test_log_ratio_passes_through_jit_vmap_and_grad(model, images):
    def total(rate, images):
        return replace(model, law=ExponentialLaw(jnp.full(2, rate))).log_ratio(images).sum()

    both = jax.jit(jax.vmap(jax.value_and_grad(total), (0, None)))
    values, slopes = jax.device_get(both(jnp.array([2.9, 3.0, 3.1]), images))
    assert values[1] == pytest.approx(float(model.log_ratio(images).sum()), rel=1e-4)
    assert slopes[1] == pytest.approx((values[2] - values[0]) / 0.2, rel=1e-2)


def test_new_sizes_and_counts_compile_nothing(model, compilations):
    rng = np.random.default_rng(0)
    stacks = [rng.random(shape) for shape in [(3, 22, 20), (5000, 19, 23), (1, 21, 21)]]
    on_device = jnp.asarray(rng.random((7, 20, 17)), np.float32)
    model.align([rng.random((21, 22)), rng.random((22, 23))])
    compilations.clear()
    for stack in (*stacks, on_device):
        assert model.align(stack).score.shape == (len(stack),)
    assert compilations == []


def test_crops_undo_the_pose():
    pattern = twin.smooth_noise(0, (1, 41, 41), blur=2)[0]
    grid = PoseGrid((11, 11), (1, 1.5), (-30, 0, 30))
    model = TemplateMixture.from_templates(pattern[None, 15:26, 15:26], grid)
    image = ndimage.rotate(ndimage.zoom(pattern, 61 / 41), 30, reshape=False)[12:44, 15:47]
    pose = model.align([image])
    assert (pose.scale[0], pose.rotation[0], *pose.center[0]) == (1.5, 30, 18, 15)
    assert twin.correlation(model.crops([image])[0], pattern[15:26, 15:26]) > 0.99


def test_a_sampled_window_has_the_asked_correlation_and_no_other_leaning(key):
    template = np.arange(8.0) ** 2
    windows = np.asarray(sample_window(key, template[None], jnp.full(3000, 0.6)))
    np.testing.assert_allclose([twin.correlation(w, template) for w in windows], 0.6, atol=1e-5)
    assert np.linalg.norm(windows.mean(axis=0)) == pytest.approx(0.6, abs=0.01)


def test_samples_follow_the_model(key):
    grid = PoseGrid((8, 8), (1, 1.3), (0, 40))
    model = uneven_model(grid, law=ExponentialLaw(20.0), null="sphere")
    pose, model = jax.device_get((model.align(model.sample(key, (800,), size=(18, 18))), model))
    first = np.asarray(pose.template == 0)
    assert first.mean() == pytest.approx(0.3, abs=0.05)
    assert (pose.scale[~first] == 1).mean() == pytest.approx(model.scale_weights[1, 0], abs=0.06)
    turned = (pose.rotation[~first] == 40).mean()
    assert turned == pytest.approx(model.rotation_weights[1, 1], abs=0.06)
    assert stats.kstest(1 - pose.correlation[~first], stats.expon(scale=1 / 30).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "no images"),
        (np.zeros((10, 12)), "batch axis"),
        ([np.zeros((9, 9)), np.zeros((9, 5))], "image 1: at 9x5 it is smaller than the template"),
        (np.where(np.arange(3)[:, None, None] < 2, np.ones((9, 9)), np.nan), "image 2: it has NaN"),
        (np.zeros((2, 9, 9, 3)), "3 channels"),
        (np.zeros((2, 9, 9), complex), "not real"),
        ([np.broadcast_to(0.0, (50000, 50000))], "over the limit"),
    ],
)
def test_bad_images_are_named(model, images, message):
    with pytest.raises(ValueError, match=message):
        model.align(images)
