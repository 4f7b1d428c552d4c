"""The posterior over objects that are each there or not, independently. It needs no MCMC."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import brentq
from scipy.special import expit

from compjax.inference.scenes.chains import ParseMCMC
from compjax.inference.scenes.uncertainty import LEAST_PROBABILITY, POSE, ParsePosterior
from compjax.io.lazy import LazySequence
from compjax.io.validation import whole_number
from compjax.scenes import Node, Parse


def independent_posterior(
    rng: np.random.Generator, best: Parse, every: Parse, chains: int, draws: int, counted: bool
) -> ParsePosterior:
    """Exact draws, in the form in which `sample_parses` gives its own.

    Args:
        rng: The source of randomness.
        best: The best parse.
        every: All the candidates, with calibrated scores. Those of `best` come first.
        chains: How many sets of draws to make.
        draws: How many in each.
        counted: Whether every draw must have as many objects as `best`.
    """
    shape = whole_number("chains", chains), whole_number("draws", draws, least=4)
    scores, n_best = np.array([x.score for x in every.objects]), len(best.objects)
    present = _drawn(rng, scores, shape[0] * shape[1], n_best if counted else None)
    chances = present.mean(axis=0) if counted else expit(scores)
    listed = np.flatnonzero((np.arange(len(scores)) < n_best) | (chances >= LEAST_PROBABILITY))
    known = best.objects + every.objects[n_best:]

    # Each part is there with its own probability, given its object.
    given = [{role: _given(x, part) for role, part in x.parts.items()} for x in every.objects]
    shown = [
        {role: present[:, i] & (rng.random(len(present)) < x) for role, x in own.items()}
        for i, own in enumerate(given)
    ]
    nodes = [_with_chances(known[i], float(chances[i]), given[i]) for i in listed]
    walked = [x for i, node in enumerate(nodes) for x in node.walk(f"{node.kind} {i}")]

    poses = np.reshape([(*x.center, x.scale, x.rotation, x.mirrored) for _, x in walked], (-1, 5))
    constants = dict(zip(POSE, poses.T, strict=True)) | {"reading": np.full(len(walked), -1)}
    samples = {name: np.broadcast_to(x, (*shape, len(x))) for name, x in constants.items()}
    there = np.array([x for i in listed for x in (present[:, i], *shown[i].values())], np.int8)
    samples["present"] = there.T.reshape(*shape, len(walked))
    samples["n_objects"] = present.sum(axis=1).reshape(shape)
    samples["log_posterior"] = np.reshape([scores[x].sum() for x in present], shape)
    record = ParseMCMC(*shape, progress=False)
    record.record(samples)

    def as_parse(draw: int) -> Parse:
        on = present[draw]
        objects = tuple(_as_drawn(every.objects[i], shown[i], draw) for i in np.flatnonzero(on))
        owners = None if every.owners is None else np.append(0, on * on.cumsum())[every.owners]
        return Parse(objects, (), every.shape, float(scores[on].sum()), owners=owners)

    r_hat = np.where(np.ptp(samples["present"], axis=(0, 1)) > 0, 1.0, np.nan)
    return ParsePosterior(
        parse=replace(best, objects=tuple(nodes[:n_best])),
        rivals=tuple(nodes[n_best:]),
        names=tuple(name for name, _ in walked),
        probability=np.array([x.probability for _, x in walked], float),
        r_hat=r_hat,
        ess=r_hat * len(present),
        mcmc=record,
        draws=LazySequence(as_parse, range(len(present))),
    )


def _given(root: Any, part: Any) -> float:
    return min(part.probability / max(root.probability, 1e-300), 1.0)


def _with_chances(root: Node, chance: float, given: dict[str, float]) -> Node:
    parts = {role: replace(x, probability=chance * given[role]) for role, x in root.parts.items()}
    return replace(root, probability=chance, parts=parts)


def _as_drawn(root: Node, shown: dict[str, np.ndarray], draw: int) -> Node:
    parts = {role: replace(x, present=bool(shown[role][draw])) for role, x in root.parts.items()}
    return replace(root, parts=parts) if parts else root


def _drawn(
    rng: np.random.Generator, scores: Float[np.ndarray, " object"], count: int, total: int | None
) -> Bool[np.ndarray, "draw object"]:
    """Which objects are in each draw. If there is a `total`, draws that miss it are rejected."""
    if total in (0, len(scores)):
        return np.full((count, len(scores)), total > 0)
    if total is not None:  # A common shift leaves the law given the total, and makes that likely.
        reach = np.abs(scores).max() + np.log(len(scores)) + 1
        scores = scores + brentq(lambda x: expit(scores + x).sum() - total, -reach, reach)
    chances = expit(scores)
    kept: list[np.ndarray] = []
    while len(kept) < count:
        on = rng.random(len(chances)) < chances
        if total is None or on.sum() == total:
            kept.append(on)
    return np.array(kept)
