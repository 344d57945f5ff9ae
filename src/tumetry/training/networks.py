"""The networks. Each takes (batch, channel, deep, down, across), and a 2-D one takes a patch one slice deep."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_PAPER_WIDTHS = (16, 32, 64, 128, 256)


def is_flat(network: str) -> bool:
    return network.endswith("2d")


def halvings(network: str, patch: Sequence[float]) -> int:
    """How often the network halves a patch. Those that configure themselves stop at about four voxels."""
    if network not in ("compact", "compact2d", "nnunet"):
        return 5 if network == "dynunet" else 4
    return min(max(int(min(patch[is_flat(network) :]) / 2.5).bit_length() - 1, 2), 5)


def build_network(
    name: str, inputs: int, classes: int, patch: Sequence[int], dropout: float = 0.0, wide: bool = False
) -> nn.Module:
    dimensions, depth = 2 if is_flat(name) else 3, halvings(name, patch)
    network: nn.Module
    if name.startswith("compact"):
        widths = (48, 96, 192, 256, 320) if wide else (32, 64, 96, 128, 160)
        network = CompactUNet(dimensions, inputs, classes, widths[:depth])
    elif name == "dilated2d":
        network = DilatedUNet(inputs, classes)
    else:
        from monai.networks import nets

        if name in ("unet2d", "unet3d"):
            network = nets.UNet(dimensions, inputs, classes, _PAPER_WIDTHS, [2] * 4, num_res_units=2, dropout=dropout)
        elif name == "unetpp2d":
            network = nets.BasicUNetPlusPlus(2, inputs, classes, (*_PAPER_WIDTHS, 16), dropout=dropout)
            for module in network.modules():
                vars(module)["is_pad"] = False  # patches are multiples of 16
        else:
            kernels, strides = [3] * (depth + 1), [1] + [2] * depth
            network = nets.DynUNet(
                3, inputs, classes, kernels, strides, strides[1:], dropout=dropout or None, res_block=name == "dynunet"
            )
    return _Slicewise(network) if dimensions == 2 else network


class _Slicewise(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = self.network(x.squeeze(2))
        return (scores[0] if isinstance(scores, list) else scores).unsqueeze(2)


def _layer(kind: str, dimensions: int) -> Any:
    return getattr(nn, f"{kind}{dimensions}d")


def convolution(
    dimensions: int, inputs: int, outputs: int, stride: int = 1, kernel: int = 3, gap: int = 1
) -> nn.Module:
    return nn.Sequential(
        _layer("Conv", dimensions)(inputs, outputs, kernel, stride, (kernel - 1) // 2 * gap, gap, bias=False),
        _layer("BatchNorm", dimensions)(outputs, momentum=0.02),
        nn.ReLU(inplace=True),
    )


class CompactUNet(nn.Module):
    """Works at half resolution and unfolds its scores at the end, because a PET is blurred over several voxels."""

    def __init__(self, dimensions: int, inputs: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        steps, first = list(pairwise(widths)), convolution(dimensions, inputs, widths[0], 2, 4)
        self.down = nn.ModuleList([first, *(convolution(dimensions, a, b, 2) for a, b in steps)])
        self.encode = nn.ModuleList(convolution(dimensions, width, width) for width in widths)
        self.narrow = nn.ModuleList(convolution(dimensions, b, a, kernel=1) for a, b in steps)
        self.decode = nn.ModuleList(convolution(dimensions, a, a) for a, _ in steps)
        self.head = _layer("ConvTranspose", dimensions)(widths[0], classes, 2, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down, encode in zip(self.down, self.encode, strict=True):
            x = down(x)
            x = x + encode(x)
            skips.append(x)
        for narrow, decode, skip in zip(self.narrow[::-1], self.decode[::-1], skips[-2::-1], strict=True):
            x = skip + functional.interpolate(narrow(x), scale_factor=2.0)
            x = x + decode(x)
        return self.head(x)


class _DilatedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(convolution(2, inputs, outputs), convolution(2, outputs, outputs, gap=2))
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x) + self.shortcut(x)


class DilatedUNet(nn.Module):
    """The lymphoma paper's organ network: five levels of residual blocks, max pooling and bilinear upsampling."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.encode = nn.ModuleList(_DilatedBlock(a, b) for a, b in pairwise((inputs, *_PAPER_WIDTHS)))
        self.decode = nn.ModuleList(_DilatedBlock(a + b, b) for a, b in pairwise(_PAPER_WIDTHS[::-1]))
        self.head = nn.Conv2d(_PAPER_WIDTHS[0], classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for encode in self.encode:
            skips.append(x := encode(functional.max_pool2d(x, 2) if skips else x))
        for decode, skip in zip(self.decode, skips[-2::-1], strict=True):
            x = decode(torch.cat([functional.interpolate(x, scale_factor=2.0, mode="bilinear"), skip], 1))
        return self.head(x)
