"""A grammar's likelihood by brute force, from the manual's definition: every tree is listed."""

import itertools
from types import SimpleNamespace

import numpy as np
import scene_twin
from scipy import special, stats

import compjax as cj


def layouts(kind):
    """Each part's offset, or None, in turn given those before it; and the log-probability."""
    parts = kind.parts
    usual, covariance = np.ravel([x.at for x in parts]), kind.covariance
    if covariance is None:
        covariance = np.diag(np.ravel([np.full(2, x.spread) for x in parts]) ** 2)
    covariance, found = covariance + np.eye(len(usual)) / 12, [((), 0.0)]
    for rank, part in enumerate(parts):
        reach, own = np.full(2, part.reach).astype(int), [2 * rank, 2 * rank + 1]
        window = np.argwhere(np.ones(2 * reach + 1)) - reach + np.floor(np.add(part.at, 0.5))
        longer = []
        for before, log_prob in found:
            seen = [2 * i + axis for i, x in enumerate(before) if x is not None for axis in (0, 1)]
            gaps = np.ravel([x for x in before if x is not None]) - usual[seen]
            gain = covariance[np.ix_(own, seen)] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
            left = covariance[np.ix_(own, own)] - gain @ covariance[np.ix_(seen, own)]
            law = stats.multivariate_normal(usual[own] + gain @ gaps, left)
            places = special.log_softmax(np.ravel(law.logpdf(window))) + np.log(part.presence)
            longer += [((*before, x), log_prob + y) for x, y in zip(window, places, strict=True)]
            if part.presence < 1:
                longer.append(((*before, None), log_prob + np.log1p(-part.presence)))
        found = longer
    return found


def trees(kinds, name):
    """Each tree below a kind: its log-probability, and its nodes by path as (kind, offset)."""
    kind, root = kinds[name], {"": (name, np.zeros(2))}

    def moved(nodes, role, offset):
        return {f"{role}/{path}".rstrip("/"): (x, at + offset) for path, (x, at) in nodes.items()}

    if isinstance(kind, cj.Terminal):
        return [(0.0, root)]
    if isinstance(kind, cj.Choice):
        odds = np.array(kind.weights or [1] * len(kind.kinds))
        return [
            (np.log(chance) + log_prob, root | moved(nodes, child, 0))
            for child, chance in zip(kind.kinds, odds / odds.sum(), strict=True)
            for log_prob, nodes in trees(kinds, child)
        ]
    below, found = [trees(kinds, part.kind) for part in kind.parts], []
    for offsets, log_prob in layouts(kind):
        there = [rank for rank, offset in enumerate(offsets) if offset is not None]
        for subtrees in itertools.product(*(below[rank] for rank in there)):
            nodes = dict(root)
            for rank, (_, own) in zip(there, subtrees, strict=True):
                nodes |= moved(own, kind.parts[rank].role or kind.parts[rank].kind, offsets[rank])
            found.append((log_prob + sum(x for x, _ in subtrees), nodes))
    return found


class Reads:
    """What an attribute is given for the node at `path`. A missing part has no offset here."""

    def __init__(self, kinds, nodes, path):
        self.kinds, self.nodes, self.path = kinds, nodes, path

    def __getitem__(self, below):
        path = f"{self.path}/{below}".strip("/")
        if path not in self.nodes:
            return SimpleNamespace(present=False, choice=-1)
        name, at = self.nodes[path]
        alternatives = getattr(self.kinds[name], "kinds", ())
        taken = [f"{path}/{x}".strip("/") in self.nodes for x in alternatives]
        choice = taken.index(True) if taken else -1
        return SimpleNamespace(present=True, choice=choice, offset=at - self.nodes[self.path][1])


def perturbed_trees(grammar, name):
    """The trees of a constrained object, after iterative scaling at every constrained place."""
    log_probs, listed = zip(*trees(grammar.kinds, name), strict=True)
    law, steps = np.exp(log_probs), []
    for rule in grammar.constraints:
        paths = dict.fromkeys(x for nodes in listed for x, y in nodes.items() if y[0] == rule.brick)
        for path in sorted(paths):
            cells = [
                int(rule.attribute(Reads(grammar.kinds, nodes, path))) if path in nodes else -1
                for nodes in listed
            ]
            steps.append((np.array(cells), np.asarray(rule.target)))
    for cells, target in steps * 300:
        masses = np.bincount(cells[cells >= 0], law[cells >= 0], len(target))
        factors = target * masses.sum() / np.where(masses > 0, masses, 1)
        law = law * np.append(factors, 1)[cells]
    return [(np.log(p), nodes) for p, nodes in zip(law, listed, strict=True) if p > 0]


def scores(grammar, name, picture):
    """The log-prior of each tree at each pixel, and its evidence. Parts must not overlap."""
    margin, (rows, columns) = 30, np.shape(picture)
    maps = {
        kind: np.pad(scene_twin.log_ratios(x.templates, picture), margin)
        for kind, x in grammar.kinds.items()
        if isinstance(x, cj.Terminal)
    }
    inside = np.pad(np.zeros((rows, columns)), margin, constant_values=-np.inf)
    priors, evidence = [], []
    for log_prob, nodes in perturbed_trees(grammar, name):
        corners = [(kind, *(at.astype(int) + margin)) for kind, at in nodes.values()]
        under = [(kind, np.s_[r : r + rows, c : c + columns]) for kind, r, c in corners]
        priors.append(log_prob + sum(inside[own] for _, own in under))
        evidence.append(
            sum((maps[x][own] for x, own in under if x in maps), np.zeros((rows, columns)))
        )
    return np.array(priors), np.array(evidence)


def log_ratio(grammar, name, picture):
    priors, evidence = scores(grammar, name, picture)
    return special.logsumexp(priors + evidence) - special.logsumexp(priors)
