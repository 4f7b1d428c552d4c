"""What users hand to the public calls does what they meant, or gets an error that names it."""

import inspect
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import ExifTags, Image
from release import interface, questions, release_0_1

import compjax as cj
from compjax import distributions, inference, models, plots
from compjax.core.images import check_picture
from compjax.io.conversion import as_image, as_images, as_labels

INPUTS = release_0_1.RECORD.inputs
DIGITS, STAGE = INPUTS["unseen digits"], INPUTS["stages"][0]
KEY = jax.random.key(0)
load = cache(release_0_1.RECORD.load)
pytestmark = pytest.mark.usefixtures("quick_compilation")


class Tensor:
    """Like PyTorch's: hashed by identity, and no array while it has a gradient."""

    def __init__(self, values, has_gradient=True):
        self.values, self.has_gradient = np.asarray(values), has_gradient
        self.ndim = self.values.ndim

    def __len__(self):
        return len(self.values)

    def __array__(self, dtype=None, copy=None):
        if self.has_gradient:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        return self.values

    def detach(self):
        return Tensor(self.values, has_gradient=False)

    def cpu(self):
        return self


def in_color(images):
    return np.stack([images] * 3, axis=-1)


def fit(images, **options):
    return inference.fit_templates(KEY, images, 1, (8, 8), **options)


TAKE_STACKS = {
    "align": lambda x: load("masked_mixture").align(x),
    "align with a front end": lambda x: load("gradient_mixture").align(x),
    "pose_posterior": lambda x: load("masked_mixture").pose_posterior(x),
    "crops": lambda x: load("masked_mixture").crops(x),
    "whole classifier": lambda x: load("whole_classifier").predict(x),
    "parts classifier": lambda x: load("parts_classifier").predict(x),
    "background": lambda x: load("background").log_ratio(x),
    "fit_templates": fit,
    "fit with a front end": partial(fit, front_end=cj.templates.FrontEnd()),
    "refine_templates": lambda x: inference.refine_templates(load("posed_mixture"), x),
    "choose_n_templates": lambda x: inference.choose_n_templates(KEY, x, [1], (8, 8)),
    "calibrate": lambda x: inference.calibrate(load("masked_mixture"), x),
    "fit_front_end": lambda x: inference.fit_front_end("whiten", x),
    "fit_background": lambda x: models.fit_background(KEY, x),
    "fit_classifier": lambda x: models.fit_classifier(KEY, x, np.arange(len(x)) % 2),
    "fit whole": lambda x: models.fit_classifier(
        KEY, x, np.arange(len(x)) % 2, method="whole", shape=(8, 8)
    ),
    "half_splits": lambda x: models.half_splits(KEY, x, np.arange(len(x)) % 2),
    "fit_detector": lambda x: models.fit_detector(KEY, x),
    "fit_inspector": lambda x: models.fit_inspector(KEY, x),
    "fit_landmarks": lambda x: models.fit_landmarks(KEY, x, {"a": np.ones((len(x), 2))}),
    "fit_reader": lambda x: models.fit_reader(KEY, x, ["47"] * len(x)),
    "gabor_sketches": cj.andor.gabor_sketches,
    "scatter": partial(cj.datasets.scatter, KEY),
    "plots.aligned": lambda x: plots.aligned(load("masked_mixture"), x),
}
TAKE_PICTURES = {
    "scan": lambda x: load("masked_mixture").scan(x),
    "scan with a front end": lambda x: load("gradient_mixture").scan(x),
    "parse": lambda x: inference.parse(load("grammar"), x),
    "sample_parses": lambda x: inference.sample_parses(KEY, load("grammar"), x),
    "detector": lambda x: load("detector").parse(x),
    "reader": lambda x: load("reader").parse(x),
    "plots.parse": lambda x: plots.parse(cj.scenes.Parse((), (), STAGE.shape), x),
}


@pytest.mark.parametrize("call", TAKE_STACKS)
@pytest.mark.parametrize(
    ("images", "message"),
    [
        (DIGITS[:, None], "channels first"),
        (np.moveaxis(in_color(DIGITS), -1, 1), "channels first"),
        (list(np.moveaxis(in_color(DIGITS), -1, 1)), "channels first"),
        (in_color(STAGE), "colour"),
    ],
    ids=["N1HW", "N3HW", "list of 3HW", "HW3"],
)
def test_a_stack_in_another_layout_is_named(call, images, message):
    with pytest.raises(ValueError, match=message):
        TAKE_STACKS[call](images)


@pytest.mark.parametrize("call", TAKE_PICTURES)
@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (np.stack([STAGE] * 3), "channels first"),
        (np.stack([STAGE] * 3)[None], "channels first"),
        (np.stack([STAGE] * 5), "batch of 5"),
        (np.tile(DIGITS, (20, 1, 1)), "batch of 160"),
        (in_color(np.stack([STAGE] * 2)), "batch of 2"),
        ([STAGE, STAGE[1:]], "batch of 2"),
    ],
    ids=["3HW", "13HW", "NHW", "many small", "NHW3", "ragged list"],
)
def test_a_picture_in_another_layout_is_named(call, picture, message):
    with pytest.raises(ValueError, match=message):
        TAKE_PICTURES[call](picture)


@pytest.mark.parametrize("call", TAKE_STACKS)
@pytest.mark.parametrize("wrap", [lambda x: x, list], ids=["stack", "list"])
def test_a_call_that_cannot_honour_a_mask_refuses_it(call, wrap):
    with pytest.raises(ValueError, match="masked pixels"):
        TAKE_STACKS[call](wrap(np.ma.masked_equal(DIGITS, 0)))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: cj.templates.correlation(x[0].ravel(), x[1].data.ravel()),
        lambda x: cj.templates.project(x[0]),
        lambda x: load("grammar").log_ratio([list(x[0])]),
        lambda x: distributions.ObjectPicture(load("grammar"), x.shape[1:]).log_prob(x),
        lambda x: cj.andor.BernoulliMixture.from_templates(x.data, 0.1).score(list(x)),
        partial(cj.andor.BernoulliMixture.from_templates, noise=0.1),
        cj.TemplateMixture.from_templates,
        cj.templates.FrontEnd(),
        plots.sketches,
    ],
)
def test_a_call_on_plain_arrays_does_so_too(call):
    with pytest.raises(ValueError, match="masked pixels"):
        call(np.ma.masked_equal(1.0 * (DIGITS.mean() < DIGITS), 0))


def test_a_masked_picture_can_be_drawn():
    ax = TAKE_PICTURES["plots.parse"](np.ma.masked_greater(STAGE, STAGE.mean()))
    assert np.isfinite(ax.images[0].get_array()).all()


@pytest.mark.parametrize("call", ["scan", "scan with a front end", "reader"])
def test_a_call_on_one_picture_does_so_too(call):
    with pytest.raises(ValueError, match="masked pixels"):
        TAKE_PICTURES[call](np.ma.masked_greater(STAGE, STAGE.mean()))


@pytest.mark.parametrize("call", ["whole classifier", "parts classifier", "fit_detector"])
def test_a_batch_inside_a_list_and_a_tiny_colour_picture_are_named(call):
    with pytest.raises(ValueError, match="a batch of"):
        TAKE_STACKS[call]([DIGITS])
    with pytest.raises(ValueError, match="one colour picture"):
        TAKE_STACKS[call](in_color(DIGITS[0, ::4, ::4]))


@pytest.mark.slow
def test_one_picture_may_come_in_any_wrapping(tmp_path):
    Image.fromarray(STAGE).save(path := tmp_path / "stage.png")
    model = load("detector")
    (expected,) = model.parse(STAGE).objects
    wrapped = [STAGE[None], in_color(STAGE)[None], [STAGE], STAGE.tolist(), Tensor(STAGE[None])]
    wrapped += [path, str(path), cj.io.read_images(path), Image.fromarray(STAGE).convert("CMYK")]
    for picture in wrapped:
        (found,) = model.parse(picture).objects
        assert (*found.box, found.score) == pytest.approx((*expected.box, expected.score), abs=0.02)
    drawn = [
        x.get_array()
        for picture in (STAGE, path)
        for x in plots.parse(model.parse(STAGE), picture).images
    ]
    np.testing.assert_allclose(*drawn, atol=1e-6)


def test_many_channels_pass_if_the_model_has_them_or_they_look_like_bands():
    assert check_picture(np.ones((4, 9, 64)), [1], channels=64)[0].shape == (4, 9, 64)
    assert check_picture(np.ones((40, 50, 8)), [1])[0].shape == (40, 50, 8)


@pytest.fixture
def wrappings(tmp_path):
    """For each way of holding `DIGITS`, a function that gives them so."""
    pictures = list(map(Image.fromarray, DIGITS))
    paths = [tmp_path / f"{index}.png" for index in range(len(DIGITS))]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path)
    modes = ("L", "RGB", "RGBA", "LA", "P", "CMYK", "F", "I")
    return [
        lambda: tmp_path,
        lambda: paths,
        lambda: np.array(list(map(str, paths))),
        lambda: iter(paths),
        lambda: cj.io.read_images(tmp_path),
        lambda: cj.io.read_images(tmp_path, lazy=True),
        lambda: [x.convert(mode) for x, mode in zip(pictures, modes, strict=True)],
        lambda: [paths[0], pictures[1], *DIGITS[2:]],
        lambda: Tensor(DIGITS),
        lambda: list(map(Tensor, DIGITS)),
    ]


@pytest.mark.parametrize("name", ["whole_classifier", "parts_classifier"])
def test_a_model_scores_images_in_any_wrapping(name, wrappings):
    expected = load(name).log_ratio(DIGITS)
    for wrapped in wrappings:
        np.testing.assert_allclose(load(name).log_ratio(wrapped()), expected, rtol=1e-3)


def test_a_fit_takes_images_in_any_wrapping(wrappings):
    options = {"start": DIGITS[:1, 8:16, 8:16], "max_steps": 1}
    expected = fit(DIGITS, **options).model
    crops = expected.crops(DIGITS).reshape(len(DIGITS), -1)
    for wrapped in wrappings:
        found = fit(wrapped(), **options).model
        np.testing.assert_allclose(found.templates, expected.templates, atol=1e-3)
        same = cj.templates.correlation(found.crops(wrapped()).reshape(crops.shape), crops)
        np.testing.assert_allclose(same, 1, atol=1e-3)


def test_a_classifier_learns_from_a_folder_and_tensor_labels(wrappings):
    labels = [Tensor(label) for label in [0] * 4 + [7] * 4]
    options = {
        "method": "whole",
        "n_templates": 1,
        "start": DIGITS[:1, 2:26, 2:26],
        "max_steps": 2,
        "temperature": 1,
    }
    model = models.fit_classifier(KEY, wrappings[0](), labels, **options)
    assert model.classes == (0, 7)
    assert model.predict(DIGITS).tolist() == [0] * 4 + [7] * 4


@pytest.mark.parametrize(
    "labels", [Tensor([3, 5]), Tensor([[3], [5]]), jnp.array([3, 5]), [jnp.array(3), np.int8(5)]]
)
def test_labels_become_plain_numbers(labels):
    assert [(type(label), label) for label in as_labels(labels)] == [(int, 3), (int, 5)]


def test_a_pil_image_is_what_a_viewer_shows():
    palette = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette.putpalette([255, 255, 255, 255, 0, 0])
    np.testing.assert_allclose(as_image(palette), [[[1, 1, 1], [1, 0, 0]]])
    np.testing.assert_allclose(as_image(palette, channels=1), [[1, 0.299]], atol=1e-6)
    clear = Image.fromarray(np.array([[[0, 0], [0, 255]]], np.uint8))
    np.testing.assert_allclose(as_image(clear), [[1, 0]])
    np.testing.assert_allclose(as_image(clear, channels=3), in_color(np.array([[1, 0]])))
    sideways = Image.fromarray(STAGE)
    sideways.getexif()[ExifTags.Base.Orientation] = 6
    np.testing.assert_allclose(as_image(sideways), np.rot90(STAGE, -1) / 255, atol=1e-6)
    np.testing.assert_array_equal(as_images(Image.fromarray(STAGE))[0], STAGE)


def seeded_calls():
    """A call with the integer 3 as its key, for each public name that takes one."""
    backbone, prior, strings = load("backbone"), load("prior"), models.digit_strings()
    mixture, bits, sizes = load("masked_mixture"), INPUTS["bits"], (8, 8)
    world, constraints = models.roc.flat_world(2, 0.1), prior.constraints
    labels, drawn = np.arange(len(DIGITS)) % 2, {"key": 3, "draws": 10}
    examples = {"attribute": questions.left_state, "examples": [[1, 1, 1]], **drawn}
    window = distributions.TemplateWindow(np.eye(2, 8), mixture.law)
    owners = [backbone, prior, strings, world, mixture, mixture.law, window]
    owners += [load("posed_mixture").law, load("and_or_graph"), load("bernoulli_mixture")]
    owners.append(distributions.Interpretation(backbone))
    owners.append(distributions.ObjectPicture(load("grammar"), (20, 20)))
    calls = {f"{type(x).__name__}.sample": partial(x.sample, 3) for x in owners}
    methods = {
        "Constraint.from_examples": partial(
            cj.Constraint.from_examples, backbone, "pair", **examples
        ),
        "Detector.posterior": partial(models.Detector.posterior, None, 3, STAGE),
        "Landmarks.posterior": partial(models.Landmarks.posterior, None, 3, STAGE),
        "DigitStrings.interpret": partial(strings.interpret, 3),
        "Grammar.sample": partial(load("grammar").sample, 3, (30, 30)),
        "Reader.constrained": partial(load("reader").constrained, 3, []),
        "Grammar.sample_film": partial(load("grammar").sample_film, 3, (30, 30), 2, {}),
        "SceneModel.posterior": partial(load("detector").posterior, 3, STAGE),
        "SubtreeMoves.init": partial(inference.SubtreeMoves(backbone, np.zeros((3, 3))).init, 3, 0),
        "World.simulate": partial(world.simulate, 3, "parts"),
    }
    functions = [
        partial(inference.choose_n_templates, 3, DIGITS, [1], sizes),
        partial(inference.fit_grammar, 3, load("grammar"), DIGITS),
        partial(inference.grow_grammar, 3, DIGITS, sizes),
        partial(inference.fit_graph, 3, bits, {"root": ([0, 1, 2, 3], 2)}),
        partial(inference.fit_template_mixtures, 3, [DIGITS], 1, sizes),
        partial(inference.fit_templates, 3, DIGITS, 1, sizes),
        partial(inference.perturb, backbone, constraints, key=3),
        partial(inference.sample_parses, 3, load("grammar"), STAGE),
        partial(inference.two_round_em, 3, bits, 2),
        partial(inference.two_rounds, 3, bits, 2, 4),
        partial(models.fit_atlas, 3, DIGITS, DIGITS > 0),
        partial(models.fit_background, 3),
        partial(models.fit_classifier, 3, DIGITS, labels),
        partial(models.fit_detector, 3, DIGITS, DIGITS),
        partial(models.fit_inspector, 3, DIGITS),
        partial(models.fit_landmarks, 3, DIGITS, {"a": np.ones((8, 2))}, background=DIGITS),
        partial(models.fit_reader, 3, alphabet="47"),
        partial(models.fit_tracker, 3, STAGE, (9, 9, 20, 20)),
        partial(models.half_splits, 3, DIGITS, labels),
        partial(models.animals.part_sharing, 3),
        partial(plots.digit_strings, 3, strings),
        partial(cj.templates.sample_window, 3, np.arange(5.0), 0.5),
        partial(cj.bricks.one_pass, backbone, constraints, **drawn),
        partial(cj.bricks.one_step, backbone, constraints[0], **drawn),
        partial(cj.bricks.product_form, backbone, constraints, **drawn),
        partial(cj.bricks.limit_form, backbone, constraints, **drawn),
        partial(cj.bricks.tabulate, backbone, constraints, **drawn),
        partial(cj.datasets.scatter, 3, DIGITS),
    ]
    return calls | methods | {call.func.__name__: call for call in functions}


def test_an_integer_as_key_gets_a_hint_wherever_a_key_is_taken():
    takers = [
        name
        for name, call in interface.public_calls().items()
        if {"key", "rng_key"} & set(inspect.signature(call).parameters)
    ]
    calls = seeded_calls()
    assert set(takers) == set(calls)
    for call in calls.values():
        with pytest.raises(TypeError, match=r"key must be a JAX key.*pass jax\.random\.key\("):
            call()


def test_raw_keys_still_serve():
    law = load("posed_mixture").law
    raw = jax.random.PRNGKey(0)
    np.testing.assert_array_equal(
        [law.sample(raw), law.sample(np.asarray(raw))], [law.sample(KEY)] * 2
    )
