"""The part-sharing experiment: is a dog easier to learn from other animals' parts?"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from compjax.andor import AndOrGraph
from compjax.andor.rules import Branch
from compjax.inference import fit_graph
from compjax.io.progress import progress_bar
from compjax.io.validation import check_key, whole_number
from compjax.models.animals.drawings import SLOTS
from compjax.models.animals.faces import OTHERS, face, structure

_EXAMPLES_OF_OTHERS = 64  # Enough to learn their parts well, so that only the dogs are scarce.


@dataclass(frozen=True, eq=False)
class LearningCurves:
    """The error of each way of learning, in every trial and at every number of examples.

    Attributes:
        noise: The probability that a bit of an example was flipped.
        sizes: The numbers of examples.
        errors: For "shared parts" and for "raw images", the error by trial and by size.
    """

    noise: float
    sizes: tuple[int, ...]
    errors: dict[str, Float[np.ndarray, "trial size"]]

    def __repr__(self) -> str:
        means = (f"{name} {x.mean(axis=0).round(3).tolist()}" for name, x in self.errors.items())
        return f"LearningCurves(noise {self.noise:g}, sizes {self.sizes}, {', '.join(means)})"


def part_sharing(
    key: PRNGKeyArray,
    noise: float = 0.1,
    *,
    sizes: Sequence[int] = (2, 4, 8, 16, 24, 32, 48, 64, 128),
    trials: int = 10,
    progress: bool = True,
) -> LearningCurves:
    """Learn the dog's graph from noisy dogs, out of "shared parts" and out of "raw images".

    Each trial first learns parts from 64 noisy faces of each other animal. They include some that
    no dog has. The error is that of the learned Boolean function on noise-free faces, of which half
    are dogs, and it is computed over all such faces.

    Args:
        key: A JAX random key.
        noise: The probability that a bit of an example flips, in 0..0.5.
        sizes: The numbers of dogs to learn from, each 2 or more.
        trials: How many times to repeat the experiment, with new examples.
        progress: Whether to show a progress bar.

    Returns:
        The error of both ways of learning, in every trial and at every size.
    """
    sizes = tuple(whole_number("each size", size, least=2) for size in sizes)
    if not sizes:
        raise ValueError("sizes must list one or more numbers of examples")
    whole_number("trials", trials)
    dog, raw = face("dog", noise), structure("dog")
    clean_dogs = _every_face(dog)
    clean_others = np.concatenate([_every_face(face(animal)) for animal in OTHERS])

    def error(graph: AndOrGraph) -> float:
        missed, mistaken = ~np.asarray(graph.accepts(clean_dogs)), graph.accepts(clean_others)
        return (missed.mean() + np.asarray(mistaken).mean()) / 2

    errors = {name: np.zeros((trials, len(sizes))) for name in ("shared parts", "raw images")}
    for trial in progress_bar(range(trials), desc="trials", show=progress):
        library_key, dog_key, fit_key = jax.random.split(
            jax.random.fold_in(check_key(key), trial), 3
        )
        library = _learn_parts(library_key, noise)
        shared = raw | {slot: (list(parts), raw[slot][1]) for slot, parts in library.items()}
        known = {name: [part] for parts in library.values() for name, part in parts.items()}
        dogs = np.asarray(dog.sample(dog_key, (max(sizes),)))
        for column, size in enumerate(sizes):
            from_parts = fit_graph(fit_key, dogs[:size], shared, known=known).model
            errors["shared parts"][trial, column] = error(from_parts)
            errors["raw images"][trial, column] = error(fit_graph(fit_key, dogs[:size], raw).model)
    return LearningCurves(noise, sizes, errors)


def _learn_parts(key: PRNGKeyArray, noise: float) -> dict[str, dict[str, Branch]]:
    """For each slot, the distinct parts that the other animals have there, by name."""
    names: dict[str, dict[Branch, str]] = {slot: {} for slot in SLOTS.values()}
    for animal, animal_key in zip(OTHERS, jax.random.split(key, len(OTHERS)), strict=True):
        sample_key, fit_key = jax.random.split(animal_key)
        examples = face(animal, noise).sample(sample_key, (_EXAMPLES_OF_OTHERS,))
        rules = fit_graph(fit_key, examples, structure(animal)).model.rules
        for slot in names:
            (part,) = rules.get(slot, [()])
            names[slot][part] = f"{animal}'s {slot}"
    return {slot: {name: part for part, name in parts.items()} for slot, parts in names.items()}


def _every_face(graph: AndOrGraph) -> Bool[np.ndarray, "face *shape"]:
    return np.asarray(graph.render(graph.backbone().interpretations()))
