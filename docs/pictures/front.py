"""Draws the README's picture: `python docs/pictures/front.py`."""

from pathlib import Path

import jax
from matplotlib import pyplot

import compjax as cj
from compjax import inference
from compjax.figures.canvas import TRUTH, contact_sheet, template_pictures
from compjax.figures.outlines import box_outlines, mask_outlines

key, coins = jax.random.key(0), cj.datasets.coins()
finder = cj.widgets.Finder(coins)
finder.boxes = [[(29, 132, 47, 48), (104, 186, 41, 41), (245, 276, 44, 50)]]
(parse,) = finder.parses
images = cj.datasets.scatter(key, cj.datasets.digits()[0][:1000])
model = inference.fit_templates(key, images, 20, (24, 24), deform=True).model

figure = pyplot.figure(figsize=(9.6, 4.1), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=(1.03, 1))
left.imshow(coins, cmap="gray")
mask_outlines(left, parse.masks, "#ff7a3d", 1.4)
box_outlines(left, finder.boxes[0], TRUTH)
left.set_axis_off()
left.set_title(f"From three boxes: {len(parse.objects)} coins")
contact_sheet(right, template_pictures(model), 5)
right.set_title("Templates of scattered digits, from no labels")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100, bbox_inches="tight")
