"""The front ends that have names, and the one builder of any front end."""

import numpy as np

from compjax.front_ends.base import AbstractFrontEnd, Recipe, Sample
from compjax.front_ends.built_in import FrontEnd
from compjax.front_ends.dinov2 import Dinov2
from compjax.front_ends.function import Function, FunctionFrontEnd
from compjax.io.conversion import Channels

FrontEndOption = AbstractFrontEnd | Function | str | None

# Each as it is before it is fitted.
FRONT_ENDS: dict[str, AbstractFrontEnd] = {
    "pixels": FrontEnd(0),
    "whiten": FrontEnd(0, whitening=np.ones((1, 1, 1, 1))),
    "bandpass": FrontEnd(0, log=True),
    "color": FrontEnd(0, color=True),
    "gradients": FrontEnd(12),
    "color gradients": FrontEnd(12, color=True),
    "dinov2": FunctionFrontEnd.of(Dinov2(checksum=""), color=True),
}


def build(option: FrontEndOption, sample: Sample, recipe: Recipe) -> AbstractFrontEnd:
    """The front end of a name or a function, fitted to a sample. A fitted one stays as it is."""
    front = resolve(option, sample.color)
    return front if is_fitted(option) else front.sized(recipe).fitted(sample, recipe)


def resolve(option: FrontEndOption, color: bool = False) -> AbstractFrontEnd:
    """An option as a front end, whose properties can be asked though it may not be fitted yet.

    A function is given colour if `color`.
    """
    if isinstance(option, AbstractFrontEnd):
        return option
    if callable(option):
        return FunctionFrontEnd.of(option, color)
    if isinstance(option, str) and option in FRONT_ENDS:
        return FRONT_ENDS[option]
    names = ", ".join(f'"{name}"' for name in FRONT_ENDS)
    raise ValueError(f"a front end is a function or one of {names}, not {option!r}")


def is_fitted(option: FrontEndOption) -> bool:
    """Whether an option is a front end already, and not a name, a function or None."""
    return isinstance(option, AbstractFrontEnd)


def is_pretrained(option: FrontEndOption) -> bool:
    """Whether an option is a network. None leaves the choice among those that are not."""
    return option is not None and resolve(option).is_pretrained


def channels_for(option: FrontEndOption) -> Channels:
    """How to read the pictures for an option."""
    return "color" if option is not None and resolve(option).color else None
