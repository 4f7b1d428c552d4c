"""The parts of the default classifier, each against an answer that is known by construction."""

from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage, special

import compjax as cj
from compjax import models, plots
from compjax.models.classifier.exemplars import framing, matching, validation
from compjax.templates.bending import Spline, pixel_axes, prior_covariance

FIXTURE = Path(__file__).parents[2] / "fixtures/exemplars_v2.cjx"
DIGITS, LABELS = cj.datasets.digits()
MARGIN = [(0, 0), (6, 6), (6, 6)]  # Room for a digit to turn.


def textures(seed, shape, blur):
    noise = np.random.default_rng(seed).normal(size=shape)
    smooth = ndimage.gaussian_filter(noise, blur, axes=(1, 2))
    return smooth / smooth.std()


def blob(center, covariance):
    offsets = np.moveaxis(np.indices((61, 73)), 0, -1) - np.reshape(center, (1, 1, 2))
    return np.exp(-np.einsum("rca,ab,rcb->rc", offsets, np.linalg.inv(covariance), offsets) / 2)


def test_moments_take_out_place_size_and_slant():
    slant = np.array([[1, 0], [0.5, 1]])
    pictures = [blob((30, 36), 16 * np.eye(2)), blob((25, 44), 25 * slant @ slant.T)]
    moments = framing.Moments((61, 73), 4.0, 1.0, True)
    dark_on_light = [(9 - 5 * x)[..., None] for x in pictures]
    frames = 1 - framing.framed(dark_on_light, (24, 24), moments)[..., 0]
    squares = np.square(np.indices((24, 24)) - 11.5).sum(axis=0)
    round_ = np.exp(-squares / 2 / (12 / moments.extent) ** 2)
    np.testing.assert_allclose(frames[0, 0], round_, atol=0.03)
    assert np.abs(frames[1, 0] - round_).max() > 0.15
    np.testing.assert_allclose(frames[1, 1], round_, atol=0.06)
    fitted = framing.fit_moments(dark_on_light[:1], (61, 73), True)
    assert fitted.radius == pytest.approx(4, abs=0.1)
    assert framing.fit_moments(list(textures(0, (3, 20, 20, 1), 2)), (20, 20), True) is None


def marked(*marks):
    """A stem, and a square at each (row, column, side)."""
    picture = np.zeros((61, 73, 1))
    picture[25:45, 20:24] = 1
    for row, column, side in marks:
        picture[row : row + side, column : column + side] = 1
    return picture


DOT, SPECK = (15, 21, 3), (4, 60, 3)


@pytest.mark.parametrize(
    ("example", "mark", "counts"),
    [
        ((), SPECK, False),
        ((SPECK,), SPECK, False),
        ((), DOT, False),
        ((DOT,), DOT, True),
        ((), (4, 60, 6), True),
    ],
)
def test_a_mark_counts_if_it_is_large_or_as_near_as_those_of_the_examples(example, mark, counts):
    moments = framing.fit_moments([marked(), marked(*example)], (61, 73), True)
    plain, other = framing.framed([marked(), marked(mark)], (24, 24), moments)
    assert np.array_equal(plain, other) != counts


@pytest.mark.slow
def test_neither_a_speck_nor_copies_of_examples_change_the_probabilities(key, tmp_path):
    pages = np.pad(DIGITS[:40], [(0, 0), (14, 14), (14, 14)])
    specked = pages[20:].copy()
    specked[:, 3:6, 49:52] = specked.max(axis=(1, 2), keepdims=True)
    options = {"front_end": "gradients", "progress": False}
    model = models.fit_classifier(key, pages[:20], LABELS[:20], **options)
    expected = model.predict_proba(pages[20:])
    cj.save(tmp_path / "model.cjx", model)
    np.testing.assert_allclose(
        cj.load(tmp_path / "model.cjx").predict_proba(specked), expected, atol=1e-4
    )
    thrice = models.fit_classifier(key, pages[:20].repeat(3, 0), LABELS[:20].repeat(3), **options)
    np.testing.assert_allclose(thrice.predict_proba(pages[20:]), expected, atol=1e-4)


def test_the_true_class_is_never_the_only_one_to_lose_an_example():
    folds = validation.make_folds(np.random.default_rng(0), (3, 1, 2))
    assert sorted(folds.examples) == [0, 1, 2, 4, 5]
    starts = np.array([0, 3, 4])
    own = folds.hidden[np.arange(5), folds.truth] + starts[folds.truth]
    np.testing.assert_array_equal(own, folds.examples)
    assert (folds.hidden[:, 1] == -1).all()
    assert (folds.hidden[:, [0, 2]] >= 0).all()


def test_a_change_must_gain_more_than_chance_would():
    losses = np.ones(40)
    assert validation.is_better(losses - 0.2, losses)
    assert not validation.is_better(losses - 0.01, losses)
    assert not validation.is_better(losses - 0.2 + np.resize([3, -3], 40), losses)


@pytest.mark.parametrize("truth", [0.04, 0.15])
def test_the_temperature_of_simulated_labels_is_recovered(truth):
    rng, counts = np.random.default_rng(0), (1000,) * 4
    scores = rng.normal(size=(4000, 4)) * 2 * truth
    labels = (scores / truth + rng.gumbel(size=scores.shape)).argmax(axis=1)
    folds = validation.Folds(np.arange(4000), labels, np.zeros((4000, 4), int))
    assert validation.temperature_of(scores, folds, counts) == pytest.approx(truth, rel=0.1)


@pytest.mark.slow
def test_bending_undoes_a_smooth_warp_and_no_more():
    template, other = textures(0, (2, 20, 20, 3), 2)
    points = np.indices((20, 20)) + 2.0 * np.sin(np.indices((20, 20))[::-1] / 5)
    planes = [ndimage.map_coordinates(x, points, mode="reflect") for x in template.T.swapaxes(1, 2)]
    image = np.dstack(planes) / np.linalg.norm(planes)
    spline = Spline((20, 20), (4, 4))
    basis = np.kron(*spline.bases(pixel_axes((20, 20))))
    basis = basis @ np.linalg.cholesky(prior_covariance(spline))
    arguments = (image, np.stack([template, other]), np.stack([np.eye(2)] * 2), basis, 1.0)
    bent = matching.bend(*map(jnp.asarray, arguments), matching.Matching())
    same, different = np.tensordot(bent, image, 3)
    assert np.vdot(template, image) / np.linalg.norm(template) < 0.9
    assert same > 0.99
    assert different < 0.8


@pytest.mark.slow
def test_a_stored_model_gives_the_same_scores():
    stored = cj.load(FIXTURE)
    when_stored = [[3.023, 2.126], [1.125, 3.265]]
    np.testing.assert_allclose(stored.log_ratio(DIGITS[20:22]), when_stored, atol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counts": (2, 1)}, "shape of templates"),
        ({"moments": None}, "shape of templates"),
        ({"rotations": ()}, "number of rotations"),
    ],
)
def test_a_stored_model_must_agree_with_itself(change, message, tmp_path):
    cj.save(tmp_path / "spoiled.cjx", replace(cj.load(FIXTURE).model, **change))
    with pytest.raises(ValueError, match=message):
        cj.load(tmp_path / "spoiled.cjx")


@pytest.mark.slow
def test_any_angle_and_mirror_images(key):
    options = {"front_end": "gradients", "rotations": "any", "mirror": True, "progress": False}
    shapes = np.pad(DIGITS[[2, 3, 4, 8]], MARGIN)
    classifier = models.fit_classifier(key, shapes, range(4), **options)
    posed = [ndimage.rotate(x, 125, order=1) for x in (*shapes, *shapes[:, :, ::-1])]
    scores = classifier.log_ratio(posed)
    assert scores.argmax(axis=1).tolist() == [0, 1, 2, 3] * 2
    unmirrored = replace(classifier.model, mirror=False).log_ratio(posed[6:7])
    assert unmirrored[0, 2] < scores[6, 2] - 0.5

    unseen = np.pad(DIGITS[1000:1040][np.isin(LABELS[1000:1040], [2, 3, 4, 8])], MARGIN)
    turned = np.rot90(unseen[:, :, ::-1], axes=(1, 2))
    assert np.mean(classifier.predict(turned) == classifier.predict(unseen)) > 0.8


@pytest.mark.slow
def test_color_is_chosen_where_only_color_tells(key):
    labels = np.arange(40) % 2
    # Both classes have the same grey levels, under opposite patterns of red and green.
    hues = (2 * labels - 1)[:, None, None, None] * textures(1, (1, 16, 16, 1), 2) * [1, -1, 0]
    images = textures(2, (40, 16, 16, 1), 2) + hues
    classifier = models.fit_classifier(key, images[:20], labels[:20], progress=False)
    assert classifier.front_end.name == "color"
    np.testing.assert_array_equal(classifier.predict(images[20:]), labels[20:])
    assert len(plots.classes(classifier).images) == 16


@pytest.mark.slow
def test_a_function_is_a_front_end_and_is_passed_again_at_load(key, tmp_path):
    def slopes(picture):
        return jnp.stack(jnp.gradient(picture), axis=-1)

    classifier = models.fit_classifier(key, DIGITS[:2], [0, 1], front_end=slopes, progress=False)
    assert "on slopes" in repr(classifier)
    cj.save(tmp_path / "own.cjx", classifier)
    loaded = cj.load(tmp_path / "own.cjx", front_end=slopes)
    assert loaded.predict(DIGITS[[10, 11, 20, 21]]).tolist() == [0, 1, 0, 1]


@pytest.mark.slow
def test_more_classes_than_are_bent(key):
    count = matching.Matching().bent_classes + 5
    images = textures(0, (count, 16, 16), 1)
    classifier = models.fit_classifier(key, images, range(count), front_end="pixels")
    scores = classifier.log_ratio(images + 0.5 * textures(1, images.shape, 0))
    assert scores.argmax(axis=1).tolist() == list(range(count))
    assert np.isfinite(special.log_softmax(scores, axis=1)).all()


@pytest.mark.slow
def test_the_numbers_of_framing_and_matching_are_in_the_file(tmp_path):
    usual = cj.load(FIXTURE).model
    for change in (
        {"matching": matching.Matching(least_residual=0.2)},
        {"moments": replace(usual.moments, extent=1.5)},
    ):
        cj.save(tmp_path / "other.cjx", replace(usual, **change))
        scores = cj.load(tmp_path / "other.cjx").log_ratio(DIGITS[20:22])
        assert np.abs(scores - usual.log_ratio(DIGITS[20:22])).max() > 0.3
