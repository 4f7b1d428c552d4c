"""Saying where in a file of annotations a fault lies."""

from collections.abc import Iterator
from contextlib import contextmanager

# What walking through parsed JSON or XML raises where it is not of the shape expected.
_MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, RecursionError),
    *(SyntaxError, TypeError, ValueError),
)


@contextmanager
def interpreting(place: object) -> Iterator[None]:
    """Name the place in a file whose fields are missing, or are not what its format says."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{place}: {error} is missing") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{place}: not text in UTF-8; save it so ({error})") from error
    except _MALFORMED as error:
        raise ValueError(f"{place}: {error}") from error
