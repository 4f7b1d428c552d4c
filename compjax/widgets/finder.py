"""The finder: its marks, its results, and what it tells the browser."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import anywidget
import jax
import traitlets
from jaxtyping import PRNGKeyArray

from compjax.core.images import ImageError, Images, Picture
from compjax.front_ends.registry import FrontEndOption
from compjax.io import read_annotations
from compjax.io.atomic import PathLike
from compjax.io.cells import valid_text
from compjax.models import Detector
from compjax.models.detector.teaching import Box, Fit, Mark, Marks, Teacher, objects_in, others_in
from compjax.scenes import Parse
from compjax.scenes.chart.lattice import Rotations
from compjax.widgets import marks_file
from compjax.widgets.album import MOST_SHOWN, Album
from compjax.widgets.marking import check_each_picture, checked_label, checked_marks, joined
from compjax.widgets.overlay import overlay

_MOST_CORRECTIONS = 3  # More boxes than this at once are new examples, and call for a fit.
_DOUBTFUL = 20


class Finder(anywidget.AnyWidget):
    """Box a few objects in a notebook, see the rest outlined and counted, and correct them.

    Args:
        pictures: One or several: arrays, paths, a folder or a stack.
        key: The source of randomness; by default that of the commands, `jax.random.key(0)`.
        front_end: As for `models.fit_detector`.
        rotations: Likewise.
        mirror: Likewise.

    Examples:
        >>> finder = cj.widgets.Finder(cj.datasets.coins())
        >>> finder.boxes = [[(29, 132, 47, 48), (104, 186, 41, 41), (245, 276, 44, 50)]]
        >>> len(finder.parses[0].objects)
        24
    """

    _esm = Path(__file__).with_name("finder.js")
    _css = Path(__file__).with_name("finder.css")

    # What the browser draws. It changes none of them, and sends what the user did instead.
    _picture = traitlets.Dict().tag(sync=True)
    _marked = traitlets.Dict().tag(sync=True)
    _found = traitlets.Dict().tag(sync=True)
    _working = traitlets.Unicode().tag(sync=True)
    _notice = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        pictures: Images | Picture,
        *,
        key: PRNGKeyArray | None = None,
        front_end: FrontEndOption = None,
        rotations: Rotations | None = None,
        mirror: bool | None = None,
    ) -> None:
        album = Album(pictures)
        album.shape(0)  # A mistaken argument is refused here, and not in the browser.
        super().__init__()
        options = {"front_end": front_end, "rotations": rotations, "mirror": mirror}
        self._album, self._index = album, 0
        self._teacher = Teacher(jax.random.key(0) if key is None else key, album, **options)
        self._history: list[Marks] = [()]
        self._saved: tuple[Path | None, Marks] = None, ()
        self._wants_fit = self._is_shown = False
        # Marks are edited while a fit runs, so each has a lock of its own.
        self._editing, self._learning = threading.RLock(), threading.Lock()
        self._worker, self._n_changes = ThreadPoolExecutor(1), 0
        self.on_msg(self._receive)

    @classmethod
    def load(cls, path: PathLike, **options: Any) -> Self:
        """Open saved marks again, with their pictures. They are fitted afresh.

        Args:
            path: What `save` wrote, or any annotations with boxes.
            **options: Those of `Finder`.

        Returns:
            The finder.
        """
        table = read_annotations(path)
        finder = cls(marks_file.pictures_of(table), **options)
        finder._history = [marks_file.marks_of(table, finder._album)]
        if table.columns == marks_file.COLUMNS:  # Saving over any other would lose its columns.
            finder._saved = Path(path).resolve(), finder._marks
        return finder

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the marks as a table that `compjax train detector --annotations` and `load` read.

        Pictures that came as arrays are written too, in the folder `NAME.pictures`.

        Args:
            path: A file that ends in `.csv`.
            overwrite: Replace a file that this finder has neither loaded nor saved.
        """
        table, marks = Path(path).expanduser(), self._marks
        if table.suffix.lower() != ".csv":
            raise ValueError(f"{path}: marks are saved as a table, whose name must end in .csv")
        if table.exists() and not overwrite and table.resolve() != self._saved[0]:
            raise FileExistsError(f"{path}: exists; choose another name, or pass overwrite=True")
        marks_file.write_marks(table, self._album, marks)
        self._saved = table.resolve(), marks
        self._show_marks()

    @property
    def boxes(self) -> list[list[Box]]:
        """For each picture, the top, left, height and width of each marked object. It can be set.

        A box that is new gets the class of the last one that was marked.
        """
        return [[x.box for x in objects_in(self._marks, i)] for i in range(len(self._album))]

    @boxes.setter
    def boxes(self, boxes: Sequence[Any]) -> None:
        with self._editing:
            known = {x[:2]: x.label for x in self._marks if x.label is not None}
            marks = self._checked("boxes", boxes, next(reversed(known.values()), checked_label("")))
            named = [x._replace(label=known.get(x[:2], x.label)) for x in marks]
            self._change(joined([x for x in self._marks if x.label is None], named))

    @property
    def labels(self) -> list[list[str]]:
        """For each picture, the class of each of its `boxes`. It can be set, and becomes text."""
        return [[str(x.label) for x in objects_in(self._marks, i)] for i in range(len(self._album))]

    @labels.setter
    def labels(self, labels: Sequence[Sequence[Any]]) -> None:
        check_each_picture("labels", labels, len(self._album))
        with self._editing:
            renamed: dict[Mark, str] = {}
            for index, names in enumerate(labels):
                own = objects_in(self._marks, index)
                if isinstance(names, str) or len(names) != len(own):
                    raise ImageError(index, f"it needs a list of {len(own)} labels, one a box")
                renamed |= dict(zip(own, map(checked_label, names), strict=True))
            self._change(tuple(x._replace(label=renamed.get(x)) for x in self._marks))

    @property
    def unlike(self) -> list[list[Box]]:
        """For each picture, the boxes of what was rejected. It can be set."""
        return [[x.box for x in others_in(self._marks, i)] for i in range(len(self._album))]

    @unlike.setter
    def unlike(self, unlike: Sequence[Any]) -> None:
        with self._editing:
            objects = [x for x in self._marks if x.label is not None]
            self._change(joined(objects, self._checked("unlike", unlike, None)))

    @property
    def model(self) -> Detector | None:
        """The detector that the marks have taught, or None until an object is marked."""
        with self._taught() as (fit, marks):
            return fit.model(marks) if fit else None

    @property
    def parses(self) -> list[Parse]:
        """For each picture, its objects under the marks as they are now. The marked come first."""
        with self._taught() as (fit, marks):
            indices = range(len(self._album))
            if fit is None:
                return [Parse((), (), self._album.shape(index)) for index in indices]
            return [fit.parse(marks, index)[0] for index in indices]

    def undo(self) -> None:
        """Take back the last change of the marks."""
        with self._editing:
            self._history = self._history[:-1] or self._history
            self._changed()

    def refit(self) -> None:
        """Learn afresh from all the marks, of which the later ones have only corrected a fit."""
        self._wants_fit = True
        self._changed()

    def __repr__(self) -> str:
        n_objects = sum(x.label is not None for x in self._marks)
        n_others = len(self._marks) - n_objects
        return f"Finder(pictures: {len(self._album)}, boxes: {n_objects}, unlike: {n_others})"

    @property
    def _marks(self) -> Marks:
        return self._history[-1]

    def _checked(self, name: str, given: Sequence[Any], label: str | None) -> list:
        check_each_picture(name, given, len(self._album))
        return [x for i, own in enumerate(given) for x in checked_marks(self._album, i, own, label)]

    def _change(self, marks: Marks) -> None:
        if marks != self._marks:
            new_boxes = [x for x in set(marks).difference(self._marks) if x.label is not None]
            self._wants_fit |= len(new_boxes) > _MOST_CORRECTIONS
            self._history.append(marks)
            self._changed()

    @contextmanager
    def _taught(
        self, before_fit: Callable[[Marks], Any] = id
    ) -> Iterator[tuple[Fit | None, Marks]]:
        """The marks as they are now, and a fit that can take them in; alone, within the block."""
        with self._learning:
            with self._editing:
                marks, afresh, self._wants_fit = self._marks, self._wants_fit, False
            if self._teacher.must_fit(marks, afresh):
                before_fit(marks)
                self._teacher.fit(marks)
            yield self._teacher.latest(marks), marks

    def _receive(self, _: Any, message: dict[str, Any], __: Any) -> None:
        """Do what the user did in the browser."""
        with self._errors_in_place(), self._editing:
            match message:
                case {"do": "look", "picture": index, "box": box}:
                    view = self._album.view(index, box)
                    self.send({"picture": index, "box": view["box"]}, [view["png"]])
                case {"do": "step", "by": step}:
                    self._is_shown, self._index = True, (self._index + step) % len(self._album)
                    self._changed()
                    self._show_picture()
                case {"do": "mark", "picture": index, "box": box, "label": label}:
                    label = None if label is None else checked_label(label)
                    self._change(
                        joined(self._marks, checked_marks(self._album, index, [box], label))
                    )
                case {"do": "unmark", "picture": index, "box": box}:
                    self._change(tuple(x for x in self._marks if x[:2] != (index, tuple(box))))
                case {"do": "undo"}:
                    self.undo()
                case {"do": "refit"}:
                    self.refit()
                case {"do": "save", "path": path}:
                    self.save(path)
                    self._notice = {"text": f"Saved in {path}"}

    def _changed(self) -> None:
        """With no browser to tell, nothing is worked out until it is read."""
        if self._is_shown:
            with self._editing:
                self._n_changes += 1
                self._notice, self._working = {}, self._working or "Searching"
                self._show_marks()
                self._worker.submit(self._update, self._n_changes)

    def _update(self, n_changes: int) -> None:
        """On the worker's thread, bring the browser up to date, unless a later call will."""
        if n_changes != self._n_changes:
            return

        def before_fit(marks: Marks) -> None:
            self._show_found(self._teacher.latest(marks), marks)
            self._working = "Learning"

        with self._errors_in_place(), self._taught(before_fit) as (fit, marks):
            self._working = "Searching"
            self._show_found(fit, marks)
        with self._editing:
            if n_changes == self._n_changes:
                self._working = ""

    def _show_picture(self) -> None:
        index, album = self._index, self._album
        shown = {"index": index, "count": len(album), "name": album.name(index)}
        try:
            shown |= album.view(index) | {"isShrunk": max(album.shape(index)) > MOST_SHOWN}
        finally:  # One that cannot be read has its name alone, and the user can step past it.
            self._picture = shown

    def _show_marks(self) -> None:
        path, saved = self._saved
        self._marked = {
            "picture": self._index,
            "marks": [[list(x.box), x.label] for x in self._marks if x.picture == self._index],
            "classes": list(dict.fromkeys(x.label for x in self._marks if x.label is not None)),
            "canUndo": len(self._history) > 1,
            "isSaved": saved == self._marks,
            "path": path and valid_text(os.path.relpath(path)),
        }

    def _show_found(self, fit: Fit | None, marks: Marks) -> None:
        index = self._index
        if fit is None:
            self._found = {}
        else:
            found = overlay(*fit.parse(marks, index, _DOUBTFUL), len(objects_in(marks, index)))
            model = fit.model(marks)
            is_unsure = model.quality.held_out and not model.quality.recall
            self._found = found | {"picture": index, "model": str(model), "isUnsure": is_unsure}

    @contextmanager
    def _errors_in_place(self) -> Iterator[None]:
        """A notebook shows no error that a click or another thread raises."""
        try:
            yield
        except Exception as error:
            text = str(error) or type(error).__name__
            if isinstance(error, ImageError):
                text = f"{self._album.name(error.index)}: {error.cause}"
            self._notice = {"text": valid_text(text), "isError": True}
