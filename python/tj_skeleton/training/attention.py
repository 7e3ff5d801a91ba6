"""The convolutional block attention module (CBAM), equations 1-4 of the paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tj_skeleton.training.exportable_layers import (
    FOLD_SIDE_PX,
    average_blocks,
    average_channels,
    convolve_folded,
    upsample_bilinear,
)

_MIN_COMPILED_BLOCK_SIZE = 8


class Cbam(nn.Module):
    """Channel and spatial attention.

    Channel attention pools over 3 x 3 blocks with a side of `block_size`, or globally if it is
    None.
    """

    def __init__(self, channel_count: int, block_size: int | None) -> None:
        super().__init__()
        self.block_size = block_size
        hidden_width = max(channel_count // 16, 8)
        self.mlp = nn.Sequential(
            nn.Conv2d(channel_count, hidden_width, 1),
            nn.ReLU(),
            nn.Conv2d(hidden_width, channel_count, 1),
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        features = features * self._compute_channel_weights(features)  # equation 1
        return features * torch.sigmoid(self._compute_spatial_logits(features))  # equations 2 and 4

    def _compute_spatial_logits(self, features: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            summary = torch.cat([average_channels(features), features.amax(1, keepdim=True)], 1)
            if self.block_size and self.block_size % FOLD_SIDE_PX == 0:
                return convolve_folded(self.spatial, summary)
        else:
            pixels = features.permute(0, 2, 3, 1)  # channels last: several times faster on a CPU
            summary = torch.stack([pixels.mean(3), pixels.max(3).values], 3).permute(0, 3, 1, 2)
        logits: Tensor = self.spatial(summary)
        return logits

    def _compute_channel_weights(self, features: Tensor) -> Tensor:
        if self.block_size is None:
            mean, maximum = features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)
        else:
            blocks = average_blocks(features, self.block_size)
            mean = functional.avg_pool2d(blocks, 3, 1, 1, count_include_pad=False)
            maximum = functional.max_pool2d(blocks, 3, 1, 1)
        weights = torch.sigmoid(self.mlp(mean) + self.mlp(maximum))  # equation 3
        if self.block_size is None:
            return weights
        return upsample_bilinear(weights, self.block_size)


def compile_attention(network: nn.Module) -> None:
    """Fuse the attention's elementwise operations, at the levels where they are memory-bound."""
    for module in network.modules():
        if isinstance(module, Cbam) and (module.block_size or 0) >= _MIN_COMPILED_BLOCK_SIZE:
            module.compile(dynamic=False)
