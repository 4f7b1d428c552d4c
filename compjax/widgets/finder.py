"""The finder, as Python sees it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jax
from jaxtyping import PRNGKeyArray

from compjax.core.images import ImageError, Images, Picture
from compjax.front_ends.registry import FrontEndOption, channels_for
from compjax.io import read_annotations
from compjax.io.atomic import PathLike
from compjax.io.conversion import as_labels
from compjax.models import Detector
from compjax.models.detector.teaching import Box, Mark, Teacher, objects_in, others_in
from compjax.scenes import Parse
from compjax.scenes.chart.lattice import Rotations, searched_poses
from compjax.widgets import marks_file
from compjax.widgets.album import Album
from compjax.widgets.marking import (
    DEFAULT_LABEL,
    check_each_picture,
    checked_label,
    checked_marks,
    joined,
    named_after,
)
from compjax.widgets.screen import Screen
from compjax.widgets.session import Session


class Finder(Screen):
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

    def __init__(
        self,
        pictures: Images | Picture,
        *,
        key: PRNGKeyArray | None = None,
        front_end: FrontEndOption = None,
        rotations: Rotations | None = None,
        mirror: bool | None = None,
    ) -> None:
        # A mistaken argument is refused here, and not after the first box.
        album = Album(pictures)
        album.shape(0)
        searched_poses((1.0,), (0,) if rotations is None else rotations, bool(mirror))
        channels_for(front_end)
        options = {"front_end": front_end, "rotations": rotations, "mirror": mirror}
        teacher = Teacher(jax.random.key(0) if key is None else key, album, **options)
        super().__init__(Session(album, teacher))

    @classmethod
    def load(cls, path: PathLike, **options: Any) -> Self:
        """Open saved marks again, with their pictures. They are fitted afresh.

        Args:
            path: What `save` wrote, or any annotations with boxes.
            **options: Those of `Finder`.

        Returns:
            The finder.
        """
        file = Path(path).expanduser()
        table = read_annotations(file)
        finder = cls(marks_file.pictures_of(table), **options)
        session = finder._session
        session.history = [marks_file.marks_of(table, session.album)]
        if table.columns == marks_file.COLUMNS:  # Saving over any other would lose its columns.
            session.note_saved(file, session.marks)
        return finder

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the marks as a table that `compjax train detector --annotations` and `load` read.

        Pictures that came as arrays are written too, in the folder `NAME.pictures`.

        Args:
            path: A file that ends in `.csv`.
            overwrite: Replace a file that is not as this finder last loaded or saved it.
        """
        self._session.save(path, overwrite)
        self._show_marks()

    @property
    def boxes(self) -> list[list[Box]]:
        """For each picture, the top, left, height and width of each marked object. It can be set.

        A box that has moved keeps its class, and a new one gets that of the last that was marked.
        """
        return [[x.box for x in own] for own in self._each(objects_in)]

    @boxes.setter
    def boxes(self, boxes: Sequence[Any]) -> None:
        with self._session.editing:
            marks = self._session.marks
            given = named_after(marks, self._checked("boxes", boxes, DEFAULT_LABEL))
            self._session.change(joined([x for x in marks if x.label is None], given))

    @property
    def labels(self) -> list[list[str]]:
        """For each picture, the class of each of its `boxes`. It can be set, and becomes text."""
        return [[str(x.label) for x in own] for own in self._each(objects_in)]

    @labels.setter
    def labels(self, labels: Sequence[Sequence[Any]]) -> None:
        check_each_picture("labels", labels, len(self._session.album))
        with self._session.editing:
            names: dict[Mark, str] = {}
            for index, (own, given) in enumerate(zip(self._each(objects_in), labels, strict=True)):
                if isinstance(given, str) or len(given) != len(own):
                    raise ImageError(index, f"it needs a list of {len(own)} labels, one a box")
                names |= dict(zip(own, map(checked_label, as_labels(given)), strict=True))
            self._session.change(tuple(x._replace(label=names.get(x)) for x in self._session.marks))

    @property
    def unlike(self) -> list[list[Box]]:
        """For each picture, the boxes of what was rejected. It can be set."""
        return [[x.box for x in own] for own in self._each(others_in)]

    @unlike.setter
    def unlike(self, unlike: Sequence[Any]) -> None:
        with self._session.editing:
            objects = [x for x in self._session.marks if x.label is not None]
            self._session.change(joined(objects, self._checked("unlike", unlike, None)))

    @property
    def model(self) -> Detector | None:
        """The detector that the marks have taught, or None until an object is marked."""
        with self._session.taught() as (fit, marks):
            return fit.model(marks) if fit else None

    @property
    def parses(self) -> list[Parse]:
        """For each picture, its objects under the marks as they are now. The marked come first."""
        return self._session.parses()

    def undo(self) -> None:
        """Take back the last change of the marks."""
        self._session.undo()

    def refit(self) -> None:
        """Learn afresh from all the boxes, of which the later ones have only corrected a fit."""
        self._session.refit()

    def __repr__(self) -> str:
        n_boxes, n_unlike = (sum(map(len, x)) for x in (self.boxes, self.unlike))
        return f"Finder(pictures: {len(self._session.album)}, boxes: {n_boxes}, unlike: {n_unlike})"

    def _each(self, marks_in: Any) -> list[list[Mark]]:
        marks = self._session.marks
        return [marks_in(marks, index) for index in range(len(self._session.album))]

    def _checked(self, name: str, given: Sequence[Any], label: str | None) -> list[Mark]:
        album = self._session.album
        check_each_picture(name, given, len(album))
        return [x for i, own in enumerate(given) for x in checked_marks(album, i, own, label)]
