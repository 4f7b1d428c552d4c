"""The finder's side of the talk with the browser: what the user did, and what is to be drawn."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from compjax.core.images import ImageError
from compjax.io.cells import valid_text
from compjax.models.detector.teaching import Fit, Marks, objects_in
from compjax.widgets.album import MOST_SHOWN
from compjax.widgets.marking import checked_label, checked_marks, with_drawn
from compjax.widgets.marks_file import named_from
from compjax.widgets.overlay import overlay
from compjax.widgets.session import Session

_DOUBTFUL = 20


class Screen(anywidget.AnyWidget):
    """Shows a session. Until a browser opens it, nothing is worked out unasked."""

    # Given paths, anywidget would watch them for each instance, and so never free one.
    _esm = Path(__file__).with_name("finder.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("finder.css").read_text(encoding="utf-8")

    # What the browser draws. It changes none of them, and sends what the user did instead.
    _picture = traitlets.Dict().tag(sync=True)
    _marked = traitlets.Dict().tag(sync=True)
    _found = traitlets.Dict().tag(sync=True)
    _working = traitlets.Unicode().tag(sync=True)
    _notice = traitlets.Dict().tag(sync=True)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._index = session, 0
        self._worker, self._n_changes, self._notices = ThreadPoolExecutor(1), 0, count()
        self.on_msg(self._receive)

    def _receive(self, _: Any, message: dict[str, Any], __: Any) -> None:
        session, album = self._session, self._session.album
        with self._errors_in_place(), session.editing:
            match message:
                case {"do": "step", "by": step}:
                    session.on_change = self._changed
                    self._turn_to((self._index + step) % len(album))
                case {"do": "look", "picture": index, "box": box}:
                    view = album.view(index, box)
                    self.send({"picture": index, "box": view["box"]}, [view["png"]])
                case {"do": "mark", "picture": index, "box": box, "label": label}:
                    label = None if label is None else checked_label(label)
                    (mark,) = checked_marks(album, index, [box], label)
                    session.change(with_drawn(session.marks, mark))
                case {"do": "unmark", "picture": index, "box": box}:
                    session.change(tuple(x for x in session.marks if x[:2] != (index, tuple(box))))
                case {"do": "undo"}:
                    if (pictures := session.undo()) and self._index not in pictures:
                        self._turn_to(min(pictures))
                case {"do": "refit"}:
                    session.refit()
                case {"do": "save", "path": path, "overwrite": overwrite}:
                    self._save(path, overwrite)

    def _turn_to(self, index: int) -> None:
        album, self._index = self._session.album, index
        self._changed()
        shown = {"index": index, "count": len(album), "name": album.name(index)}
        try:
            shown |= album.view(index) | {"isShrunk": max(album.shape(index)) > MOST_SHOWN}
        finally:  # One that cannot be read has its name alone, and the user can step past it.
            self._picture = shown

    def _save(self, path: str, overwrite: bool) -> None:
        try:
            self._session.save(path, overwrite)
        except FileExistsError:
            self._say(f"{path} holds other work", isError=True, replaceable=path)
        else:
            self._show_marks()
            self._say(f"Saved in {path}")

    def _changed(self) -> None:
        self._n_changes += 1
        self._notice, self._working = {}, self._working or "Searching"
        self._show_marks()
        self._worker.submit(self._update, self._n_changes)

    def _update(self, n_changes: int) -> None:
        """On the worker's thread, bring the browser up to date, unless a later call will."""
        session = self._session

        def is_latest() -> bool:
            return n_changes == self._n_changes

        def before_fit(marks: Marks) -> None:
            self._working = "Learning"
            if fit := session.teacher.best(marks):
                with suppress(ValueError):  # The new fit may cope where this one cannot.
                    self._show_found(fit, marks)

        if is_latest():
            with self._errors_in_place(is_latest), session.taught(before_fit) as (fit, marks):
                self._working = "Searching"
                self._show_found(fit, marks)
        with session.editing:
            if is_latest():
                self._working = ""

    def _show_marks(self) -> None:
        session, marks = self._session, self._session.marks
        self._marked = {
            "picture": self._index,
            "marks": [[list(x.box), x.label] for x in marks if x.picture == self._index],
            "classes": list(dict.fromkeys(x.label for x in marks if x.label is not None)),
            "canUndo": len(session.history) > 1,
            "isSaved": session.is_saved,
            "path": session.path and valid_text(named_from(Path.cwd(), session.path)),
        }

    def _show_found(self, fit: Fit | None, marks: Marks) -> None:
        if fit is None:
            self._found = {}
            return
        index, model = self._index, fit.model(marks)
        found = overlay(*fit.parse(marks, index, _DOUBTFUL), len(objects_in(marks, index)))
        is_unsure = model.quality.held_out and not model.quality.recall
        self._found = found | {"picture": index, "model": str(model), "isUnsure": is_unsure}

    def _say(self, text: str, **fields: Any) -> None:
        """Each notice has a number, or the browser would not hear of the same one twice."""
        self._notice = {"text": valid_text(text), "number": next(self._notices), **fields}

    @contextmanager
    def _errors_in_place(self, still_matters: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """A notebook shows no error that a click or another thread raises."""
        try:
            yield
        except Exception as error:
            text = str(error) or type(error).__name__
            if isinstance(error, ImageError):
                text = f"{self._session.album.name(error.index)}: {error.cause}"
            if still_matters():
                self._say(text, isError=True)
