"""ResNet-18 in its ImageNet layout (He et al., CVPR 2016), for one partner's strip of an image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

Size = tuple[int, int]


def resnet18(shape: Sequence[int], width: int = 10, *, ordinary: bool = False) -> nn.Sequential:
    """For strips of `shape` (channels, height, width).

    A strip soon shrinks to a pixel or two, after which most kernel taps only ever meet padding. They
    are left out, unless `ordinary` is set. From the same seed both forms are the same function.
    """
    size = (shape[1], shape[2])
    relu, pool = nn.ReLU(inplace=True), nn.MaxPool2d(3, stride=2, padding=1)
    layers: list[nn.Module] = [
        _normalised_convolution(shape[0], 64, 7, 2, size, ordinary),
        # The two commute, and pooling first leaves a quarter of the pixels.
        *((relu, pool) if ordinary else (pool, relu)),
    ]
    size, channels = _strided(size, 4), 64
    for outputs, first_stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        for stride in (first_stride, 1):
            layers.append(_Block(channels, outputs, stride, size, ordinary))
            size, channels = _strided(size, stride), outputs
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, width))
    return network if ordinary else channels_last(network)


def channels_last(network: nn.Sequential) -> nn.Sequential:
    """The layout in which convolutions are quickest. Inputs may be in either."""
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, size: Size, ordinary: bool) -> None:
        super().__init__()
        self.first = _normalised_convolution(inputs, outputs, 3, stride, size, ordinary)
        self.second = _normalised_convolution(outputs, outputs, 3, 1, _strided(size, stride), ordinary)
        self.shortcut = (
            nn.Identity()
            if stride == 1
            else _normalised_convolution(inputs, outputs, 1, stride, size, ordinary)
        )

    def forward(self, maps: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(maps).relu_())
        return residual.add_(self.shortcut(maps)).relu_()


class _OnePixel(nn.Conv2d):
    """A convolution with one output pixel and no dead taps is a matrix product, which is quicker."""

    def forward(self, input: Tensor) -> Tensor:
        rows, columns = self.kernel_size
        window, weight = (
            each.movedim(1, 3).flatten(1) for each in (input[..., :rows, :columns], self.weight)
        )
        return nn.functional.linear(window, weight)[:, :, None, None]


def _normalised_convolution(
    inputs: int, outputs: int, kernel: int, stride: int, size: Size, ordinary: bool
) -> nn.Sequential:
    kind = _OnePixel if not ordinary and _strided(size, stride) == (1, 1) else nn.Conv2d
    convolution = kind(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    if not ordinary:
        _drop_dead_taps(convolution, size)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def _drop_dead_taps(convolution: nn.Conv2d, size: Size) -> None:
    kernel, stride = convolution.kernel_size[0], convolution.stride[0]
    centre = kernel // 2
    rows, columns = (
        slice(max(0, centre - (outputs - 1) * stride), min(kernel, centre + pixels))
        for pixels, outputs in zip(size, _strided(size, stride), strict=True)
    )
    convolution.weight = nn.Parameter(convolution.weight.detach()[:, :, rows, columns].clone())
    convolution.kernel_size = tuple(convolution.weight.shape[2:])
    convolution.padding = (centre - rows.start, centre - columns.start)


def _strided(size: Size, stride: int) -> Size:
    return -(-size[0] // stride), -(-size[1] // stride)
