"""Bricks and perturbation by brute force in plain Python, and the systems that the tests share."""

import itertools
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import compjax as cj

WORD = {
    "word": cj.Brick([0.8, 0.2], [["pair"]]),
    "pair": cj.Brick([0.7, 0.3], [["left", "right"]]),
    "left": cj.Brick([0.5, 0.3, 0.2]),
    "right": cj.Brick([0.6, 0.1, 0.3]),
}


def left_state(x):
    return x["left"] - 1


def same(x):
    return x["left"] == x["right"]


def leaning(target=(0.9, 0.1), brick="word"):
    return cj.Constraint(brick, attribute=left_state, target=target)


def alike(target=(0.2, 0.8)):
    return cj.Constraint("pair", 1, attribute=same, target=target)


def named(bricks, x):
    chosen = (b.children[x[n] - 1] for n, b in bricks.items() if x[n] and b.children)
    return set().union(*chosen)


def probability(bricks, row):
    x = dict(zip(bricks, row, strict=True))
    if any(x[name] == 0 for name in named(bricks, x)):
        return 0.0
    numerator = np.prod([brick.probs[x[name]] for name, brick in bricks.items()])
    return numerator / np.prod([1 - bricks[name].probs[0] for name in named(bricks, x)])


def assignments(bricks):
    return np.array(list(itertools.product(*(range(len(b.probs)) for b in bricks.values()))))


def values(bricks, constraint, rows):
    """The attribute's flat index in each row, or -1 outside the event."""
    found = []
    for row in np.asarray(rows).tolist():
        x = dict(zip(bricks, row, strict=True))
        state = x[constraint.brick]
        if state and constraint.state in (None, state):
            index = np.ravel(constraint.attribute(x)).astype(int)
            found.append(np.ravel_multi_index(index, constraint.target.shape))
        else:
            found.append(-1)
    return np.array(found)


def law(p, value, size):
    return np.bincount(value[value >= 0], p[value >= 0], size) / p[value >= 0].sum()


def step(p, value, target):
    before = law(p, value, target.size)
    ratio = np.divide(target.ravel(), before, out=np.zeros(target.size), where=before > 0)
    return np.where(value >= 0, p * ratio[value], p)


def kl(p, q):
    return np.sum(p[p > 0] * np.log(p[p > 0] / q[p > 0]))


def frequencies(rows, draws):
    """The share of the draws that equal each row."""
    return (np.asarray(draws)[:, None] == rows).all(axis=2).mean(axis=0)


@dataclass(frozen=True, eq=False)
class System:
    """A backbone with constraints, and what brute force makes of its interpretations."""

    bricks: dict
    constraints: list
    rows: np.ndarray
    p0: np.ndarray
    values: list

    def residual(self, p):
        pairs = zip(self.constraints, self.values, strict=True)
        return max(np.abs(law(p, v, c.target.size) - c.target.ravel()).max() for c, v in pairs)


def solve(bricks, constraints):
    rows = cj.Backbone(bricks).interpretations()
    p0 = np.array([probability(bricks, row) for row in rows])
    return System(bricks, constraints, rows, p0, [values(bricks, c, rows) for c in constraints])


def _hashed(weights, shape, x):
    total = sum(weight * x[name] for name, weight in weights.items())
    return total % 3 if len(shape) == 1 else (total % 2, total // 2 % 2)


@cache
def random_system(seed):
    """Six bricks in a random graph, listed in a random order, with three constraints."""
    rng = np.random.default_rng(seed)
    names, bricks, family = list("abcdef"), {}, {}
    for place, name in reversed(list(enumerate(names))):
        later = names[place + 1 :]
        options = [c for size in (1, 2) for c in itertools.combinations(later, size)]
        count = rng.integers(1, 3)
        terminal = place > 3 or (place == 3 and rng.random() < 0.5)
        picks = [] if terminal else rng.choice(len(options), count, replace=False)
        children = [options[pick] for pick in picks]
        bricks[name] = cj.Brick(rng.dirichlet([2] * (count + 1 + terminal)), children)
        family[name] = {name}.union(*(family[child] for group in children for child in group))
    bricks = {name: bricks[name] for name in rng.permutation(names).tolist()}

    rows, constraints = cj.Backbone(bricks).interpretations(), []
    events = [(n, None) for n in names[:3:2]] + [
        ("b", s) for s in (1, 2)[: len(bricks["b"].children)]
    ]
    for name, state in (events[pick] for pick in rng.permutation(len(events))[:3]):
        shape = [(3,), (2, 2)][rng.integers(2)]
        weights = {member: int(rng.integers(1, 3)) for member in sorted(family[name])}
        make = partial(cj.Constraint, name, state, attribute=partial(_hashed, weights, shape))
        size = np.prod(shape)
        seen = np.isin(range(size), values(bricks, make(target=np.full(shape, 1 / size)), rows))
        target = rng.dirichlet([2] * size) * seen
        constraints.append(make(target=(target / target.sum()).reshape(shape)))
    return solve(bricks, constraints)


# Each new system is compiled afresh, so the tests share a few; the thorough profile has 75.
systems = st.integers(0, settings().max_examples // 4 - 1).map(random_system)
