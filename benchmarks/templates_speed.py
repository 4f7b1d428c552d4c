"""One EM step beside PyTorch and OpenCV, and how its time and memory grow with the images."""

import itertools
import math
from functools import partial
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import torch
from common import fastest, race, report, timed
from crops import face_parts
from scipy import ndimage
from torch.nn import functional

from compjax import TemplateMixture, inference
from compjax.templates.projection import banks
from compjax.templates.scoring import pose_templates

TORCH_CHUNKS = (16, 32, 64)


class TorchStep:
    """The same step: conv2d for the scores, autograd for the tangents, then ascent on those."""

    def __init__(self, model: TemplateMixture, images: np.ndarray, compiled: bool) -> None:
        self.log_ratio = (
            torch.compile(self._log_ratio, dynamic=False) if compiled else self._log_ratio
        )
        self.templates = torch.tensor(np.array(model.templates))
        self.rate = torch.tensor(np.array(model.law.rate))
        prior = model.weights[:, None, None] * model.scale_weights[:, :, None]
        self.log_prior = torch.tensor(np.log(prior * model.rotation_weights[:, None]))
        self.images = torch.tensor(images - images.mean(axis=(1, 2), keepdims=True))[:, None]
        self.footprints, self.matrices, self.fits, self.padding = [], [], [], []
        for bank in banks(model.poses):
            self.footprints.append(torch.tensor(bank.footprints)[:, None])
            matrix = np.zeros((bank.footprints.size, self.templates[0].numel()), np.float32)
            for sources, blends in zip(bank.sources, bank.blends, strict=True):
                matrix[np.arange(len(matrix)), sources.ravel()] += blends.ravel()
            self.matrices.append(torch.tensor(matrix))
            room = images.shape[1:] - bank.extents + 1
            inside = (np.indices(room.max(axis=0))[None] < room[..., None, None]).all(axis=1)
            log_place = np.where(inside, -np.log(room.prod(axis=1))[:, None, None], -1e30)
            self.fits.append(torch.tensor(log_place, dtype=torch.float32))
            self.padding.append((bank.frame - bank.extents.min(axis=0)).tolist())

    def project(self, templates: torch.Tensor) -> list[torch.Tensor]:
        posed = []
        for matrix, footprint in zip(self.matrices, self.footprints, strict=True):
            x = (templates.flatten(1) @ matrix.T).view(-1, *footprint[:, 0].shape).transpose(0, 1)
            x = x - footprint * x.sum((2, 3), True) / footprint.sum((2, 3), True)
            posed.append(x / x.square().sum((2, 3), True).sqrt())
        return posed

    def _log_ratio(self, x: torch.Tensor, posed: list[torch.Tensor]) -> torch.Tensor:
        by_scale = []
        for scale, (filters, footprint) in enumerate(zip(posed, self.footprints, strict=True)):
            rows, columns = self.padding[scale]
            padded = functional.pad(x, (0, columns, 0, rows))
            n = footprint.sum((1, 2, 3)).view(-1, 1, 1)
            sums = functional.conv2d(padded, footprint)
            inverse = (functional.conv2d(padded**2, footprint) - sums**2 / n).clamp(1e-9).rsqrt()
            s = functional.conv2d(padded, filters.flatten(0, 1)[:, None])
            s = s.unflatten(1, filters.shape[:2]) * inverse[:, :, None]
            own = (self.rate / -torch.expm1(-2 * self.rate)).log() - self.rate
            constant = (own + self.log_prior[:, scale].T)[..., None, None]
            constant = constant + (self.fits[scale] - 0.5 * (n / (2 * math.pi)).log())[:, None]
            slope = torch.addcmul(self.rate.view(-1, 1, 1), s, n[:, None] / 2)
            by_scale.append(torch.addcmul(constant, s, slope).flatten(1).logsumexp(1))
        return torch.stack(by_scale).logsumexp(0).sum()

    @torch.no_grad()
    def scores(self, chunk: int) -> float:
        """The summed log-ratio alone, with none of the statistics that an M-step needs."""
        posed = self.project(self.templates)
        return sum(self.log_ratio(x, posed).item() for x in self.images.split(chunk))

    def step(self, chunk: int) -> float:
        """The summed log-ratio. The new rates and weights would follow from their gradients."""
        posed = [x.requires_grad_() for x in self.project(self.templates)]
        self.rate.requires_grad_()
        self.log_prior.requires_grad_()
        total = 0.0
        for x in self.images.split(chunk):
            value = self.log_ratio(x, posed)
            value.backward()
            total += value.item()
        templates = self.templates.clone().requires_grad_()
        optimiser = torch.optim.SGD([templates], lr=1e-4, momentum=0.5, maximize=True)
        for _ in range(4):
            optimiser.zero_grad()
            pairs = zip(self.project(templates), posed, strict=True)
            sum((new * old.grad).sum() for new, old in pairs).backward()
            optimiser.step()
        return total


def opencv_scores(model: TemplateMixture, images: np.ndarray, masked: bool) -> None:
    """The correlations alone. Unmasked is OpenCV's fast path, but wrong for a tilted template."""
    for bank, posed in zip(banks(model.poses), pose_templates(model), strict=True):
        filters = np.asarray(posed.filters)[..., 0]
        for footprint, templates in zip(bank.footprints, filters, strict=True):
            box = ndimage.find_objects(footprint.astype(int))[0]
            mask = footprint[box].astype(np.uint8) if masked and not footprint[box].all() else None
            for template, image in itertools.product(templates[:, *box].copy(), images):
                cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED, mask=mask)


def opencv_seconds(model: TemplateMixture, images: np.ndarray, masked: bool) -> float:
    """The better of its times with Intel's kernels and without."""
    times = []
    for use in (True, False):
        cv2.ipp.setUseIPP(use)
        times.append(timed(opencv_scores, model, images, masked)[1])
    return min(times)


def direct_flops(model: TemplateMixture, images: np.ndarray) -> float:
    """The arithmetic of one pass of plain correlations."""
    each = [
        (images.shape[1:] - bank.extents + 1).prod(axis=1) @ bank.n_pixels
        for bank in banks(model.poses)
    ]
    return 2.0 * sum(each) * len(images) * len(model.templates)


def bench_em_step(data: Path, out: Path) -> None:
    torch.set_flush_denormal(True)  # As XLA does. Without it PyTorch is several times slower.
    images = np.stack(face_parts(data, "train", "nose", (30, 33), 20, jitter=3)[:512])
    poses = {"scales": (0.83, 1.0, 1.17), "rotations": (-6.7, 0.0, 6.7)}
    model = inference.fit_templates(
        jax.random.key(0),
        images,
        16,
        (15, 18),
        **poses,
        start="random",
        max_steps=5,
        progress=False,
    ).model
    batches, many = model.pack(images), model.pack(np.tile(images, (10, 1, 1)))
    eager, compiled = (TorchStep(model, images, x) for x in (False, True))
    peers = {
        "PyTorch's step": eager.step,
        "PyTorch's scores": eager.scores,
        "torch.compile's step": compiled.step,
        "torch.compile's scores": compiled.scores,
    }
    for peer in peers.values():
        np.testing.assert_allclose(peer(64), model.log_ratio(images).sum(), rtol=1e-4)

    matrix, product = jnp.ones((2048, 2048)), jax.jit(jnp.matmul)
    seconds = race(
        {
            "compjax": lambda: inference.em_step(model, batches),
            "ten times the images": lambda: inference.em_step(model, many),
            "matrix product": lambda: product(matrix, matrix),
            **{f"{x}, {n}": partial(peer, n) for x, peer in peers.items() for n in TORCH_CHUNKS},
        }
    )
    ours = seconds["compjax"]
    report("compjax: ms", 1000 * ours, np.median)
    for name in peers:
        best, given = fastest(seconds, name), "The best of three chunk sizes; no denormals; warm"
        report(f"{name}: ms", 1000 * best, np.median, given=given)
        report(f"{name}: ratio", best / ours, np.median)
    for name, masked in (("OpenCV", True), ("OpenCV without masks", False)):
        theirs = opencv_seconds(model, images, masked)
        given = "The correlations alone; the better of with and without Intel's kernels"
        report(f"{name}: ms", 1000 * theirs, given=given)
        report(f"{name}: ratio", theirs / ours, np.median, target="20")
    rate = 2 * 2048**3 / seconds["matrix product"]
    report("matrix product: GFLOP/s", rate / 1e9, np.median)
    report("share of that rate", direct_flops(model, images) / ours / rate, np.median)
    report("ten times the images", seconds["ten times the images"] / ours, np.median, target="11")
    for name, packed in (("512", batches), ("5120", many)):
        memory = jax.jit(inference.em_step).lower(model, packed).compile().memory_analysis()
        report(f"working memory for {name}: MB", memory.temp_size_in_bytes / 1e6)
