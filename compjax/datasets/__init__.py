"""Small data sets that ship with compjax and need no network. See CREDITS.md beside this file."""

from compjax.datasets.bundled import coins, digits, photos
from compjax.datasets.scattering import scatter

__all__ = ["coins", "digits", "photos", "scatter"]
