"""Perturbing a backbone until it obeys its constraints: the host's side."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from compjax.bricks import Backbone, Constraint, Tabulation, tabulate
from compjax.bricks.brick import as_law
from compjax.bricks.forms import Rule, as_step
from compjax.bricks.prior import normalised
from compjax.bricks.tabulation import as_constraints, check_support
from compjax.core.pytrees import is_traced
from compjax.inference.fit import Status
from compjax.inference.perturbation.existence import NoWitness, construct, is_provably_feasible
from compjax.inference.perturbation.grammars import tabulate_grammar
from compjax.inference.perturbation.loop import Perturbation, default_tolerance, perturbation_loop
from compjax.inference.perturbation.reporting import Check, PerturbationFit, report, warn_of_trouble
from compjax.io.validation import whole_number
from compjax.scenes import Grammar

Order = Literal["given", "top-down", "bottom-up"] | Sequence[int]


def perturb(
    backbone: Backbone | Grammar,
    constraints: Iterable[Constraint],
    rule: Rule = "scaling",
    *,
    order: Order = "given",
    witness: Float[ArrayLike, " interpretation"] | None = None,
    key: PRNGKeyArray | None = None,
    draws: int | None = None,
    tolerance: float | None = None,
    max_steps: int = 1000,
) -> PerturbationFit:
    """Perturb a prior by cycling through constraints, meeting each in turn, until all hold.

    Every step is held to Theorem 4 of Zhang's thesis: KL(witness, P) must not rise. If the fit has
    not converged, a `FitWarning` says why and names the bricks.

    Args:
        backbone: P0, the law to start from. A `Grammar` keeps any constraints that it has, and how
            often each constrained kind is on.
        constraints: What it must come to obey. Each gives an attribute a the law r, given event G.
        rule: "scaling" is the thesis's step, whose limit depends on the order. "projection" ends
            at the obedient law nearest the backbone in KL. A function from log P(a | G) and r(a),
            both flat and padded, to log-factors is a rule of your own.
        order: Of the constraints in a sweep: "given", "top-down", "bottom-up", or their indices.
        witness: W, a law that meets the constraints, over the rows of `tabulate`, which unless
            there are draws are `backbone.interpretations()`. By default it is built by `witness`,
            or failing that is the limit of a first run. A `Grammar` takes none.
        key: Allows weighted draws, if the backbone is past the enumeration limit.
        draws: Use this many draws, whatever the backbone's size. By default 200,000, if needed.
        tolerance: The largest residual that counts as met: 4e-6 in float32, 1e-10 in float64.
        max_steps: The most sweeps.

    Returns:
        The fit, whose `objective` is that KL at the start and after each sweep.

    Raises:
        ValueError: A setting or a constraint is unusable. The message names it.
        AssertionError: KL rose, so the witness is false or the rule is wrong.

    Examples:
        >>> half = cj.Brick([0.5, 0.3, 0.2])
        >>> pair = cj.Brick([0.7, 0.3], children=[["left", "right"]])
        >>> backbone = cj.Backbone({"pair": pair, "left": half, "right": half})
        >>> def same(x):
        ...     return x["left"] == x["right"]
        >>> alike = cj.Constraint("pair", attribute=same, target=[0.2, 0.8])
        >>> prior = inference.perturb(backbone, [alike]).model
        >>> on, left, right = prior.sample(jax.random.key(0), (20_000,)).T
        >>> print(f"{(left == right)[on > 0].mean():.1f}")
        0.8
    """
    constraints = as_constraints(constraints, backbone, key, draws)
    tolerance = default_tolerance() if tolerance is None else tolerance
    as_step(rule)
    if is_traced(backbone, constraints):
        raise TypeError(
            "perturb cannot be traced; use perturbation_loop under jit or vmap, or for a grammar, "
            "perturb it once and call its with_targets"
        )
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")
    max_steps = whole_number("max_steps", max_steps, least=0)
    run = partial(perturbation_loop, rule=rule, tolerance=float(tolerance), max_steps=max_steps)
    if isinstance(backbone, Grammar):
        if witness is not None:
            raise ValueError("a grammar takes no witness; the limit of a first run is used")
        every = backbone.constraints + constraints
        fit, feasible = _perturb_grammar(backbone, every, run, order, key, draws)
    else:
        fit, feasible = _perturb_backbone(backbone, constraints, run, order, witness, key, draws)
    if feasible and fit.status == Status.STALLED and fit.steps == max_steps:
        fit = replace(fit, status=Status.MAX_STEPS)  # It was on a plateau.
    warn_of_trouble(fit, feasible)
    return fit


def _perturb_backbone(
    backbone: Backbone,
    constraints: tuple[Constraint, ...],
    run: partial,
    order: Order,
    witness: ArrayLike | None,
    key: PRNGKeyArray | None,
    draws: int | None,
) -> tuple[PerturbationFit, bool]:
    """The fit, and whether some law is known to meet the constraints."""
    table = tabulate(backbone, constraints, key=key, draws=draws)
    log_laws = table.log_laws(table.log_weights)
    check_support(constraints, log_laws, table.exact)
    depth = backbone.graph.generation[[backbone.index(x.brick) for x in constraints]]
    run = partial(run, order=_sweep_order(order, depth))
    check, chosen = _choose_witness(witness, backbone, constraints, table)
    result, check = checked_run(run, table, constraints, check, chosen)
    feasible = check != "none" or (
        table.exact and is_provably_feasible(backbone, constraints, table)
    )
    if not table.exact and key is not None:
        fresh_key = jax.random.fold_in(key, 1)
        table = tabulate(backbone, constraints, key=fresh_key, draws=len(table.states))
    model = normalised(backbone, constraints, result.log_factors, table)
    log_weights = table.perturbed(result.log_factors) - model.log_normaliser
    gained = np.asarray(jnp.exp(log_weights) - jnp.exp(table.log_weights), np.float64)
    drift = np.einsum("r,rb->b", gained, np.asarray(table.states) > 0)
    fit = report(model, constraints, result, table, log_laws, check)
    return replace(fit, drift=dict(zip(model.names, drift.tolist(), strict=True))), feasible


def _perturb_grammar(
    grammar: Grammar,
    constraints: tuple[Constraint, ...],
    run: partial,
    order: Order,
    key: PRNGKeyArray | None,
    draws: int | None,
) -> tuple[PerturbationFit, bool]:
    """As `_perturb_backbone`, for a grammar.

    A constraint on a kind below another constrained kind has a table for each place where it occurs
    there. A sweep visits those tables together.
    """
    if not constraints:
        raise ValueError("a grammar needs at least one constraint to be perturbed")
    rows = tabulate_grammar(grammar, constraints, key, draws)
    table, uses = rows.table, rows.draft.factors.uses
    log_laws = table.log_laws(table.log_weights)
    check_support(rows.constraints, log_laws, table.exact)
    heights = {symbol.name: symbol.depth for symbol in grammar.symbols if symbol.is_plain}
    turns = np.argsort(_sweep_order(order, np.array([-heights[x.brick] for x in constraints])))
    run = partial(run, order=np.argsort([turns[use.constraint] for use in uses], kind="stable"))
    result, check = checked_run(run, table, rows.constraints, "limit", np.zeros(len(table.states)))
    model = rows.perturbed(result.log_factors)
    if not table.exact and key is not None:
        table = tabulate_grammar(grammar, constraints, jax.random.fold_in(key, 1), draws).table
    fit = report(model, rows.constraints, result, table, log_laws, check)

    # Each constraint reports the law in its own block, and its worst residual in any.
    owner = np.array([use.constraint for use in uses])
    at_root = [not use.path for use in uses]

    def worst(residuals: Any) -> Any:
        return np.array([residuals[owner == index].max() for index in range(len(constraints))])

    fit = replace(
        fit,
        residuals=worst(fit.residuals),
        fresh_residuals=None if table.exact else worst(fit.fresh_residuals),
        laws_before=tuple(compress(fit.laws_before, at_root)),
        laws_after=tuple(compress(fit.laws_after, at_root)),
    )
    return fit, check != "none"


def checked_run(
    run: partial,
    table: Tabulation,
    constraints: Sequence[Constraint],
    check: Check,
    witness: ArrayLike,
) -> tuple[Perturbation, Check]:
    """The loop under the assertion of Theorem 4. It runs twice if it must find its own witness."""
    tolerance = run.keywords["tolerance"]
    # A rule of the user's own might end anywhere, so it cannot supply its own witness.
    first = {"rule": "scaling"} if check == "limit" and callable(run.keywords.get("rule")) else {}
    result = run(table, jnp.asarray(witness, float), witness_error=tolerance, **first)
    if check == "limit":
        check = "limit" if result.status == Status.CONVERGED else "none"
        error = float(result.residuals.max(initial=tolerance))
        result = run(table, jnp.exp(result.log_weights), witness_error=error)
    if result.status == Status.NOT_MONOTONE:
        raise AssertionError(_kl_rise_message(result, constraints, table, check, witness))
    return result, check


def _sweep_order(
    order: Order, depth: Int[np.ndarray, " constraint"]
) -> Int[np.ndarray, " constraint"]:
    keys = {"given": 0 * depth, "top-down": depth, "bottom-up": -depth}
    if isinstance(order, str) and order in keys:
        return np.argsort(keys[order], kind="stable")
    if isinstance(order, str) or not np.array_equal(np.sort(order), np.arange(len(depth))):
        raise ValueError(
            'order must be "given", "top-down", "bottom-up", or the index of each of the '
            f"{len(depth)} constraints once; not {order!r}"
        )
    return np.asarray(order, int)


def _choose_witness(
    given: ArrayLike | None,
    backbone: Backbone,
    constraints: Sequence[Constraint],
    table: Tabulation,
) -> tuple[Check, ArrayLike]:
    """The best witness at hand, or zeros, which assert nothing, if a first run has to find one."""
    rows = len(table.states)
    if given is not None:
        if np.shape(given) != (rows,):
            raise ValueError(f"witness must have shape ({rows},), not {np.shape(given)}")
        return "given", as_law(given, "witness")
    if table.exact:
        with suppress(NoWitness):
            return "constructed", construct(backbone, constraints, table)
    return "limit", np.zeros(rows)


def _kl_rise_message(
    result: Perturbation,
    constraints: Sequence[Constraint],
    table: Tabulation,
    check: Check,
    witness: ArrayLike,
) -> str:
    index = int(result.blamed.argmax())
    cause = "the step is wrong"
    if check == "given":
        law = jnp.exp(table.log_laws(jnp.log(jnp.asarray(witness, float)))[index])
        miss = jnp.abs(law - table.targets[index]).max()
        cause = f"the witness, which misses that target by {miss:.2g}, is false, or {cause}"
    return (
        f"KL(witness, P) rose in sweep {result.steps}, at the constraint on "
        f"{constraints[index].event}. Theorem 4 forbids that, so {cause}"
    )
