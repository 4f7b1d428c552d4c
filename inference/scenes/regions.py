"""Where the sampler looks: regions of the picture, each with a law over all the root cells in it.

Three grids of squares, of different sizes, each divide every cell of the lattice among them. Within
a square a cell is proposed by its odds, so a small one finds a faint object beside a strong one,
and a large one trades an object for its rivals. One more region is the whole picture, for the odds
that are spread thinly over it. Every cell has a chance in each, so no mass is lost.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from compjax.core.compiling import stage
from compjax.core.hardware import on_cpu
from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.pytrees import take
from compjax.scenes.chart.inside import Chart

# The sides of the squares over that of the largest object, and shifts that keep their edges apart.
_SIDES, _SHIFTS = np.array([0.35, 0.8, 1.7]), np.array([0.0, 0.3, 0.65])
_SHARES = np.array([0.35, 0.25, 0.2, 0.2])  # Of the moves, for each grid and for the whole.
_CELLS_PER_REGION = 8  # Where squares are more numerous than this allows, distant ones are joined.
# Weights are whole numbers, so that their running sum is exact however many cells there are.
_TOTAL_WEIGHT = 2.0**30
_LEAST_SUCCESS = 0.01  # A region whose moves have all failed is still visited now and then.


class Regions(NamedTuple):
    """For each grid, and last for the whole picture.

    Attributes:
        region: That of each cell.
        weight: The cell's odds of being proposed there.
        order: The cells, region by region.
        running: The sum of their weights before each.
        first: Where each region begins in `order`.
        priority: Each region's odds of holding a root, up to 1. Visits are in proportion to it.
    """

    region: Int[Array, "grid cell"]
    weight: Int[Array, "grid cell"]
    order: Int[Array, "grid cell"]
    running: Int[Array, "grid cell_edge"]
    first: Int[Array, "grid region_edge"]
    priority: Float[Array, "grid region"]

    def draw_cell(self, key: PRNGKeyArray, grid: Array, region: Array) -> Int[Array, ""]:
        """A cell of a region, by its weight: inverse transform sampling, with a binary search."""
        target = jax.random.randint(key, (), *self._span(grid, region), self.running.dtype)

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) // 2
            before = self.running[grid, middle] <= target
            return jnp.where(before, middle, ends[0]), jnp.where(before, ends[1], middle)

        ends = self.first[grid, region], self.first[grid, region + 1]
        steps = self.order.shape[1].bit_length()
        return self.order[grid, jax.lax.fori_loop(0, steps, halve, ends, unroll=not on_cpu())[0]]

    def log_prob(self, grid: Array, region: Array, cell: Array) -> Float[Array, ""]:
        """That of `draw_cell` giving `cell`."""
        low, high = self._span(grid, region)
        return jnp.log(self.weight[grid, cell] / jnp.maximum(high - low, 1))

    def _span(self, grid: Array, region: Array) -> tuple[Array, Array]:
        low, high = (self.running[grid, self.first[grid, region + step]] for step in (0, 1))
        return low, high


def make_regions(chart: Chart) -> Regions:
    """The regions of a sum-product chart."""
    lattice, symbols = chart.lattice, chart.tables.symbols
    nothing = jnp.full(chart.inside.shape[1:], IMPOSSIBLE)

    def add(number: Array, total: Array) -> Array:
        return jnp.logaddexp(total, chart.odds(take(chart.tables.roots, number)))

    odds = jax.lax.fori_loop(0, chart.tables.n_roots, add, nothing)
    log_odds, count = odds.ravel(), max(nothing.size // _CELLS_PER_REGION, 1)
    real = possible(log_odds)
    centers = jax.vmap(lambda x, y: lattice.in_picture(x, lattice.cells_of(y)))(
        lattice.level, lattice.corner
    )
    rows, columns = centers.reshape(-1, 2).T
    size = jnp.sqrt(symbols.extent.prod(axis=1).max()) * lattice.stride * lattice.levels.scale.min()

    def grid(side: Array, shift: Array) -> tuple[Array, Array, Array]:
        """Each cell's region, the log-odds summed over that region, and each region's priority."""
        down, right = (jnp.floor(x / side + shift + 1).astype(int) for x in (rows, columns))
        across = (lattice.picture[1] / side + 3).astype(int)  # With the partial ones at the edges.
        region = (down * across + right) % count
        top = jnp.maximum(jax.ops.segment_max(log_odds, region, count), IMPOSSIBLE)
        total = top + jnp.log(jax.ops.segment_sum(jnp.exp(log_odds - top[region]), region, count))
        return region, total[region], jnp.exp(jnp.minimum(total, 0))

    region, log_total, priority = jax.lax.map(lambda x: grid(*x), (size * _SIDES, _SHIFTS))
    within = jnp.exp(log_odds[None] - jnp.maximum(log_total, 0))
    # The whole picture leaves the likely places to the squares.
    thin = jnp.exp(log_odds - 2 * jax.nn.softplus(log_total[0]))
    region = jnp.concatenate([region, jnp.zeros_like(region[:1])])
    priority = jnp.concatenate([priority, (jnp.arange(count) == 0)[None] * 1.0])
    mass = jnp.concatenate([within, thin[None]])
    mass /= jnp.maximum(mass.sum(axis=1, keepdims=True), jnp.finfo(mass.dtype).tiny)
    weight = jnp.where(real[None], 1 + (_TOTAL_WEIGHT * mass).astype(jnp.int32), 0)

    order = jnp.argsort(region, axis=1)
    sizes = jax.vmap(lambda x: jnp.bincount(x, length=count))(region)

    def before(values: Array) -> Array:
        return jnp.pad(jnp.cumsum(values, axis=1, dtype=jnp.int32), [(0, 0), (1, 0)])

    running = before(jnp.take_along_axis(weight, order, axis=1))
    return Regions(region, weight, order, running, first=before(sizes), priority=priority)


@stage("glue")
def visit_law(regions: Regions, tries: Array, successes: Array) -> Float[Array, " grid_region"]:
    """The running sum of the chances of visiting each region, given how its moves have fared."""
    acceptance = (successes + 1) / (tries + 2)  # Laplace's rule of succession.
    odds = regions.priority * jnp.maximum(acceptance, _LEAST_SUCCESS)
    odds /= jnp.maximum(odds.sum(axis=1, keepdims=True), jnp.finfo(odds.dtype).tiny)
    return jnp.cumsum((odds * _SHARES[:, None]).ravel())
