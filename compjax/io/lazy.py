"""Reading things only when they are wanted, or just before."""

import bisect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class LazySequence(Sequence[Item]):
    """A sequence that keeps no item, and calls `fetch(position)` each time one is asked for."""

    fetch: Callable[[int], Item]
    positions: range

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazySequence(self.fetch, self.positions[index])
        return self.fetch(self.positions[operator.index(index)])

    def __iter__(self) -> Iterator[Item]:
        return map(self.fetch, self.positions)

    def __repr__(self) -> str:
        return f"LazySequence({len(self)} items)"


def chained(parts: Sequence[Any]) -> LazySequence:
    """The items of some sequences, one after another."""
    starts = [0, *itertools.accumulate(map(len, parts))]

    def fetch(position: int) -> Any:
        part = bisect.bisect_right(starts, position) - 1
        return parts[part][position - starts[part]]

    return LazySequence(fetch, range(starts[-1]))


def subset(items: Any, positions: Any) -> LazySequence:
    """The items at some positions."""
    return LazySequence(lambda index: items[int(positions[index])], range(len(positions)))


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, each made in another thread while the caller works on the one before."""
    source, x64 = iter(items), jax.enable_x64.value

    def following() -> list[Item]:
        with jax.enable_x64(x64):  # The caller may have set it for its own thread alone.
            return list(itertools.islice(source, 1))

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(following)
        while ready := coming.result():
            coming = reader.submit(following)
            yield ready.pop()
