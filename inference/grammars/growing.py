"""A grammar's structure from unlabelled pictures: first its parts, and then their compositions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from compjax.core.images import Images, check_images
from compjax.core.randomness import host_generator
from compjax.front_ends.registry import FrontEndOption, channels_for
from compjax.inference.fit import Fit, Status
from compjax.inference.grammars.composing import Instance, Instances, PoissonModel, is_significant
from compjax.inference.grammars.dictionary import Dictionary, PictureStack
from compjax.inference.grammars.layouts import layouts_of, simplified
from compjax.inference.templates.front_ends import fit_front_end
from compjax.io.progress import progress_bar
from compjax.io.validation import size_text, whole_number
from compjax.scenes import Composition, Grammar, Part, Terminal
from compjax.templates import ExponentialLaw, PoseGrid, TemplateMixture
from compjax.templates.image_sizes import check_alignable

MAX_CELLS = 2**15  # In a picture. Every trial part is scored on all of them at once.

_HELD_OUT = 0.25  # More would test each addition better, and leave less to learn it from.
_FEWEST_PICTURES = 12  # Three are then held out, and a standard error needs a few.
_PATIENCE = 3  # Trial parts that may fail in a row, since each comes from a few random windows.
_ALWAYS = 0.98  # A part that is present this often was only ever missed by the matching.


def grow_grammar(
    key: PRNGKeyArray,
    pictures: Images,
    shape: Sequence[int],
    *,
    max_parts: int = 16,
    max_compositions: int = 32,
    front_end: FrontEndOption = None,
    progress: bool = True,
) -> Fit[Grammar]:
    """Find small parts that recur in unlabelled pictures, and the objects that they make up.

    A quarter of the pictures is held out. A part, and later a composition of two things that occur
    together more than by chance, is kept while it raises their likelihood. Objects are taken to be
    upright and of one size. `fit_grammar` can refine the result.

    Args:
        key: The source of randomness.
        pictures: Small ones, with a few objects each. A hundred or more are best.
        shape: The rows and columns of a part, in cells if there is a front end.
        max_parts: The most parts to find.
        max_compositions: The most pairs to join.
        front_end: A name or a function as `fit_front_end` takes, or its result.
        progress: Show a progress bar on standard error.

    Returns:
        The fit. Its `objective` is the mean log-ratio of the held-out pictures, with no parts and
        after each addition. Its status is `MAX_STEPS` if a limit ended the growth.

    Raises:
        ValueError: There are too few pictures, they are too large, or nothing recurs in them.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> grown = inference.grow_grammar(key, digits[:600], (10, 10), max_parts=8).model
        >>> "part 1" in grown.kinds
        True
        >>> ax = plots.grammar(grown)
    """
    rng, grid = host_generator(key), PoseGrid(tuple(np.ravel(shape).tolist()))
    limits = (
        whole_number("max_parts", max_parts),
        whole_number("max_compositions", max_compositions, 0),
    )
    front, cells = _cells(pictures, grid, front_end)
    stack = PictureStack.of([cells[x] for x in rng.permutation(len(cells))], grid.shape)
    n_training = round((1 - _HELD_OUT) * len(cells))
    poisson = PoissonModel(stack.places, side=min(grid.shape), n_training=n_training)

    with progress_bar(desc="parts, compositions", total=sum(limits), show=progress) as bar:
        dictionary, objective = _grow_parts(rng, stack, poisson, max_parts, bar.update)
        if not len(dictionary):
            raise ValueError(f"no pattern of {size_text(grid.shape)} recurs in these pictures")
        instances, n_merges = _matched(stack, dictionary, poisson)[0], 0
        merges = poisson.merges(instances, first_kind=max_parts)
        while n_merges < max_compositions and (merge := next(merges, None)):
            instances, gain = merge
            n_merges += 1
            objective.append(objective[-1] + gain)
            bar.update()
    n_cells = float(np.mean([x.shape[0] * x.shape[1] for x in cells]))
    grammar = _as_grammar(dictionary, simplified(instances, poisson.side), poisson, front, n_cells)
    limited = len(dictionary) == max_parts or n_merges == max_compositions
    status = Status.MAX_STEPS if limited else Status.CONVERGED
    return Fit(grammar, np.array(objective), len(objective) - 1, status)


def _cells(pictures: Images, grid: PoseGrid, option: FrontEndOption) -> tuple[Any, Any]:
    """The front end, and the pictures as it sees them."""
    if grid.ndim != 2:
        raise ValueError(f"shape must be a part's rows and columns, not {grid.shape}")
    cells: Any = check_images(pictures, 2, channels_for(option))
    if len(cells) < _FEWEST_PICTURES:
        raise ValueError(f"growing a grammar takes at least {_FEWEST_PICTURES} pictures")
    front = None if option is None else fit_front_end(option, cells)
    stride = front.stride if front else 1
    largest = np.max([x.shape[:2] for x in cells], axis=0) // stride
    if largest.prod() > MAX_CELLS:
        raise ValueError(
            f"pictures of {size_text(largest)} cells are over the limit of {MAX_CELLS:,}; "
            "cut them up, or pass a front end with a stride"
        )
    if front:
        blank = TemplateMixture.from_templates(np.zeros((1, *grid.shape, front.channels)), grid)
        cells = replace(blank, front_end=front).features(cells, whole=False)
    check_alignable(cells, grid, stride)
    return front, cells


def _grow_parts(
    rng: np.random.Generator, stack: PictureStack, poisson: PoissonModel, most: int, tick: Any
) -> tuple[Dictionary, list[float]]:
    """Greedy forward selection: the dictionary, and the held-out objective at each size."""
    training = stack.subset(np.arange(poisson.n_training))
    blank = np.zeros((most, *stack.shape, stack.cells.shape[-1]), np.float32)
    dictionary, objective, failures = Dictionary(blank, np.zeros(most, np.float32)), [0.0], 0
    scores = np.zeros(len(stack.cells) - poisson.n_training)
    while len(dictionary) < most and failures < _PATIENCE:
        trial = training.refit(dictionary.extended(training.propose(rng, dictionary)))
        own = _matched(stack, trial, poisson)[1][poisson.n_training :]
        failures += 1
        if is_significant(own - scores):
            dictionary, scores, failures = trial, own, 0
            objective.append(float(scores.mean()))
            tick()
    return dictionary, objective


def _matched(
    stack: PictureStack, dictionary: Dictionary, poisson: PoissonModel
) -> tuple[Instances, np.ndarray]:
    """The parts in each picture, and its log-ratio with them."""
    matches, _ = stack.match(dictionary)
    instances: Instances = [[] for _ in stack.cells]
    for picture, part, corner in zip(matches.picture, matches.part, matches.corner, strict=True):
        instances[picture].append(Instance(int(part), corner.astype(float)))
    evidence = np.bincount(matches.picture, matches.evidence, len(instances))
    return instances, evidence + poisson.log_probs(instances)


def _as_grammar(
    dictionary: Dictionary, instances: Instances, poisson: PoissonModel, front: Any, n_cells: float
) -> Grammar:
    layouts, rates = layouts_of(instances), poisson.rates(instances)
    named = {kind for layout in layouts.values() for kind in layout.kinds}
    parts, stride = np.flatnonzero(dictionary.rates).tolist(), front.stride if front else 1
    objects = sorted(layouts.keys() - named, key=lambda kind: -rates[kind])
    groups = {"part": parts, "group": sorted(layouts.keys() & named), "object": objects}
    names = {x: f"{word} {i}" for word, own in groups.items() for i, x in enumerate(own, start=1)}

    def p_on(kind: int) -> float:
        return min(rates[kind] / n_cells, 0.5)

    kinds: dict[str, Any] = {}
    for part in parts:
        template, law = dictionary.templates[part], ExponentialLaw(dictionary.rates[part])
        template = template[..., 0] if template.shape[-1] == 1 else template
        model = TemplateMixture.from_templates(template[None], PoseGrid(template.shape[:2]), law)
        kinds[names[part]] = Terminal(replace(model, front_end=front), p_on=p_on(part))
    # Instances were placed by their windows' corners, which is the same for all, so offsets hold.
    for kind, layout in layouts.items():
        roles = [
            Part(
                names[child],
                at * stride,
                spread=spread * stride,
                presence=1.0 if presence > _ALWAYS else presence,
                role=f"{names[child]} ({rank + 1})" if layout.kinds.count(child) > 1 else None,
            )
            for rank, (child, at, spread, presence) in enumerate(zip(*layout, strict=True))
        ]
        kinds[names[kind]] = Composition(roles, p_on=p_on(kind))
    return Grammar(kinds)
