"""A finder's marks, their history and their file, and the fits that follow from them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from compjax.io.atomic import PathLike
from compjax.models.detector.teaching import Fit, Marks, Teacher
from compjax.scenes import Parse
from compjax.widgets.album import Album
from compjax.widgets.marks_file import write_marks

_MOST_CORRECTIONS = 3  # More boxes than this at once are new examples, and call for a fit.


class Session:
    """What a finder knows, apart from any browser.

    Attributes:
        editing: Held while the marks change. They may do so during a fit, which has its own lock.
        path: The file that the marks were last read from or written to.
        on_change: Called after the marks have changed, or a fit has been asked for.
    """

    def __init__(self, album: Album, teacher: Teacher) -> None:
        self.album, self.teacher = album, teacher
        self.history: list[Marks] = [()]
        self.editing, self._learning = threading.RLock(), threading.Lock()
        self.on_change: Callable[[], None] = lambda: None
        self.path: Path | None = None
        self._saved: tuple[Marks, bytes] = (), b""
        self._wants_fit = False
        self._parses: tuple[tuple[Fit, Marks] | None, list[Parse]] = None, []

    @property
    def marks(self) -> Marks:
        """All of them, in the order in which they were made."""
        return self.history[-1]

    @property
    def is_saved(self) -> bool:
        """Whether the file has the marks as they are."""
        return self.path is not None and self._saved[0] == self.marks

    def change(self, marks: Marks) -> None:
        """Put these marks in place of the present ones."""
        with self.editing:
            if differing := set(marks).symmetric_difference(self.marks):
                new_boxes = [x for x in marks if x in differing and x.label is not None]
                self._wants_fit |= len(new_boxes) > _MOST_CORRECTIONS
            if differing or _in_order(marks) != _in_order(self.marks):
                self.history.append(marks)
                self.on_change()

    def undo(self) -> set[int]:
        """Take back the last change, and say which pictures it was in."""
        with self.editing:
            undone, self.history = self.marks, self.history[:-1] or self.history
            self.on_change()
            return {x.picture for x in set(undone).symmetric_difference(self.marks)}

    def refit(self) -> None:
        """Have the next result come from a fit to all the marks."""
        with self.editing:
            self._wants_fit = True
            self.on_change()

    @contextmanager
    def taught(
        self, before_fit: Callable[[Marks], None] | None = None
    ) -> Iterator[tuple[Fit | None, Marks]]:
        """A fit that can take in the present marks, and those marks. No other thread uses it."""
        with self._learning:
            with self.editing:
                marks, afresh, self._wants_fit = self.marks, self._wants_fit, False
            if self.teacher.must_fit(marks, afresh):
                if before_fit:
                    before_fit(marks)
                self.teacher.fit(marks)
            yield self.teacher.best(marks), marks

    def parses(self) -> list[Parse]:
        """That of each picture. They are kept until the marks or the fit change."""
        with self.taught() as (fit, marks):
            indices = range(len(self.album))
            if fit is None:
                return [Parse((), (), self.album.shape(index)) for index in indices]
            if self._parses[0] != (fit, marks):
                self._parses = (fit, marks), [fit.parse(marks, index)[0] for index in indices]
            return list(self._parses[1])

    def save(self, path: PathLike, overwrite: bool) -> None:
        """Write the marks, unless that would replace anything but this session's own work."""
        table, marks = Path(path).expanduser(), self.marks
        if table.suffix.lower() != ".csv":
            raise ValueError(f"{path}: marks are saved as a table, whose name must end in .csv")
        if table.exists() and not overwrite and table.read_bytes() != self._saved[1]:
            raise FileExistsError(
                f"{path}: holds other work; choose another name, or pass overwrite=True"
            )
        write_marks(table, self.album, marks)
        self.note_saved(table, marks)

    def note_saved(self, table: Path, marks: Marks) -> None:
        """Remember that a file holds some marks and nothing else."""
        self.path, self._saved = table.resolve(), (marks, table.read_bytes())


def _in_order(marks: Marks) -> list:
    """Only the order within each picture's objects, and within its other things, can be seen."""
    return sorted(marks, key=lambda x: (x.picture, x.label is None))
