"""How the arrays of each stored type must agree. `load` refuses a file in which they do not.

The rules go by the names of types and fields, which are the file format, and are applied before
a type is built. The values in its fields have been checked and built already.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

Fields = Mapping[str, Any]


def check_fields(type_name: str, fields: Fields) -> None:
    """Raise a `ValueError` that names the first field which is out of step with the others."""
    if type_name in _RULES:
        try:
            _RULES[type_name](fields)
        except ValueError as error:
            raise ValueError(f"in its {type_name}, {error}") from None


def _shape(name: str, value: Any, *allowed: tuple[int, ...]) -> None:
    if np.shape(value) not in allowed:
        raise ValueError(f"the shape of {name} is {np.shape(value)}, not {allowed[0]}")


def _shapes(fields: Fields, **shapes: tuple[int, ...]) -> None:
    """Fields that are None or absent are at their default, and pass."""
    for name, shape in shapes.items():
        if fields.get(name) is not None:
            _shape(name, fields[name], shape)


def _count(name: str, items: Any, count: int) -> None:
    if len(items) != count:
        raise ValueError(f"the length of {name} is {len(items)}, not {count}")


def _finite(fields: Fields) -> None:
    for name, value in fields.items():
        if isinstance(value, jax.Array | float) and np.isinf(value).any():
            raise ValueError(f"{name} is infinite")


def _template_mixture(fields: Fields) -> None:
    _finite(fields)
    grid, front_end, templates = fields["poses"], fields.get("front_end"), fields["templates"]
    count, channels = len(templates), templates.shape[1 + grid.ndim :][:1]
    if front_end is not None and math.prod(channels) != front_end.channels:
        channels = (front_end.channels,)
    n_poses = len(grid.scales) * len(grid.rotations) * grid.n_variants
    _shapes(
        fields,
        templates=(max(count, 1), *grid.shape, *channels),
        weights=(count,),
        scale_weights=(count, len(grid.scales)),
        rotation_weights=(count, len(grid.rotations)),
        null_sizes=(count, n_poses),
        masks=(count, *grid.shape),
    )
    if (bending := fields.get("bending")) is not None:
        _count("its bending's intervals", bending.intervals, grid.ndim)
        if not grid.registers or np.greater(bending.intervals, grid.shape).any():
            raise ValueError("its poses cannot bend on those knots")
    for parameter in jax.tree.leaves(fields["law"]):
        _shape("law", parameter, (count,), ())


def _bending(fields: Fields) -> None:
    _finite(fields)
    _shapes(fields, stiffness=())
    if not fields["stiffness"] > 0 or min(fields["intervals"]) < 1:
        raise ValueError("stiffness and intervals must be above 0")


def _appearance(fields: Fields) -> None:
    _finite(fields)
    side, n_filters = 48, 5  # The square of cells about an object; its outline and four parts.
    stored_side, _, channels = np.shape(fields["mean"])
    _shapes(
        fields,
        mean=(side, side, channels),
        power=(stored_side, stored_side // 2 + 1, channels, channels, 2),
        filters=(n_filters, *fields["shape"], channels),
        correlations=(n_filters,),
    )


def _tracker(fields: Fields) -> None:
    _shapes(fields, box=(4,))
    _count("its cells' channels", fields["appearance"].mean[0, 0], fields["front_end"].channels)


def _atlas(fields: Fields) -> None:
    mixture, labels = fields["mixture"], fields["labels"]
    sides = (side * mixture.stride for side in mixture.poses.shape)
    table = (len(mixture.templates), *sides, len(labels))
    by_channel = (*table, *np.shape(fields["means"])[-1:])
    _shapes(fields, probabilities=table, means=by_channel, variances=by_channel)
    if fields["outside"] not in labels:
        raise ValueError("outside is none of the labels")


def _beta_law(fields: Fields) -> None:
    _finite(fields)
    if np.ndim(fields["alpha"]):
        _shape("beta", fields["beta"], np.shape(fields["alpha"]), ())


def _dinov2(fields: Fields) -> None:
    if not re.fullmatch("[0-9a-f]{64}", fields["checksum"]):
        raise ValueError("checksum is not a SHA-256")


def _flat_component(fields: Fields) -> None:
    _finite(fields)
    _shapes(fields, weight=(), shape=(), rate=())


def _function_front_end(fields: Fields) -> None:
    _finite(fields)
    _shapes(fields, projection=(*np.shape(fields["mean"]), np.shape(fields["projection"])[-1]))


def _front_end(fields: Fields) -> None:
    _finite(fields)
    if fields.get("shrink", 1) < 1 or fields["stride"] % fields.get("shrink", 1):
        raise ValueError("shrink must divide the stride")
    if fields.get("whitening") is not None:
        channels = max(fields["orientations"] + 3 * fields.get("color", False), 1)
        odd_side = fields["whitening"].shape[1] | 1
        _shapes(fields, whitening=(channels, odd_side, odd_side, channels))


def _template_checkpoint(fields: Fields) -> None:
    model, sums = fields["model"], fields.get("sums", ())
    for other in (fields["proposal"], *fields.get("history", ())):
        _shape("another step's templates", other.templates, model.templates.shape)
    _shapes(fields, objective=(np.size(fields["objective"]),))
    if sums and model.poses.registers:
        _count("sums", sums, 8 + (model.bending is not None))
        _shape("a running sum", sums[4], (len(model.templates), model.templates[0].size))
    elif sums:
        _running_sums(sums, model)


def _grammar_checkpoint(fields: Fields) -> None:
    _shapes(fields, objective=(np.size(fields["objective"]),))
    if np.size(fields["objective"]) and not (fields["history"] and len(fields["counts"]) % 4 == 1):
        raise ValueError("history or counts are missing")


def _running_sums(sums: tuple[Any, ...], model: Any) -> None:
    """Two totals, five arrays for each scale, and the flat component's if there is one."""
    grid, n_statistics = model.poses, len(jax.tree.leaves(model.law))
    lead = (len(grid.rotations) * grid.n_variants, len(model.templates))
    shapes: list[tuple[int, ...]] = [(), ()]
    for windows in sums[5::5]:
        values = (*lead, *windows.shape[-1:])
        shapes += [lead, (*lead, n_statistics), (), values, values]
    _count("sums", sums, 2 + 5 * len(grid.scales) + (model.flat is not None))
    for array, shape in zip(sums, [*shapes, (3,)], strict=False):
        _shape("a running sum", array, shape)


def _brick_graph(fields: Fields) -> None:
    n_states, edges = np.asarray(fields["n_states"]), np.asarray(fields["edges"])
    bricks = (len(fields["names"]),)
    _shapes(fields, n_states=bricks, may_be_off=bricks, may_be_root=bricks)
    _shapes(fields, edges=(len(edges), 3), may_be_chosen=(int(n_states.sum()),))
    parent, state, child = edges.T
    known = (edges >= 0).all() and (np.maximum(parent, child) < len(n_states)).all()
    if not known or (state > n_states[parent]).any():
        raise ValueError("edges name a brick or a state that does not exist")


def _backbone(fields: Fields) -> None:
    graph = fields["graph"]
    _shapes(fields, log_on=graph.n_states.shape, log_given_on=graph.may_be_chosen.shape)


def _perturbed_prior(fields: Fields) -> None:
    constraints, n_probes = fields["constraints"], len(fields["probes"])
    _count("log_factors", fields["log_factors"], len(constraints))
    for table, (_, _, target) in zip(fields["log_factors"], constraints, strict=True):
        _shape("a table of log_factors", table, np.shape(target))
    _shapes(fields, log_normaliser=(), log_normaliser_error=(), efficiency=())
    n_bricks = len(fields["backbone"].names)
    _shapes(fields, probes=(n_probes, n_bricks), probe_cells=(len(constraints), n_probes))


def _and_or_graph(fields: Fields) -> None:
    _finite(fields)
    _count("weights", fields["weights"], len(fields["names"]))
    _count("branches", fields["branches"], len(fields["names"]))
    for weights, branches in zip(fields["weights"], fields["branches"], strict=True):
        _shape("a node's weights", weights, (len(branches),))
    _shapes(fields, foreground_noise=(), background_noise=())
    children = jax.tree.leaves(fields["branches"])
    if any(not isinstance(x, str) and x >= math.prod(fields["shape"]) for x in children):
        raise ValueError(f"a branch names a terminal outside shape {fields['shape']}")


def _bernoulli_mixture(fields: Fields) -> None:
    _finite(fields)
    if np.ndim(fields["templates"]) < 2:
        raise ValueError(f"the shape of templates, {np.shape(fields['templates'])}, is no stack's")
    _shapes(fields, weights=(len(fields["templates"]),), noise=())


def _terminal(fields: Fields) -> None:
    _shapes(fields, texts=(len(fields["templates"].templates),), size=(2,))


def _composition(fields: Fields) -> None:
    _shapes(fields, covariance=(2 * len(fields["parts"]),) * 2, size=(2,))


def _choice(fields: Fields) -> None:
    _shapes(fields, weights=(len(fields["kinds"]),))


def _classifier(fields: Fields) -> None:
    model = fields["model"]
    if isinstance(model, tuple):
        for mixture in model:
            shape = (len(mixture.templates), *model[0].templates.shape[1:])
            _shape("a class's templates", mixture.templates, shape)
    elif hasattr(model, "counts"):
        model = model.counts
    else:
        model = [name for name in model.grammar.kinds if name.isdecimal()]
    _count("classes", fields["classes"], len(model))


def _exemplars(fields: Fields) -> None:
    _finite(fields)
    counts, moments, sides = fields["counts"], fields["moments"], fields["templates"].shape[2:4]
    n_forms = 1 + bool(moments and moments.straightens)
    channels = fields["front_end"].channels + (moments is not None)
    _shapes(fields, templates=(sum(counts), n_forms, *sides, channels), size=(2,))
    if min(*counts, *fields["size"], len(fields["rotations"])) < 1:
        raise ValueError("counts, size and the number of rotations must be above 0")
    if (bending := fields["bending"]) is not None:
        _count("its bending's intervals", bending.intervals, 2)
        if np.greater(bending.intervals, sides).any():
            raise ValueError("its templates cannot bend on those knots")


def _moments(fields: Fields) -> None:
    _finite(fields)
    _shapes(fields, canvas=(2,), radius=(), zoom=())
    reach = 1 if fields.get("reach") is None else fields["reach"]
    if not min(*fields["canvas"], fields["radius"], reach) > 0:
        raise ValueError("canvas, radius and reach must be above 0")


def _reader(fields: Fields) -> None:
    _shapes(fields, format_weights=(len(fields["formats"]),), frame=(2,))
    for name, groups in (("glyphs", len(fields["alphabet"])), ("blobs", 2)):
        count = len(fields[name].templates)
        if not groups or count % groups:
            raise ValueError(f"the {count} templates of {name} do not make {groups} equal groups")


_RULES: dict[str, Callable[[Fields], None]] = {
    "and_or_graph": _and_or_graph,
    "appearance": _appearance,
    "atlas": _atlas,
    "backbone": _backbone,
    "background": lambda fields: _shapes(fields, patch=(2,)),
    "bending": _bending,
    "bernoulli_mixture": _bernoulli_mixture,
    "beta_law": _beta_law,
    "brick_graph": _brick_graph,
    "choice": _choice,
    "classifier": _classifier,
    "composition": _composition,
    "dinov2": _dinov2,
    "either_sign_law": _finite,
    "exemplars": _exemplars,
    "exponential_law": _finite,
    "flat_component": _flat_component,
    "front_end": _front_end,
    "function_front_end": _function_front_end,
    "grammar_checkpoint": _grammar_checkpoint,
    "moments": _moments,
    "movable_parts": lambda fields: _shapes(fields, size=(2,)),
    "perturbed_prior": _perturbed_prior,
    "reader": _reader,
    "template_climb": _template_checkpoint,
    "template_mixture": _template_mixture,
    "terminal": _terminal,
    "tracker": _tracker,
}
