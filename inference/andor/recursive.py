"""Learning a graph of known structure from the bottom up."""

from collections.abc import Mapping
from itertools import compress
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Int, PRNGKeyArray

from compjax.andor import AndOrGraph
from compjax.andor.bits import NOISE_FLOOR, check_examples
from compjax.andor.rules import Branch, Rules, parts_of, read_rules, terminals_of
from compjax.inference.andor.fitting import fit_mixture
from compjax.inference.fit import Fit, Status
from compjax.io.validation import check_key, whole_number

Seen = Bool[np.ndarray, "example input"]
Patterns = Bool[np.ndarray, "branch input"]


class _Node(NamedTuple):
    """A learned node, with the branch nearest each example and whether it is detected there."""

    branches: list[Branch]
    nearest: Int[np.ndarray, " example"]
    detected: Bool[np.ndarray, " example"]


def fit_graph(
    key: PRNGKeyArray,
    bits: Bool[ArrayLike, "example *shape"],
    structure: Mapping[str, tuple[Any, int]],
    *,
    known: Rules | None = None,
    max_steps: int = 100,
) -> Fit[AndOrGraph]:
    """Learn the branches, weights and noise of an `AndOrGraph`, level by level.

    A lowest node is learned by two-round EM on its terminals. It is then detected in each example,
    wherever more than half of some branch is there. The detections are cleaner bits, from which
    the nodes above are learned in the same way.

    Branches that come out alike are merged, and nodes that no branch names are dropped. It is one
    pass, so the fit's `objective` has one entry: the mean log-probability of an example together
    with its parse.

    Args:
        key: The source of randomness.
        bits: Zeros and ones, with a leading axis of examples. Every example shows the root.
        structure: For each node, a pair: the inputs that its branches choose among, and the most
            branches it has. Inputs are names of nodes and flat indices, or a boolean mask.
        known: Rules of parts learned before, which `structure` may name. They are only detected.
        max_steps: The most EM steps to take after the two rounds, at each node.

    Returns:
        The fit, which has converged if every node's EM has.

    Examples:
        >>> key = jax.random.key(0)
        >>> rules = {"face": [["eyes", "mouth"]], "eyes": [[0, 1], [2, 3]], "mouth": [[4, 5]]}
        >>> bits = cj.andor.AndOrGraph.from_rules(rules, shape=6).sample(key, (200,))
        >>> structure = {"face": (["eyes", "mouth"], 1), "eyes": (range(4), 2)}
        >>> structure["mouth"] = ([4, 5], 1)
        >>> sorted(inference.fit_graph(key, bits, structure).model.rules["eyes"])
        [(0, 1), (2, 3)]
    """
    examples = check_examples(bits)
    whole_number("max_steps", max_steps, least=0)
    flat = examples.reshape(len(examples), -1)
    outline, sizes = _read_structure(structure, known or {}, examples.shape[1:])
    optional = _optional_nodes(outline, sizes)

    nodes: dict[str, _Node] = {}
    status = Status.CONVERGED
    for index, (name, branches) in enumerate(reversed(outline.items())):
        parts, terminals = parts_of(*branches), terminals_of(*branches)
        seen = np.column_stack([*(nodes[part].detected for part in parts), flat[:, terminals]])
        inputs: list[str | int] = [*parts, *terminals]
        if name in sizes:
            node_key = jax.random.fold_in(check_key(key), index)
            patterns, node_status = _learn_patterns(
                node_key, seen, sizes[name], name in optional, max_steps
            )
            status = max(status, node_status)
        else:
            patterns = np.array([[x in row for x in inputs] for row in map(set, branches)], bool)
        nodes[name] = _detect(seen, patterns, inputs)

    graph, objective = _assemble(dict(reversed(nodes.items())), examples)
    return Fit(graph, np.array([objective]), 0, status)


def _read_structure(
    structure: Mapping[str, tuple[Any, int]], known: Rules, shape: tuple[int, ...]
) -> tuple[dict[str, tuple[Branch, ...]], dict[str, int]]:
    """Rules that give each node to be learned its inputs as one branch, and those nodes' sizes."""
    for name, node in structure.items():
        if not isinstance(node, tuple | list) or len(node) != 2:
            raise ValueError(f"node {name!r} must be a pair: its inputs, and how many branches")
        if name in known:
            raise ValueError(f"node {name!r} is both known and to be learned")
    sizes = {
        name: whole_number(f"the branches of {name!r}", structure[name][1]) for name in structure
    }
    rules = {name: [inputs] for name, (inputs, _) in structure.items()}
    outline = read_rules(rules, shape, library=known)
    for name in sizes:
        if not outline[name][0]:
            raise ValueError(f"node {name!r} has no inputs")
    return outline, sizes


def _optional_nodes(
    outline: Mapping[str, tuple[Branch, ...]], sizes: Mapping[str, int]
) -> set[str]:
    """The nodes that an example may lack, because some ancestor has several branches."""
    optional: set[str] = set()
    for name, branches in outline.items():
        if name in optional or sizes.get(name, len(branches)) > 1:
            optional.update(parts_of(*branches))
    return optional


def _learn_patterns(
    key: PRNGKeyArray, seen: Seen, size: int, optional: bool, max_steps: int
) -> tuple[Patterns, Status]:
    """A node's patterns. If it may be absent, one more template is tried, to stand for absence."""

    def attempt(n_templates: int) -> tuple[Patterns, Status]:
        fit = fit_mixture(key, seen, n_templates, max_steps)
        patterns = np.asarray(fit.model.templates) > 0.5
        fullest = np.sort(np.argsort(-patterns.sum(axis=1), kind="stable")[:size])
        _, distinct = np.unique(patterns[fullest], return_index=True, axis=0)
        kept = patterns[fullest[np.sort(distinct)]]
        return kept[kept.any(axis=1) | (not optional)], fit.status

    def flips_left(attempt: tuple[Patterns, Status]) -> int:
        return _extra_flips(seen, attempt[0]).min(axis=1, initial=0).sum()

    counts = (size, size + 1) if optional and len(seen) > size else (size,)
    return min(map(attempt, counts), key=flips_left)


def _extra_flips(seen: Seen, patterns: Patterns) -> Int[np.ndarray, "example branch"]:
    """How much farther each example is from each pattern than from nothing at all."""
    overlaps = seen.astype(np.float32) @ patterns.T.astype(np.float32)
    return patterns.sum(axis=1) - 2 * overlaps.astype(int)


def _detect(seen: Seen, patterns: Patterns, inputs: list[str | int]) -> _Node:
    if not len(patterns):
        return _Node([], np.zeros(len(seen), int), np.zeros(len(seen), bool))
    extra = _extra_flips(seen, patterns)
    detected = np.asarray(((extra < 0) | ~patterns.any(axis=1)).any(axis=1))
    return _Node([tuple(compress(inputs, row)) for row in patterns], extra.argmin(axis=1), detected)


def _assemble(
    nodes: Mapping[str, _Node], examples: Bool[np.ndarray, "example *shape"]
) -> tuple[AndOrGraph, float]:
    """Follow each example's nearest branches down from the root, to count choices and flips."""
    flat = examples.reshape(len(examples), -1)
    clean = np.zeros_like(flat)
    reached = {next(iter(nodes)): np.ones(len(flat), bool)}
    rules, weights, log_prob = {}, {}, 0.0
    for name, node in nodes.items():
        if name not in reached:
            continue
        rules[name] = node.branches or [()]
        counts = np.bincount(node.nearest[reached[name]], minlength=len(rules[name]))
        weights[name] = (counts + 1) / (counts + 1).sum()
        log_prob += counts @ np.log(weights[name])
        for index, branch in enumerate(node.branches):
            takes_branch = reached[name] & (node.nearest == index)
            clean[np.ix_(takes_branch, terminals_of(branch))] = True
            for part in parts_of(branch):
                reached[part] = reached.get(part, False) | takes_branch

    rates = []
    for flipped in (~flat[clean], flat[~clean]):
        flips = flipped.sum()
        rates.append(float(np.clip(flips / max(flipped.size, 1), NOISE_FLOOR, 0.5)))
        log_prob += flips * np.log(rates[-1]) + (flipped.size - flips) * np.log1p(-rates[-1])
    graph = AndOrGraph.from_rules(
        rules, examples.shape[1:], weights, foreground_noise=rates[0], background_noise=rates[1]
    )
    return graph, log_prob / len(flat)
