"""What `compjax show` says of a backbone and of a perturbed prior."""

import numpy as np

from compjax.bricks import Backbone, PerturbedPrior

_MAX_ROWS = 40
_MAX_CHILDREN = 6


def describe_backbone(backbone: Backbone) -> str:
    """A table of the first bricks."""
    graph, p_on = backbone.graph, np.exp(np.asarray(backbone.log_on, np.float64))
    width = max(len(name) for name in ("brick", *graph.names[:_MAX_ROWS]))
    lines = [repr(backbone), "", f"{'brick':{width}}  on-states  P(on) unnamed  children"]
    for brick, name in enumerate(graph.names[:_MAX_ROWS]):
        children = [graph.names[child] for child in graph.children[brick]]
        listed = ", ".join(children[:_MAX_CHILDREN] + _rest(len(children), _MAX_CHILDREN))
        lines.append(
            f"{name:{width}}{graph.n_states[brick]:11}{p_on[brick]:15.4g}  {listed}".rstrip()
        )
    return "\n".join(lines + _rest(len(graph.names), _MAX_ROWS))


def describe_prior(prior: PerturbedPrior) -> str:
    """The backbone, and the range of each constraint's factors."""
    error = "" if prior.exact else f" +- {prior.log_normaliser_error:.2g}"
    lines = [describe_backbone(prior.backbone), "", f"log Z = {prior.log_normaliser:.6g}{error}"]
    for constraint, factors in zip(prior.constraints[:_MAX_ROWS], prior.factors, strict=False):
        lines.append(f"{constraint!r}: factors from {factors.min():.4g} to {factors.max():.4g}")
    return "\n".join(lines + _rest(len(prior.constraints), _MAX_ROWS))


def _rest(count: int, shown: int) -> list[str]:
    return [f"and {count - shown:,} more"] if count > shown else []
