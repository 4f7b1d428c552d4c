"""One pass of DINOv2 beside the same network in PyTorch."""

from pathlib import Path

import numpy as np
import torch
from common import race, report
from torch.nn import functional

from compjax.front_ends import dinov2

HEADS, PATCH = 6, 14


class TorchDinov2:
    """The operations of transformers' Dinov2Model, with its fused attention."""

    def __init__(self, checksum: str) -> None:
        self.weights = {x: torch.tensor(y) for x, y in dinov2._SOURCE.read(checksum).items()}

    def pair(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def normalised(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.pair(name), eps=1e-6)

    def embedded(self, picture: np.ndarray) -> torch.Tensor:
        pixels = torch.tensor((picture - dinov2._MEAN) / dinov2._DEVIATION, dtype=torch.float32)
        kernel = self.pair("embeddings.patch_embeddings.projection")
        patches = functional.conv2d(pixels.permute(2, 0, 1)[None], *kernel, stride=PATCH)
        positions = self.weights["embeddings.position_embeddings"]
        grid = positions[:, 1:].mT.unflatten(2, (37, 37))
        patches += functional.interpolate(grid, patches.shape[2:], mode="bicubic")
        first = self.weights["embeddings.cls_token"] + positions[:, :1]
        return torch.cat([first, patches.flatten(2).mT], dim=1)

    def block(self, x: torch.Tensor, layer: str) -> torch.Tensor:
        def linear(x: torch.Tensor, name: str) -> torch.Tensor:
            return functional.linear(x, *self.pair(layer + name))

        unit = self.normalised(x, f"{layer}norm1")
        projected = (linear(unit, f"attention.attention.{y}") for y in ("query", "key", "value"))
        heads = (y.unflatten(2, (HEADS, -1)).transpose(1, 2) for y in projected)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = (
            x
            + linear(mixed, "attention.output.dense") * self.weights[f"{layer}layer_scale1.lambda1"]
        )
        hidden = functional.gelu(linear(self.normalised(x, f"{layer}norm2"), "mlp.fc1"))
        return x + linear(hidden, "mlp.fc2") * self.weights[f"{layer}layer_scale2.lambda1"]

    @torch.inference_mode()
    def __call__(self, picture: np.ndarray) -> np.ndarray:
        x = self.embedded(picture)
        for index in range(12):
            x = self.block(x, f"encoder.layer.{index}.")
        return self.normalised(x, "layernorm")[0, 1:].numpy()


def bench_pass(data: Path, out: Path) -> None:
    torch.set_flush_denormal(True)
    for side in (26, 38):
        network = dinov2.Dinov2.pretrained(side**2)
        peer = TorchDinov2(network.checksum)
        picture = np.random.default_rng(0).random((side * PATCH, side * PATCH, 3), np.float32)
        ours = network.planes(picture)[0][:side, :side].reshape(side**2, -1)
        np.testing.assert_allclose(ours, peer(picture), atol=5e-3)
        runners = {"ours": network.planes, "peer": peer}
        seconds = race({x: lambda y=y, picture=picture: y(picture) for x, y in runners.items()})
        report(f"{side**2} patches: s", seconds["ours"], np.median)
        ratios = seconds["ours"] / seconds["peer"]
        report(f"{side**2} patches: over PyTorch", ratios, np.median, target="1")
