"""Whether `fit_grammar` improves the layouts of the zoo's landmarks and detectors."""

from dataclasses import replace
from unittest import mock

import numpy as np
from common import arguments, report, timed
from crops import faces
from detection import covered, equal_error
from scenes_cars import KEY, judge, parser
from scenes_faces import BOX, geometry, parts_found

from compjax import inference, io, models

LAYOUT = ("offsets", "spreads", "weights")


def finished(name: str, model: models.SceneModel, pictures: list, **marks: object) -> dict:
    fit, seconds = timed(
        inference.fit_grammar,
        KEY,
        model.grammar,
        pictures,
        model.scales,
        **{"learn": LAYOUT} | marks,
    )
    report(f"{name}: {fit.steps} steps of fit_grammar, s", seconds)
    return {"without fit_grammar": model, "with it": replace(model, grammar=fit.model)}


def main() -> None:
    data = arguments(__doc__).data
    pictures, known = faces(data, "train")
    points, held_out = ({x: y[own] for x, y in known.items()} for own in np.s_[:50, 600:])
    photos, (centers, eyes) = io.read_images(data / "bsds68").images, geometry(held_out)
    squares = np.column_stack([centers - BOX * eyes[:, None] / 2, BOX * eyes, BOX * eyes])
    hidden = [covered(pictures[600 + i], box, photos, i) for i, box in enumerate(squares)]
    with mock.patch("compjax.models.landmarks._MOST_FINISHED", 0):
        model = models.fit_landmarks(KEY, pictures[:50], points)
    for name, own in finished("faces", model, pictures[:50], points=points, max_steps=4).items():
        for title, scenes in (("whole", pictures[600:]), ("covered", hidden)):
            report(f"faces, {title}, {name}: points found", parts_found(own, scenes, held_out))

    train, test = (np.load(data / f"uiuc_cars/{x}.npz") for x in ("train", "test_single"))
    boxes, whole = test["boxes"], [test[name] for name in sorted(test) if name != "boxes"]
    hidden = list(whole)
    for seed, (index, top, left, width) in enumerate(boxes):
        hidden[index] = covered(hidden[index], (top, left, 40, width), photos, seed)
    model = models.fit_detector(KEY, train["pos"], train["neg"])
    for name, own in finished(
        "cars", model, train["pos"], learn=(*LAYOUT, "presences"), max_steps=5
    ).items():
        for title, scenes in (("whole", whole), ("covered", hidden)):
            found = judge(lambda picture, own=own: parser(own, picture), scenes, boxes)
            report(f"cars, {title}, {name}", equal_error(found, len(boxes)))


if __name__ == "__main__":
    main()
