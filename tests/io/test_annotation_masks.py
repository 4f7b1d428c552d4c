import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from compjax.io import read_annotations
from compjax.io.annotations.queries import some_rows
from compjax.io.annotations.rows import files_behind

ROWS, COLUMNS = np.indices((20, 40))
PATCH = (ROWS >= 4) & (ROWS < 10) & (COLUMNS >= 8) & (COLUMNS < 24)
CORNER = (ROWS >= 15) & (COLUMNS >= 30) & (ROWS + COLUMNS < 55)


@pytest.fixture(autouse=True)
def _two_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Image.new("L", (40, 20)).save(f"{name}.png")


def coco(*segmentations):
    shared = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]}
    document = {
        "images": [
            {"id": i, "file_name": f"{x}.png", "height": 20, "width": 40}
            for i, x in enumerate("ab", start=1)
        ],
        "annotations": [
            {"id": i, "segmentation": x, **shared} for i, x in enumerate(segmentations, start=1)
        ],
    }
    Path("c.json").write_text(json.dumps(document))
    return read_annotations("c.json").by_picture().masks


def compressed(mask):
    runs = rle.encode(np.asfortranarray(mask, np.uint8))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def listed(mask):
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"size": mask.shape, "counts": np.diff([0, *changes, mask.size]).tolist()}


@pytest.mark.filterwarnings(r"ignore::DeprecationWarning:pycocotools\.")
@pytest.mark.parametrize("seed", range(10))
def test_coco_polygons_are_those_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    middles = rng.uniform(0, [40, 20], (2, 1, 2))
    polygons = (middles + rng.uniform(-8, 8, (2, 5, 2))).round(2).reshape(2, -1).tolist()
    found, tool = coco(polygons)[0], COCO("c.json")
    np.testing.assert_array_equal(found, tool.annToMask(tool.anns[1]))


@pytest.mark.parametrize("encoded", [compressed, listed])
def test_k_marks_the_kth_box_and_the_smallest_is_on_top(encoded):
    masks = coco(encoded(CORNER), [], encoded(COLUMNS > 25), [8, 4, 24, 4, 24, 10, 8, 10])
    np.testing.assert_array_equal(masks[0], np.select([CORNER, COLUMNS > 25, PATCH], [1, 3, 4]))
    assert masks[1] is None


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ({"size": [20, 40], "counts": [5, 5]}, "do not fill 20x40"),
        ({"size": [20, 40], "counts": compressed(PATCH[:9])["counts"]}, "do not fill 20x40"),
        ({"size": [20, 40], "counts": [5, 5000]}, "Invalid RLE"),
        ({"size": [10**5] * 2, "counts": [10**10]}, "is over"),
        (compressed(PATCH[:9]), "another aspect"),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
    ],
)
def test_a_faulty_mask_is_placed_once_it_is_asked_for(segmentation, message):
    masks = coco(segmentation)
    with pytest.raises(ValueError, match=rf"annotation 1 \(a.png\): .*{message}"):
        masks[0]


def test_yolo_polygons():
    Path("a.txt").write_text("0 0.5 0.5 0.1 0.1\n0 0.2 0.2 0.6 0.2 0.6 0.5 0.2 0.5")
    Path("b.txt").write_text("0 0.5 0.5 0.1 0.1")
    first, second = read_annotations(".").by_picture().masks
    np.testing.assert_array_equal(first, 2 * PATCH)
    assert second is None


def test_labelme_polygons_circles_and_masks():
    Image.fromarray(CORNER[15:, 30:]).save(png := io.BytesIO(), "PNG")
    patch = {"mask": base64.b64encode(png.getvalue()).decode()}
    shapes = [
        {"shape_type": "rectangle", "points": [[0, 0], [3, 3]]},
        {"shape_type": "polygon", "points": [[8, 4], [24, 4], [24, 10], [8, 10]], "group_id": 1},
        {"shape_type": "mask", "points": [[30, 15], [39, 19]], "group_id": 1, **patch},
        {"shape_type": "circle", "points": [[31.5, 6.5], [31.5, 11.2]]},
    ]
    document = {"imagePath": "a.png", "shapes": [{"label": "cat", **x} for x in shapes]}
    Path("a.json").write_text(json.dumps(document))
    found = read_annotations("a.json").by_picture()
    disc = np.hypot(ROWS - 6, COLUMNS - 31) < 4.7
    np.testing.assert_array_equal(found.masks[0], 2 * (PATCH | CORNER) + 3 * disc)
    np.testing.assert_allclose(found.boxes[0][1:], [[4, 8, 16, 32], [1.8, 26.8, 9.4, 9.4]])


@pytest.mark.parametrize("kind", ["16 bits", "palette", "rgb", "tiff", "twice the size"])
def test_label_images(kind):
    high, name = (
        {"16 bits": 300, "tiff": 2**31 + 1}.get(kind, 200),
        "m.tif" if kind == "tiff" else "m.png",
    )
    labels = high * PATCH + 7 * CORNER + 9 * (ROWS == 0)
    if kind == "tiff":
        tifffile.imwrite(name, labels.astype(np.uint32))
    else:
        image = Image.fromarray(labels.astype(np.min_scalar_type(high)))
        if kind == "palette":
            image.putpalette(np.random.default_rng(0).bytes(768))
        image = image.resize((80, 40), Image.NEAREST) if kind == "twice the size" else image
        (image.convert("RGB") if kind == "rgb" else image).save(name)
    Path("t.csv").write_text(f"file,mask,instance\nb.png,,\na.png,{name},{high}\na.png,{name},7")
    table = read_annotations("t.csv")
    found = table.by_picture()
    assert found.masks[0] is None
    np.testing.assert_array_equal(found.masks[1], PATCH + 2 * CORNER)
    assert found.boxes[1].tolist() == [[4, 8, 6, 16], [15, 30, 5, 10]]
    np.testing.assert_array_equal(some_rows(table, [2]).by_picture().masks[0], CORNER)
    assert Path(name) in files_behind(table)


def test_without_an_instance_an_object_is_what_is_not_0_in_its_box():
    Image.fromarray(PATCH | CORNER).save("m.png")
    Path("t.csv").write_text("file,x,y,w,h,mask\na.png,28,12,12,8,m.png\na.png,8,4,16,6,m.png")
    np.testing.assert_array_equal(
        read_annotations("t.csv").by_picture().masks[0], CORNER + 2 * PATCH
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("m.png,1", "m.png: has no pixel of .* its values are 255"),
        ("gone.png,1", "gone.png: cannot read this label image"),
        ("red.png,1", "red.png: a label image holds whole numbers"),
        ("m.png,1.5", "instance: 1.5 is not a whole number"),
    ],
)
def test_a_faulty_label_image_is_placed(cells, message):
    Image.fromarray(np.uint8(255 * PATCH)).save("m.png")
    Image.new("RGB", (40, 20), "red").save("red.png")
    Path("t.csv").write_text(f"file,x,y,w,h,mask,instance\na.png,8,4,16,6,{cells}")
    with pytest.raises(ValueError, match=rf"line 2 \(a.png\): {message}"):
        read_annotations("t.csv").by_picture().masks[0]


def test_voc_segmentation_objects():
    corners = "<bndbox><xmin>9</xmin><ymin>5</ymin><xmax>24</xmax><ymax>10</ymax></bndbox>"
    for folder in ("Annotations", "SegmentationObject"):
        Path(folder).mkdir()
    Path("Annotations/a.xml").write_text(f"<annotation><object>{corners}</object></annotation>")
    Image.fromarray(np.uint8(PATCH + 255 * CORNER)).save("SegmentationObject/a.png")
    np.testing.assert_array_equal(read_annotations(".").by_picture().masks[0], PATCH)
