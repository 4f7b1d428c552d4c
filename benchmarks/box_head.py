"""A peer in the manner of CenterNet: a small convolutional head on frozen tokens, in PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from judging import Detections
from marked import Marked
from torch import Tensor, nn
from torch.nn import functional

from compjax.models.metrics import box_overlaps

STOPS = (300, 750, 1500)  # The steps after which it is judged.
_BATCH, _WIDTH, _RATE = 3, 64, 3e-3
_FINER = 2  # Outputs along the side of a token.
_MOST_PEAKS, _SAME = 300, 0.45


class Example(NamedTuple):
    """Tokens; each class's bumps; and at each output, a box's offset and log size, and a weight."""

    tokens: Tensor
    heat: Tensor
    boxes: Tensor
    weights: Tensor


def example(tokens: np.ndarray, shares: np.ndarray, classes: np.ndarray, n_classes: int) -> Example:
    """From boxes in shares of their picture's sides."""
    grid = _FINER * np.array(tokens.shape[:2])
    places = np.indices(grid) + 0.5
    heat, boxes, weights = np.zeros((n_classes, *grid)), np.zeros((4, *grid)), np.zeros(grid)
    for index in np.argsort(-shares[:, 2:].prod(axis=1)):  # The smaller lies in front.
        corner, size = (shares[index].reshape(2, 2) * grid)[..., None, None]
        size = size.clip(0.1)
        offsets = corner + size / 2 - places
        bump = np.exp(-((offsets / np.maximum(size / 6, 0.5)) ** 2).sum(axis=0) / 2)
        bump /= bump.max()
        heat[classes[index]] = np.maximum(heat[classes[index]], bump)
        near = bump > 0.2
        boxes[:, near] = np.vstack([offsets / size, np.broadcast_to(np.log(size), offsets.shape)])[
            :, near
        ]
        weights[near] = bump[near] / bump[near].sum()
    arrays = tokens.transpose(2, 0, 1)[None], heat, boxes, weights
    return Example(*(torch.tensor(x, dtype=torch.float32) for x in arrays))


def network(n_channels: int, n_classes: int, usual: Tensor) -> nn.Module:
    """It starts by expecting few objects, of the `usual` log size."""
    layers = [nn.GroupNorm(1, n_channels), nn.Dropout(0.1), nn.Conv2d(n_channels, _WIDTH, 1)]
    for step in (1, 2, 4):
        layers += [nn.GroupNorm(8, _WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, 1, step, step)]
    last = nn.Conv2d(_WIDTH, (n_classes + 4) * _FINER**2, 1)
    start = torch.cat([torch.full((n_classes,), -4.0), torch.zeros(2), usual])
    last.bias.data = start.repeat_interleave(_FINER**2)
    return nn.Sequential(*layers, nn.GroupNorm(8, _WIDTH), nn.ReLU(), last, nn.PixelShuffle(_FINER))


def loss(head: nn.Module, own: Example) -> Tensor:
    """A focal loss on the bumps, and the boxes' errors in units of their sizes; summed."""
    output = head(own.tokens)[0]
    logits, boxes = output[:-4], output[-4:]
    surprise = functional.binary_cross_entropy_with_logits(logits, own.heat, reduction="none")
    focal = surprise * (logits.sigmoid() - own.heat) ** 2
    errors = (boxes - own.boxes).abs().sum(dim=0)
    mass = own.heat.sum() / own.weights.sum()  # So that large objects weigh as small ones do.
    return 8 * focal.sum() / mass + (errors * own.weights).sum()


@torch.no_grad()
def find(head: nn.Module, tokens: Callable, names: np.ndarray, picture: np.ndarray) -> Detections:
    """The peaks of each class, less those whose box is much like a better one's."""
    output = head.eval()(torch.tensor(tokens(picture).transpose(2, 0, 1)[None]))[0]
    logits, boxes = output[:-4], output[-4:].numpy()
    peaks = np.argwhere((logits == functional.max_pool2d(logits, 3, 1, 1)).numpy())
    peaks = peaks[np.argsort(-logits.numpy()[*peaks.T])[:_MOST_PEAKS]]
    offsets, logs = np.hsplit(boxes[:, *peaks[:, 1:].T].T, 2)
    sizes, cell = np.exp(logs), np.divide(picture.shape[:2], boxes.shape[1:])
    starts = (peaks[:, 1:] + 0.5 + (offsets - 0.5) * sizes) * cell
    starts, ends = (x.clip(0, picture.shape[:2]) for x in (starts, starts + sizes * cell))
    found, classes = np.hstack([starts, ends - starts]), peaks[:, 0]
    same = (box_overlaps(found, found) > _SAME) & (classes[:, None] == classes)
    kept: list[int] = []
    for index in range(len(found)):
        kept += [] if same[index, kept].any() else [index]
    return Detections(found[kept], logits.numpy()[*peaks[kept].T], names[classes[kept]])


def heads(tokens: Callable, train: Marked) -> Iterator[Callable[[np.ndarray], Detections]]:
    """A finder at each of `STOPS`. Use each before asking for the next, since training goes on."""
    names, examples = np.unique(np.concatenate(train.labels)), []
    for picture, boxes, labels in zip(train.pictures, train.boxes, train.labels, strict=True):
        shares, classes = boxes / np.tile(picture.shape[:2], 2), np.searchsorted(names, labels)
        mirrored = shares.copy()
        mirrored[:, 1] = 1 - shares[:, 1] - shares[:, 3]
        for view, own in ((picture, shares), (picture[:, ::-1], mirrored)):
            examples.append(example(tokens(view), own, classes, len(names)))
    torch.manual_seed(0)
    usual = torch.hstack([x.boxes[2:, x.weights > 0] for x in examples]).mean(dim=1)
    head = network(examples[0].tokens.shape[1], len(names), usual)
    optimizer = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, STOPS[-1], pct_start=0.1)
    for step in range(1, STOPS[-1] + 1):
        batch = [examples[i] for i in torch.randperm(len(examples))[:_BATCH]]
        optimizer.zero_grad()
        (sum(loss(head.train(), x) for x in batch) / sum(x.weights.sum() for x in batch)).backward()
        optimizer.step()
        schedule.step()
        if step in STOPS:
            yield partial(find, head, tokens, names)
