"""`compjax evaluate`: the usual figure for each kind of model, and its worst mistakes."""

from compjax.cli.evaluation.command import evaluate

__all__ = ["evaluate"]
