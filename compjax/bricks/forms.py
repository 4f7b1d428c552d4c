"""The perturbations that take a fixed number of steps, and the rules for one step.

The functions are pure: they work under `jit`, `vmap` and `grad` in probabilities and targets.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from compjax.bricks.backbone import Backbone
from compjax.bricks.constraint import Constraint
from compjax.bricks.markov import safe_log
from compjax.bricks.prior import PerturbedPrior, normalised
from compjax.bricks.tabulation import (
    Tabulation,
    as_constraints,
    check_support,
    given_event,
    log_masses,
    look_up,
    pack,
    tabulate,
)
from compjax.io.validation import whole_number

Step = Callable[[Float[Array, " cell"], Float[Array, " cell"]], Float[Array, " cell"]]
Rule = Literal["scaling", "projection"] | Step


def scaling(log_law: Float[Array, " cell"], target: Float[Array, " cell"]) -> Float[Array, " cell"]:
    """The log-factors r(a) / P(a | G), which meet the target and leave P(G) as it was."""
    return safe_log(target) - jnp.where(jnp.isneginf(log_law), 0, log_law)


def projection(
    log_law: Float[Array, " cell"], target: Float[Array, " cell"]
) -> Float[Array, " cell"]:
    """The log-factors that lead to the nearest law, in KL, that meets the target."""
    step = scaling(log_law, target)
    return step - jnp.sum(target * jnp.where(target > 0, step, 0))


def as_step(rule: Rule) -> Step:
    """The function that a rule names."""
    rules: dict[object, Step] = {"scaling": scaling, "projection": projection}
    if not callable(rule) and rule not in rules:
        raise ValueError(f'rule must be "scaling", "projection" or a function, not {rule!r}')
    return rule if callable(rule) else rules[rule]


def one_step(
    prior: Backbone | PerturbedPrior,
    constraint: Constraint,
    *,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
) -> PerturbedPrior:
    """Make one perturbation step: multiply a prior, on G, by r(a) / P(a | G).

    Args:
        prior: P, the law to perturb.
        constraint: The event G, the attribute a and its target r.
        key: A JAX random key. It allows draws, if the backbone is past the enumeration limit.
        draws: Use this many weighted draws in place of enumeration, as in `tabulate`.

    Returns:
        The perturbed prior, which meets the constraint and keeps P(G).
    """
    return one_pass(prior, [constraint], key=key, draws=draws)


def one_pass(
    prior: Backbone | PerturbedPrior,
    constraints: Iterable[Constraint],
    *,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
) -> PerturbedPrior:
    """Make one perturbation step for each constraint, in order.

    A step may spoil the constraints before it.

    Args:
        prior: P, the law to perturb. A perturbed prior keeps the factors that it has.
        constraints: The constraints, in the order of the steps.
        key: A JAX random key. It allows draws, if the backbone is past the enumeration limit.
        draws: Use this many weighted draws in place of enumeration, as in `tabulate`.

    Returns:
        The prior after the last step.
    """
    backbone, old, tables = (
        (prior.backbone, prior.constraints, prior.log_factors)
        if isinstance(prior, PerturbedPrior)
        else (prior, (), ())
    )
    new = as_constraints(constraints, backbone, key, draws)
    table = tabulate(backbone, old + new, key=key, draws=draws)
    log_factors = pack([*tables, *[jnp.zeros(1)] * len(new)], table.targets.shape[1])
    rest = slice(len(old), None)
    steps, log_laws = _steps(table.perturbed(log_factors), table.cells[rest], table.targets[rest])
    check_support(new, log_laws, table.exact)
    return normalised(backbone, old + new, log_factors.at[rest].set(steps), table)


def product_form(
    backbone: Backbone,
    constraints: Iterable[Constraint],
    *,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
) -> PerturbedPrior:
    """Multiply the backbone by every constraint's r(a) / P0(a | G) at once.

    The result does not depend on the order of the constraints, and meets them only roughly.

    Args:
        backbone: P0, the law to perturb.
        constraints: Each one's event G, attribute a and target r.
        key: A JAX random key. It allows draws, if the backbone is past the enumeration limit.
        draws: Use this many weighted draws in place of enumeration, as in `tabulate`.

    Returns:
        The normalised prior. The product itself does not sum to 1, and its total is the result's
        normaliser.
    """
    constraints = as_constraints(constraints, backbone, key, draws)
    table = tabulate(backbone, constraints, key=key, draws=draws)
    log_laws = table.log_laws(table.log_weights)
    check_support(constraints, log_laws, table.exact)
    return normalised(backbone, constraints, scaling(log_laws, table.targets), table)


def limit_form(
    backbone: Backbone,
    constraints: Iterable[Constraint],
    rule: Rule = "scaling",
    *,
    sweeps: int = 100,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
) -> PerturbedPrior:
    """Approach the limit of Theorem 4 by a fixed number of sweeps, so that `jax.grad` applies.

    Under "scaling" the limit depends on the path to it, so the sweeps themselves are
    differentiated. Nothing is asserted, and convergence is not checked.

    Args:
        backbone: P0, the law to start from. Its probabilities may be traced.
        constraints: The constraints to meet, in the order of a sweep. Their targets may be traced.
        rule: "scaling", "projection" or a function, as in `inference.perturb`.
        sweeps: The number of sweeps. Take twice the `steps` that `inference.perturb` needs.
        key: A JAX random key. It allows draws, if the backbone is past the enumeration limit.
        draws: Use this many weighted draws in place of enumeration, as in `tabulate`.

    Returns:
        The prior after the last sweep.
    """
    constraints, step = as_constraints(constraints, backbone, key, draws), as_step(rule)
    sweeps = whole_number("sweeps", sweeps, least=0)
    table = tabulate(backbone, constraints, key=key, draws=draws)
    check_support(constraints, table.log_laws(table.log_weights), table.exact)
    return normalised(backbone, constraints, swept(table, step, sweeps), table)


@partial(jax.jit, static_argnames=("rule", "count"))
def swept(table: Tabulation, rule: Step, count: int) -> Float[Array, "constraint cell"]:
    """The log-factors after some sweeps."""

    @jax.checkpoint  # The way back then keeps only the tables of each sweep, and not every row.
    def sweep(log_factors: Array, _: None) -> tuple[Array, None]:
        steps, _ = _steps(table.perturbed(log_factors), table.cells, table.targets, rule)
        return log_factors + steps, None

    return jax.lax.scan(sweep, jnp.zeros_like(table.targets), length=count)[0]


@partial(jax.jit, static_argnames="rule")
def _steps(
    log_weights: Float[Array, " row"],
    cells: Int[Array, "constraint row"],
    targets: Float[Array, "constraint cell"],
    rule: Step = scaling,
) -> tuple[Float[Array, "constraint cell"], Float[Array, "constraint cell"]]:
    """The log-factors of each step, and the log-law that it found."""

    def step(log_weights: Array, constraint: tuple[Array, Array]) -> tuple[Array, tuple]:
        cell, target = constraint
        log_law = given_event(log_masses(log_weights, cell, len(target)))
        log_factors = rule(log_law, target)
        return log_weights + look_up(log_factors, cell), (log_factors, log_law)

    return jax.lax.scan(step, log_weights, (cells, targets))[1]
