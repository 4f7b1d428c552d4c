"""Reading things only when they are wanted, just before, or several at once."""

import bisect
import itertools
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")

_MOST_THREADS = 16  # Each holds the working memory of its item.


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
    source = iter(items)
    following = _as_in_this_thread(lambda: list(itertools.islice(source, 1)))
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(following)
        while ready := coming.result():
            coming = reader.submit(following)
            yield ready.pop()


def in_threads(function: Callable[[Any], Item], items: Iterable[Any]) -> Iterator[Item]:
    """`map`, with an item under way on each core."""
    if isinstance(items, Sequence) and len(items) == 1:
        yield function(items[0])
        return
    work, cores = _as_in_this_thread(function), min(n_cores(), _MOST_THREADS)
    with ThreadPoolExecutor(cores) as pool:
        coming: deque[Future[Item]] = deque()
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > cores:
                yield coming.popleft().result()
        yield from (each.result() for each in coming)


def n_cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _as_in_this_thread(function: Callable[..., Item]) -> Callable[..., Item]:
    """A function that takes along the settings which JAX's context managers make for one thread."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(*arguments: Any) -> Item:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(*arguments)

    return call
