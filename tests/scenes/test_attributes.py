"""The two readers of an attribute's fields, held against each other on draws from the prior."""

import jax
import numpy as np
import pytest
from tiny_scenes import PATTERNS, terminal

import compjax as cj
from compjax.core.poses import Pose
from compjax.scenes.constraints.attributes import read_node
from compjax.scenes.constraints.constraining import constrained
from compjax.scenes.constraints.factors import read_use
from compjax.scenes.drawing.painting import draw_from_prior
from compjax.scenes.results.poses import posed
from compjax.scenes.writing.symbols import plain_symbols

pytestmark = pytest.mark.usefixtures("quick_compilation")

PATHS = ("mark", "limb", "limb/tip", "limb/tip/mark", "limb/tip/blob")
READS = (
    *((path, field) for path in PATHS for field in ("present", "offset", "scale", "rotation")),
    ("mark", "template"),
    ("limb/tip/mark", "template"),
    ("limb/tip", "choice"),
)
POSES = (Pose(), Pose(1.5, 130.0, mirrored=True))


@pytest.mark.slow
@pytest.mark.parametrize(("views", "side"), [(False, 4), (True, 4)])
def test_a_node_is_read_as_its_tree_is(views, side):
    """A template with an even side has its centre between cells."""
    limb = cj.Part("limb", (1, 9), presence=0.7, scales=(1, 1.5), rotations=(0, 60))
    kinds = {
        "mark": terminal(PATTERNS[:2, :side, :5]),
        "blob": terminal(PATTERNS[2:, :side, :side]),
        "tip": cj.Choice(["mark", "blob"], views=views),
        "limb": cj.Composition([cj.Part("tip", (2, 5), presence=0.7)]),
        "whole": cj.Composition([cj.Part("mark", (0, -6), presence=0.7), limb]),
    }
    reads = [(tuple(path.split("/")), field) for path, field in READS]
    anything = cj.Constraint("whole", attribute=lambda x: 0, target=[1.0])
    grammar = constrained(cj.Grammar(kinds), [anything], [reads])
    (use,), root = grammar.factors.uses, plain_symbols(grammar.symbols)["whole"]

    @jax.jit
    def draw(seed, tables, lattice):
        tree, state = draw_from_prior(seed, tables, root, seed % len(POSES))
        return posed(tables, lattice, tree, state), read_use(
            tables.symbols, tables.factors.stride, tree, 0, use
        )[1]

    lattice, presences = grammar.lattice((40, 40), POSES), []
    for seed in range(60):
        tree, expected = jax.device_get(draw(seed, grammar.tables, lattice))
        node = grammar.translator.node(tree, POSES[tree.tree.level])
        for read, value in zip(reads, expected, strict=True):
            found = read_node(kinds, node, node, read)
            np.testing.assert_allclose(found, value, atol=2e-3, err_msg=str(read))
        presences.append([read_node(kinds, node, node, x) for x in reads if x[1] == "present"])
    assert np.any(presences, axis=0).all()
    assert not np.all(presences, axis=0).any()
