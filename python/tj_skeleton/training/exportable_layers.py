"""Simple layers, in the forms that ONNX Runtime and PyTorch each run fastest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

FOLD_SIDE_PX = 4  # the output block of `convolve_folded`; it must divide the image's sides


def average_channels(features: Tensor) -> Tensor:
    """Return the (N, 1, Y, X) mean over the channels of (N, C, Y, X) `features`."""
    channel_count = int(features.shape[1])
    return functional.conv2d(
        features, features.new_tensor([1 / channel_count] * channel_count).view(1, -1, 1, 1)
    )


def average_blocks(features: Tensor, side: int) -> Tensor:
    """Return the (N, C, Y / side, X / side) block means of (N, C, Y, X) `features`."""
    if not torch.onnx.is_in_onnx_export():
        return functional.avg_pool2d(features, side)
    channel_count = int(features.shape[1])
    kernel = torch.full((channel_count, 1, side, side), 1 / side**2)
    return functional.conv2d(features, kernel, stride=side, groups=channel_count)


def convolve_folded(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """Return `layer(features)` for a single-output layer, as a strided convolution and a pixel shuffle."""
    shifted_kernels = [
        functional.pad(layer.weight, (x, FOLD_SIDE_PX - 1 - x, y, FOLD_SIDE_PX - 1 - y))
        for y in range(FOLD_SIDE_PX)
        for x in range(FOLD_SIDE_PX)
    ]
    kernel = torch.tensor(torch.cat(shifted_kernels).tolist())
    bias = None if layer.bias is None else torch.tensor(layer.bias.tolist() * FOLD_SIDE_PX**2)
    return functional.pixel_shuffle(
        functional.conv2d(features, kernel, bias, FOLD_SIDE_PX, layer.padding), FOLD_SIDE_PX
    )


def upsample_bilinear(features: Tensor, factor: int) -> Tensor:
    """Enlarge (N, C, Y, X) `features`. In training, matrix products give a faster gradient."""
    if torch.onnx.is_in_onnx_export():
        return functional.interpolate(features, scale_factor=factor, mode="bilinear")
    count, channel_count, height, width = features.shape
    rows, columns = (_make_interpolation_matrix(features, side, factor) for side in (height, width))
    pixels = columns @ features.permute(0, 2, 3, 1)
    pixels = rows @ pixels.reshape(count, height, -1)
    return pixels.reshape(count, factor * height, factor * width, channel_count).permute(0, 3, 1, 2)


def _make_interpolation_matrix(like: Tensor, side: int, factor: int) -> Tensor:
    positions = (torch.arange(factor * side, device=like.device) + 0.5) / factor - 0.5
    distances = positions.clamp(0, side - 1)[:, None] - torch.arange(side, device=like.device)
    return (1 - distances.abs()).clamp(min=0).to(like.dtype)
