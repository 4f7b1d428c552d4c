"""Front ends beyond grey gradients: colour, logarithms, and functions of one's own."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import staged

import compjax as cj
from compjax import inference
from compjax.templates import FrontEnd, PoseGrid

PHOTO = staged.PHOTOS[2][:64, :64].astype(float)
COLORED = np.stack([PHOTO, PHOTO.T, PHOTO[::-1]], axis=-1)


def powers(picture):
    return jnp.stack([picture, picture**2], axis=-1)


def mixture_through(front):
    templates = np.random.default_rng(0).random((1, 3, 3, front.channels))
    return replace(cj.TemplateMixture.from_templates(templates, PoseGrid((3, 3))), front_end=front)


def test_each_colour_is_seen_as_a_grey_picture_would_be():
    found = FrontEnd(0, stride=2, color=True)(COLORED, contrast=1.0)
    grey = FrontEnd(0, stride=2)(np.moveaxis(COLORED, -1, 0), contrast=1.0)
    np.testing.assert_allclose(found, np.moveaxis(grey[..., 0], 0, -1), atol=1e-5)


def test_a_grey_front_end_takes_a_colour_picture_for_one_picture():
    for front in (FrontEnd(0, stride=2), inference.fit_front_end(powers, [PHOTO])):
        np.testing.assert_allclose(front(COLORED), front(COLORED.mean(axis=-1)), atol=1e-6)


def test_the_logarithm_takes_out_uneven_light():
    lit = np.stack([PHOTO, PHOTO * np.geomspace(1, 0.2, 64)])
    lit[:, 0, 0] = 0
    plain, log = (np.corrcoef(FrontEnd(0, log=x)(lit).reshape(2, -1))[0, 1] for x in (False, True))
    assert 1 - log < (1 - plain) / 2


def test_a_function_s_features_are_whitened_by_their_covariance_plus_its_mean():
    front = inference.fit_front_end(powers, [PHOTO])
    raw = np.asarray(powers((PHOTO - PHOTO.min()) / np.ptp(PHOTO))).reshape(-1, 2)
    variances = np.linalg.eigvalsh(np.cov(raw.T))[::-1]
    found = np.cov(front(7 * PHOTO + 3).reshape(-1, 2).T)
    np.testing.assert_allclose(
        found, np.diag(variances / (variances + variances.mean())), atol=1e-3
    )


def test_a_function_is_passed_again_at_load_and_recognised():
    path = Path(__file__).parents[1] / "fixtures/function_mixture_v2.cjx"
    loaded = cj.load(path, front_end=powers).front_end
    fresh = inference.fit_front_end(powers, [PHOTO], stride=4)
    np.testing.assert_allclose(abs(loaded(PHOTO)), abs(fresh(PHOTO)), atol=1e-3)
    with pytest.raises(ValueError, match="the function 'powers'; pass that to `load`"):
        cj.load(path)
    for other in (lambda x: powers(1 - x), lambda x: powers(x[::-1])):
        with pytest.raises(ValueError, match="not the function 'powers'"):
            cj.load(path, front_end=other)
    assert cj.load(path, attributes=False).front_end.name == "powers"


@pytest.mark.parametrize(
    ("function", "message"),
    [(jnp.ravel, "row, column, feature"), (jnp.log, "infinite"), (jnp.ones_like, "the same")],
)
def test_a_function_that_cannot_serve_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        inference.fit_front_end(function, [PHOTO])


@pytest.mark.slow
def test_a_grammar_s_evidence_has_a_slope_in_its_function_s_parameters():
    def grammar(power):
        function = jax.tree_util.Partial(lambda p, x: powers((x + 0.1) ** p), power)
        return replace(front, function=function)

    front = inference.fit_front_end(powers, [PHOTO], stride=4)
    leaves, structure = jax.tree.flatten(
        cj.Grammar({"a": cj.Terminal(mixture_through(grammar(1.5)))})
    )
    index = next(i for i, x in enumerate(leaves) if np.ndim(x) == 0 and x == 1.5)

    def evidence(power):
        own = jax.tree.unflatten(structure, [*leaves[:index], power, *leaves[index + 1 :]])
        return own.log_ratio(PHOTO[None])[0]

    slope = float(evidence(1.52) - evidence(1.48)) / 0.04
    assert abs(slope) > 0.01
    assert float(jax.grad(evidence)(1.5)) == pytest.approx(slope, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["color", "bandpass", powers])
def test_templates_learn_and_scan_through_any_front_end(key, kind):
    tint = [1, 0.5, 0.2] if kind == "color" else [1]
    threes = staged.DIGITS[staged.LABELS == 3][:12, ..., None] * tint
    model = inference.fit_templates(key, threes, 1, (24, 24), front_end=kind, progress=False).model
    picture = 0.05 * np.random.default_rng(0).random((70, 80, len(tint)))
    picture[30:58, 10:38] += threes[0]
    (found,) = model.scan(picture)
    row, column = np.unravel_index(found.log_ratio.argmax(), found.log_ratio.shape)
    assert (found.rows[row], found.columns[column]) == pytest.approx((43.5, 23.5), abs=3)
