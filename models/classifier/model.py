"""Deciding by likelihood: a model for each class, and the class whose model explains most."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from scipy import special

from compjax.core.images import Arrays, Images, check_channels_last, check_images, indexable
from compjax.core.randomness import host_generator
from compjax.front_ends.base import AbstractFrontEnd
from compjax.front_ends.registry import FrontEndOption, channels_for
from compjax.io.conversion import as_images, as_labels
from compjax.io.geometry import VoxelAxes
from compjax.io.progress import progress_bar
from compjax.io.schema import check_length, check_shape
from compjax.io.storage import storable
from compjax.io.validation import check_key, whole_number
from compjax.models.classifier.exemplars import Exemplars, fit_exemplars
from compjax.models.classifier.movable_parts import MovableParts
from compjax.models.classifier.temperature import fit_temperature
from compjax.models.classifier.whole_templates import fit_whole_templates
from compjax.templates import ImageError, TemplateMixture
from compjax.templates.scans import as_pictures, usual_axes_of

# For the temperature of whole templates: what is held out, and what serves if nothing can be.
_HELD_OUT_SHARE = 0.25
_MOST_HELD_OUT = 500
_USUAL_TEMPERATURE = 60.0
_EXEMPLAR_OPTIONS = ("front_end", "rotations", "mirror")


@storable("classifier")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Classifier:
    """A generative model of each class. All classes are taken to be equally likely.

    Attributes:
        classes: The labels, in the order of the columns of `predict_proba`.
        model: The examples as templates that bend, or a mixture of whole templates for each class.
            A file of format 1 may hold grids of movable parts.
        temperature: What log-ratios are divided by to give probabilities. Pixels are far from
            independent, so without it the classifier would be too sure.
        voxel_axes: If its examples are 2-D scans, the frame that scans are brought to. Whole
            templates hold their own.
    """

    classes: tuple[Any, ...] = field(metadata={"static": True})
    model: tuple[TemplateMixture, ...] | Exemplars | MovableParts
    temperature: float
    voxel_axes: VoxelAxes | None = field(default=None, metadata={"static": True})

    @property
    def front_end(self) -> AbstractFrontEnd | None:
        """The front end that images pass through; None for whole templates of plain pixels."""
        if isinstance(self.model, MovableParts):
            return self.model.grammar.front_end
        return (self.model[0] if isinstance(self.model, tuple) else self.model).front_end

    def log_ratio(self, images: Images) -> Float[np.ndarray, "image class"]:
        """Score each image under each class.

        Args:
            images: An array with a leading batch axis, a list of images of any sizes, or a path.

        Returns:
            The log-likelihood ratios up to one factor, with a column for each of `classes`.
        """
        if not isinstance(self.model, tuple):
            return self.model.log_ratio(as_pictures(images, self.voxel_axes))
        first = self.model[0]
        arrays = indexable(images, first.poses.ndim, first.image_channels)
        if isinstance(arrays, Sequence):
            arrays = list(arrays)  # So that files are read once, and not for each class.
        return np.column_stack([mixture.log_ratio(arrays) for mixture in self.model])

    def predict_proba(self, images: Images) -> Float[np.ndarray, "image class"]:
        """The probability of each class for each image.

        Args:
            images: An array with a leading batch axis, a list of images of any sizes, or a path.

        Returns:
            The softmax of `log_ratio / temperature`, with a column for each of `classes`.
        """
        return special.softmax(self.log_ratio(images).astype(float) / self.temperature, axis=1)

    def predict(self, images: Images) -> np.ndarray:
        """Classify images.

        Args:
            images: An array with a leading batch axis, a list of images of any sizes, or a path.

        Returns:
            The most probable label of each image, as a 1-D array.
        """
        plain = len(set(map(type, self.classes))) == 1 and np.isscalar(self.classes[0])
        labels = np.array(self.classes) if plain else np.fromiter(self.classes, object)
        return labels[self.log_ratio(images).argmax(axis=1)]

    def _check_stored(self) -> None:
        if isinstance(self.model, Exemplars):
            check_length("classes", self.classes, len(self.model.counts))
        elif isinstance(self.model, MovableParts):
            check_length("classes", self.classes, sum(map(str.isdecimal, self.model.grammar.kinds)))
        else:
            check_length("classes", self.classes, len(self.model))
            for mixture in self.model:
                shape = (len(mixture.templates), *self.model[0].templates.shape[1:])
                check_shape("a class's templates", mixture.templates, shape)

    def __repr__(self) -> str:
        how = "movable parts" if isinstance(self.model, MovableParts) else "whole templates"
        if isinstance(self.model, Exemplars):
            how = "bending templates" if self.model.bending else "rigid templates"
        how += f" on {self.front_end.name}" if self.front_end else ""
        listing = ", ".join(map(repr, self.classes[:10])) + ", ..." * (len(self.classes) > 10)
        return f"Classifier({how}; classes {listing})"


def fit_classifier(
    key: PRNGKeyArray,
    images: Images,
    labels: Sequence[Hashable] | np.ndarray,
    *,
    method: Literal["exemplars", "whole"] = "exemplars",
    front_end: FrontEndOption = None,
    rotations: Sequence[float] | Literal["any"] = (0.0,),
    mirror: bool = False,
    temperature: float | None = None,
    progress: bool = True,
    **options: Any,
) -> Classifier:
    """Learn a model of each class from labelled images; one example a class is enough.

    Args:
        key: The source of randomness.
        images: An array with a leading batch axis, or a list of arrays of different sizes.
        labels: One for each image: numbers, text, or anything else that can key a dict. Numbers,
            text, bytes and tuples of those can also be saved.
        method: "exemplars" bends the examples to a 2-D picture, and explains each part of it by the
            example that fits best there. Their framing, resolution and stiffness are chosen by
            cross-validation. "whole" gives each class a mixture of whole templates, fitted by EM,
            and also takes series and volumes.
        front_end: A front end, or a name or a function as `inference.fit_front_end` takes. By
            default it is the best of "gradients", "bandpass", "pixels" and "color"; whole
            templates then have none.
        rotations: The angles at which an object may lie, in degrees, or "any".
        mirror: Whether an object may also be the mirror image of its class.
        temperature: See `Classifier`. By default it is fitted to examples that are held out.
        progress: Show a progress bar on standard error.
        **options: Only for "whole", those of `inference.fit_templates`, such as `scales`. By
            default `n_templates` is up to 8 a class, and `shape` is seven eighths of the smallest
            image.

    Returns:
        The classifier. Its `front_end` and its `repr` say which front end it has.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> classifier = models.fit_classifier(key, digits[:10], labels[:10])
        >>> classifier.predict_proba(digits[50:60]).shape
        (10, 10)
    """
    if temperature is not None and not 0 < temperature < np.inf:
        raise ValueError(f"temperature must be above 0, not {temperature}")
    check_key(key)
    options |= {"front_end": front_end, "rotations": rotations, "mirror": mirror}
    images = _checked_examples(images, method, options)
    classes, codes = _encode(labels, len(images))
    held = np.zeros(len(codes), bool)
    if temperature is None and method == "whole":  # Exemplars hold out their own.
        share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(codes))
        held = _stratified(host_generator(key), codes, share)
    # A second classifier, which has not seen the held-out images, serves only for the temperature.
    subsets = [np.ones_like(held), ~held] if held.any() else [~held]
    keys = [key] * len(subsets)
    classifier, *second = _fit_each(keys, images, codes, subsets, method, progress, options)
    if second:
        unseen = [images[index] for index in np.flatnonzero(held).tolist()]
        seen, total = (np.median(np.bincount(x)) for x in (codes[~held], codes))
        temperature = fit_temperature(second[0].log_ratio(unseen), codes[held], seen, total)
    return replace(
        classifier, classes=classes, temperature=float(temperature or classifier.temperature)
    )


def half_splits(
    key: PRNGKeyArray,
    images: Images,
    labels: Sequence[Hashable] | np.ndarray,
    *,
    splits: int = 50,
    progress: bool = True,
    **options: Any,
) -> Float[np.ndarray, " split"]:
    """Zhang's protocol: train on a random half of each class and test on the rest, many times.

    Args:
        key: The source of randomness.
        images: An array with a leading batch axis, or a list of arrays of different sizes.
        labels: One for each image. Every class needs two images or more.
        splits: The number of random splits.
        progress: Show a progress bar on standard error.
        **options: For `fit_classifier`.

    Returns:
        Each split's balanced accuracy, the mean over the classes of the share classified rightly.
    """
    check_key(key)
    options.pop("temperature", None)  # It changes no decision.
    method = options.pop("method", "exemplars")
    images = _checked_examples(images, method, options)
    classes, codes = _encode(labels, len(images))
    if np.bincount(codes).min() < 2:
        raise ValueError(f"class {classes[np.bincount(codes).argmin()]!r} has only one image")
    keys = list(jax.random.split(key, whole_number("splits", splits)))
    tests = [_stratified(host_generator(split_key), codes, 0.5) for split_key in keys]
    classifiers = _fit_each(keys, images, codes, [~x for x in tests], method, progress, options)
    accuracies = []
    for tested in progress_bar(tests, "splits", show=progress):
        unseen = [images[index] for index in np.flatnonzero(tested).tolist()]
        right = next(classifiers).predict(unseen) == codes[tested]
        accuracies.append(np.mean(np.bincount(codes[tested], right) / np.bincount(codes[tested])))
    return np.array(accuracies)


def image_form(classifier: Classifier) -> tuple[int, bool]:
    """The number of spatial axes of a classifier's images, and whether to read them in colour."""
    if isinstance(classifier.model, tuple):
        first = classifier.model[0]
        return first.poses.ndim, first.image_channels in (3, "color")
    return 2, bool(classifier.front_end and classifier.front_end.color)


def _fit_each(
    keys: Sequence[PRNGKeyArray],
    images: Arrays,
    codes: Int[np.ndarray, " image"],
    subsets: Sequence[np.ndarray],
    method: str,
    progress: bool,
    options: dict[str, Any],
) -> Iterator[Classifier]:
    """A classifier of the codes for each key, from the images on which its subset is true."""
    classes = tuple(range(codes.max() + 1))
    groups = [[np.flatnonzero(subset & (codes == code)) for code in classes] for subset in subsets]
    if method == "whole":
        ndim = _spatial_axes(images) if options.get("shape") is None else len(options["shape"])
        for mixtures in fit_whole_templates(
            keys, images, groups, ndim, progress=progress, **options
        ):
            yield Classifier(classes, mixtures, _USUAL_TEMPERATURE)
        return
    voxel_axes = usual_axes_of([images], 2)
    images = as_pictures(images, voxel_axes)
    for key, own in zip(keys, groups, strict=True):
        examples = [[np.atleast_3d(images[index]) for index in group.tolist()] for group in own]
        model, temperature = fit_exemplars(key, examples, progress=progress, **options)
        yield Classifier(classes, model, temperature, voxel_axes)


def _checked_examples(images: Images, method: str, options: dict[str, Any]) -> Arrays:
    """Images to learn from, read and checked. Colour is kept if a front end may see it."""
    if method not in ("exemplars", "whole"):
        raise ValueError(f'method must be "exemplars" or "whole", not {method!r}')
    if method == "exemplars" and (others := [x for x in options if x not in _EXEMPLAR_OPTIONS]):
        raise ValueError(
            f'method="exemplars" takes no {others[0]}; leave it out, or for whole templates and '
            'the options of fit_templates, pass method="whole"'
        )
    shape, front_end = options.get("shape"), options.get("front_end")
    channels = "color" if front_end is None and method == "exemplars" else channels_for(front_end)
    arrays = as_images(images, 2 if shape is None else len(shape), channels)
    arrays = list(arrays) if isinstance(arrays, Sequence) else arrays
    if shape is not None:  # Whole templates take any number of channels.
        first = np.shape(arrays[0]) if len(arrays) else ()
        check_images(arrays, len(shape), math.prod(first[len(shape) :]))
        return arrays
    ndim = _spatial_axes(arrays)
    if ndim == 3:  # Thin volumes look like this too, and `shape` tells them apart.
        check_channels_last(np.shape(arrays[0]))
    check_images(arrays, ndim)
    if ndim != 2 and method == "exemplars":
        raise ValueError('exemplars are 2-D pictures; for series or volumes, pass method="whole"')
    return arrays


def _spatial_axes(images: Arrays) -> int:
    """Without a shape to tell, a third axis of up to four values is colour."""
    sides = np.shape(images[0]) if len(images) else (1, 1)
    return 2 if len(sides) == 3 and sides[-1] <= 4 else int(np.clip(len(sides), 1, 3))


def _encode(labels: Any, count: int) -> tuple[tuple[Any, ...], Int[np.ndarray, " image"]]:
    """The distinct labels, and each image's index among them."""
    values = as_labels(labels)
    if len(values) != count:
        raise ValueError(f"there are {count} images but {len(values)} labels")
    for index, value in enumerate(values):
        if not isinstance(value, Hashable) or value != value:
            raise ImageError(index, f"{value!r} cannot be a label")
    classes = list(dict.fromkeys(values))
    with suppress(TypeError):  # Labels of several types have no order but that of their arrival.
        classes = sorted(classes)
    if len(classes) < 2:
        raise ValueError("a classifier needs images of two classes or more")
    code_of = {label: code for code, label in enumerate(classes)}
    return tuple(classes), np.array([code_of[value] for value in values])


def _stratified(rng: np.random.Generator, codes: np.ndarray, share: float) -> np.ndarray:
    """True for a random `share` of each class: at least one image, but never its only one."""
    chosen = np.zeros(len(codes), bool)
    for code, count in enumerate(np.bincount(codes)):
        taken = min(max(int(share * count), 1), count - 1)
        chosen[rng.choice(np.flatnonzero(codes == code), taken, replace=False)] = True
    return chosen
