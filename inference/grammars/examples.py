"""Pictures and their labels as examples that hold one object each, in batches of a few shapes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.images import ImageError, Images, check_images, check_picture
from compjax.core.poses import Pose
from compjax.core.pytrees import take
from compjax.inference.grammars.queries import Query, Specialiser, as_queries
from compjax.scenes import Grammar
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import prepared

PADDING = -1  # In place of a picture's position, for an example that only fills a batch.


class Example(NamedTuple):
    """One object in one picture, as the E-step takes it. NaN is a label that was not given.

    Attributes:
        picture: The position of its picture among the caller's, or `PADDING`.
        seen: Its pixels or features, as `on_lattice` takes them.
        query: The grammar, cut down to the trees that agree with its text and points, if any.
        box: The top, left, height and width within which the object's centre lies.
        points: The row and column of each marked part, and a last row of NaN.
    """

    picture: Int[Array, ""]
    seen: Any
    lattice: Lattice
    query: Query | None
    box: Float[Array, " 4"]
    points: Float[Array, "point 2"]


class Label(NamedTuple):
    """What is known of one object. The fields are those of `Example`."""

    picture: int
    box: np.ndarray
    points: np.ndarray
    text: str | None


@dataclass(frozen=True, eq=False)
class Examples:
    """All that a fit learns from. Pixels are cut and padded only when a batch is asked for.

    Attributes:
        pictures: Checked, and with a channel axis.
        windows: The rows and columns of its picture that each label's object can reach.
        features: If the front end is not local, its result for each picture.
        are_drawn: Whether the boxes are draws from the posterior of whole scenes, and not marks.
    """

    grammar: Grammar
    poses: tuple[Pose, ...]
    pictures: Sequence[np.ndarray]
    labels: Sequence[Label]
    queries: Sequence[Query]
    windows: Int[np.ndarray, "example corner axis"]
    features: Sequence[Any]
    are_drawn: bool = False

    @classmethod
    def of(
        cls,
        grammar: Grammar,
        poses: tuple[Pose, ...],
        images: Images,
        boxes: Sequence[Any] | None,
        points: Mapping[str, Any],
        texts: Sequence[Any] | None,
    ) -> "Examples":
        """Check what a user passed to `fit_grammar`."""
        viewer, scales = grammar.viewer, sorted({pose.scale for pose in poses})
        viewer.refuse_files(images)
        pictures = [np.asarray(x) for x in check_images(images, 2, viewer.image_channels)]
        largest = max(pictures, key=np.size)
        check_picture(largest, scales, channels=largest.shape[-1])  # For the limits on size.
        labels = _labels(pictures, boxes, points, texts)
        queries, features = _queries(grammar, labels, list(points)), []
        if viewer.front_end and not viewer.front_end.is_local:  # It must see each picture whole.
            features = [jax.device_get(prepared(viewer, x[None])) for x in pictures]
        cells = max(math.hypot(*x.extent) for x in grammar.symbols) + max(grammar.tables.reach)
        margin = math.inf if features else cells * grammar.stride * scales[-1]
        windows = [_window(x, pictures[x.picture].shape[:2], margin) for x in labels]
        return cls(grammar, poses, pictures, labels, queries, np.array(windows), features)

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, chosen: Sequence[int], length: int) -> Iterator[Example]:
        """Some of the examples in stacks of `length`. Those of one stack have the same shapes."""
        sizes, waiting = np.diff(self.windows, axis=1), defaultdict(list)
        one_size = bool((sizes == sizes[0]).all())
        for index in chosen:
            example = self._example(index, one_size)
            leaves, structure = jax.tree.flatten(example)
            alike = (structure, *map(np.shape, leaves))
            waiting[alike].append(example)
            if len(waiting[alike]) == length:
                yield _padded_stack(waiting.pop(alike), length)
        yield from (_padded_stack(rest, length) for rest in waiting.values())

    def blanks(self, chosen: Sequence[int]) -> Iterator[tuple[Lattice, int]]:
        """The lattice of each size of picture whose edge limits some examples, and their number.

        Where an object is marked, its place is given, and the edge has no say in that.
        """
        labels = (self.labels[index] for index in chosen)
        limited = (x for x in labels if self.are_drawn or not len(_marked_places(x)))
        one_size = len({x.shape for x in self.pictures}) == 1
        for shape, count in Counter(self.pictures[x.picture].shape[:2] for x in limited).items():
            yield self.grammar.lattice(shape, self.poses, one_size), count

    def _example(self, index: int, exact: bool) -> Example:
        label, (first, last), grammar = self.labels[index], self.windows[index], self.grammar
        if self.features:
            seen = self.features[label.picture]
        else:
            pixels = self.pictures[label.picture][None, *map(slice, first, last)]
            seen = prepared(grammar.viewer, pixels, exact)
        lattice = grammar.lattice((last - first).tolist(), self.poses, exact)
        box, points = label.box - [*first, 0, 0], np.vstack([label.points, [np.nan] * 2]) - first
        arrays: Any = {"picture": np.array(label.picture), "box": box, "points": points}
        is_labelled = label.text is not None or np.isfinite(label.points).any()
        query = self.queries[index] if is_labelled else None
        return Example(seen=take(seen, 0), lattice=lattice, query=query, **arrays)


def _padded_stack(examples: list[Example], length: int) -> Example:
    padding = examples[0]._replace(picture=np.array(PADDING))  # type: ignore[arg-type]
    return jax.tree.map(lambda *x: np.stack(x), *examples, *[padding] * (length - len(examples)))


def _labels(
    pictures: Sequence[np.ndarray], boxes: Any, points: Mapping[str, Any], texts: Any
) -> list[Label]:
    """One for each marked object, and one for each picture that has none."""
    given = {"boxes": boxes, "texts": texts} | {f"points[{x!r}]": y for x, y in points.items()}
    for name, values in given.items():
        if values is not None and (isinstance(values, str) or len(values) != len(pictures)):
            raise ValueError(f"{name} must have an entry for each of the {len(pictures)} pictures")
    labels = []
    for index, picture in enumerate(pictures):
        own_boxes = _rows(index, "boxes", None if boxes is None else boxes[index], 4)
        own_points = [_rows(index, f"points {x!r}", y[index], 2) for x, y in points.items()]
        text = None if texts is None else texts[index]
        own_texts = [] if text is None else [text] if np.ndim(text) == 0 else list(text)
        counts = {len(own_boxes), len(own_texts), *map(len, own_points)} - {0}
        if len(counts) > 1:
            raise ImageError(index, "its labels differ in their number of objects; pad with NaN")
        found = []
        for number in range(max(counts, default=1)):
            box = own_boxes[number] if len(own_boxes) else np.full(4, np.nan)
            marks = [x[number] if len(x) else [np.nan] * 2 for x in own_points]
            text = own_texts[number] if own_texts else None
            text = None if isinstance(text, float) and math.isnan(text) else text
            label = Label(
                index, box, np.reshape(marks, (-1, 2)), None if text is None else str(text)
            )
            places = _marked_places(label)
            if (box[2:] <= 0).any() or ((places < -0.5) | (places > picture.shape[:2])).any():
                raise ImageError(index, "a box is empty, or a box or a point lies outside it")
            found.append(label)
        # Beside marked objects, a row of nothing is padding.
        labels += [x for x in found if x.text is not None or len(_marked_places(x))] or found[:1]
    return labels


def _rows(picture: int, name: str, values: Any, width: int) -> Float[np.ndarray, "object width"]:
    rows = np.array([] if values is None else values, float)
    if rows.ndim > 2 or (rows.size and rows.shape[-1:] != (width,)):
        raise ImageError(picture, f"its {name} have shape {rows.shape}, not (n, {width})")
    rows = rows.reshape(-1, width)
    rows[~np.isfinite(rows).all(axis=1)] = np.nan
    return rows


def _marked_places(label: Label) -> Float[np.ndarray, "place 2"]:
    places = np.vstack([label.box[:2] + (label.box[2:] - 1) / 2, label.points])
    return places[np.isfinite(places[:, 0])]


def _window(label: Label, shape: tuple[int, ...], margin: float) -> Int[np.ndarray, "corner axis"]:
    """A square about the labels, so that a picture of many objects is not searched for each."""
    places = _marked_places(label)
    if not len(places):
        return np.array([(0, 0), shape])
    size = np.minimum(2 * np.ceil(margin), shape)
    first = np.clip(np.rint(places.mean(axis=0) - size / 2), 0, shape - size)
    return np.array([first, first + size], int)


def _queries(grammar: Grammar, labels: Sequence[Label], names: Sequence[str]) -> list[Query]:
    """One for each label. Labels with the same text and the same marked roles share theirs."""
    specialiser, paths = Specialiser(grammar), [tuple(name.split("/")) for name in names]
    graphs, keys = {}, []
    for label in labels:
        known = np.flatnonzero(np.isfinite(label.points[:, 0])).tolist()
        keys.append(key := (label.text, frozenset((paths[x], x) for x in known)))
        graphs[key] = specialiser.objects(*key)
        if not graphs[key]:
            wanted = [f"reads as {label.text!r}"] * (label.text is not None)
            wanted += [f"has the parts {[names[x] for x in known]}"] * bool(known)
            raise ImageError(label.picture, f"no object of the grammar {' and '.join(wanted)}")
    most = max(group.n_templates for group in grammar.tables.groups)
    queries = dict(zip(graphs, as_queries(list(graphs.values()), most), strict=True))
    return [queries[key] for key in keys]
