"""Telling what is wrong with a picture, from good examples alone."""

from compjax.models.inspector.findings import Finding, Inspection
from compjax.models.inspector.model import Inspector
from compjax.models.inspector.training import fit_inspector

__all__ = ["Finding", "Inspection", "Inspector", "fit_inspector"]
