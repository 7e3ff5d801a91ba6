"""The dual-head U-Net, and the two networks that the paper compares it with."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tj_skeleton.inference.normalization import CONTEXT_PLANES, LOW_RESOLUTION_STEP_PX
from tj_skeleton.training.attention import Cbam
from tj_skeleton.training.exportable_layers import average_blocks, average_channels
from tj_skeleton.training.recipe import ATTENTION_BLOCK_PX, Architecture

_TISSUE_PRIOR = 3.0  # logit; without cell-free training examples, every pixel is tissue
_LOW_RESOLUTION_LEVEL = 2  # of the U-Net: its features are `LOW_RESOLUTION_STEP_PX` apart


def _build_convolutions(input_channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        nn.Conv2d(width, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
    )


class _Block(nn.Module):
    def __init__(self, input_channels: int, level: int, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.widths[level]
        self.body = _build_convolutions(input_channels, width)
        self.shortcut = (
            nn.Conv2d(input_channels, width, 1) if architecture.kind == "resunet" else None
        )
        self.residual = (
            _build_convolutions(width, width) if level in architecture.deepened_levels else None
        )
        if self.residual is not None:
            self.residual[-1].state_dict()["weight"].zero_()  # initially the identity
        block_size = max(1, ATTENTION_BLOCK_PX // (architecture.stem * 2**level))
        self.attention = (
            Cbam(width, block_size if architecture.local_attention else None)
            if architecture.cbam
            else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        result = self.body(features)
        if self.shortcut is not None:
            result = result + self.shortcut(features)
        result = functional.relu(result)
        if self.residual is not None:
            result = functional.relu(result + self.residual(result))
        attended: Tensor = self.attention(result)
        return attended


class _GradingBranch(nn.Module):
    """The layers that predict damage. Their contributions to the tracing are initialised to zero.

    The attribute names are keys of stored checkpoints, and must not change.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths = architecture.widths
        self.context = nn.Conv2d(CONTEXT_PLANES, widths[_LOW_RESOLUTION_LEVEL - 1], 1)
        # One more downsampling step, so that the receptive field spans several cells beyond a lesion.
        self.wide_view = nn.Sequential(
            nn.MaxPool2d(2),
            *(
                layer
                for channel_count in (widths[-1], 128, 128)
                for layer in (nn.Conv2d(channel_count, 128, 3, padding=1), nn.ReLU())
            ),
            nn.Conv2d(128, widths[-1], 1),
            nn.Upsample(scale_factor=2, mode="bilinear"),
        )
        self.detail = nn.Conv2d(widths[0], 32, 3, padding=1)
        # The tracing features are invariant to intensity, so the input pixels are read again.
        self.pixels = nn.Conv2d(architecture.stem**2, 32, 3, padding=1)
        self.setting = nn.Sequential(
            nn.Conv2d(widths[_LOW_RESOLUTION_LEVEL], 32, 1),
            nn.Upsample(scale_factor=2**_LOW_RESOLUTION_LEVEL, mode="bilinear"),
        )
        self.mixing = nn.Conv2d(32, 32, 1)
        self.stain_head = nn.Conv2d(32, 2 * architecture.stem**2, 1)
        self.survey_head = nn.Sequential(
            nn.Conv2d(widths[_LOW_RESOLUTION_LEVEL], 32, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 3, 1),
        )
        for layer in (self.context, self.wide_view[-2], self.setting[0]):
            for values in layer.state_dict().values():
                values.zero_()
        self.stain_head.state_dict()["bias"][: architecture.stem**2] = -3.0
        self.tally = nn.Conv2d(widths[_LOW_RESOLUTION_LEVEL] + 32 + 2, 48, 3, padding=1)
        self.weighing = nn.Conv2d(3 * 48, 48, 1)
        self.loss_head = nn.Conv2d(48, 1, 1)

    def forward(self, pixels: Tensor, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stain logits, before pixel shuffle, and the low-resolution logits."""
        features = functional.relu(self.detail(fine) + self.pixels(pixels) + self.setting(coarse))
        features = features + functional.relu(self.mixing(features))
        logits = self.stain_head(features)
        # The local border loss is predicted from the pooled per-pixel density and stain.
        density, stain = torch.split(torch.sigmoid(logits.detach()), self.pixels.in_channels, 1)
        stained_density = density * stain
        pooled = [
            average_blocks(part, 2 ** (_LOW_RESOLUTION_LEVEL + 1))
            for part in (features, density, stained_density)
        ]
        sums = [8 * average_channels(part) for part in pooled[1:]]
        local_features = functional.relu(
            self.tally(torch.cat([pooled[0], *sums, average_blocks(coarse, 2)], 1))
        )
        context_features = _average_neighbourhood(local_features)
        combined = functional.relu(
            self.weighing(
                torch.cat(
                    [local_features, context_features, _average_neighbourhood(context_features)], 1
                )
            )
        )
        loss = functional.interpolate(self.loss_head(combined), scale_factor=2, mode="bilinear")
        return logits, torch.cat([self.survey_head(coarse), loss], 1)


def _average_neighbourhood(features: Tensor) -> Tensor:
    return functional.avg_pool2d(features, 5, 1, 2, count_include_pad=False)


class DualHeadNetwork(nn.Module):
    """Maps (N, 4, H, W) inputs to logits, in the order of `Maps` and `DamageMaps`.

    The skeleton head has two channels, border and tissue; the junction head has one. Without
    `architecture.grading` there are no other outputs, and only the first input plane is read.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths, depth, subpixel_count = (
            architecture.widths,
            len(architecture.widths),
            architecture.stem**2,
        )
        self.encoder = nn.ModuleList(
            _Block(input_channels, level, architecture)
            for level, input_channels in enumerate((subpixel_count, *widths[:-1]))
        )
        # A U-Net has one decoder node at each level, and UNet++ fills the triangle under them.
        self.nodes = [
            (level, column)
            for column in range(1, depth)
            for level in range(depth - column)
            if architecture.kind == "unet++" or level + column == depth - 1
        ]
        skips = {node: node[1] if architecture.kind == "unet++" else 1 for node in self.nodes}
        self.narrow = nn.ModuleList(
            nn.Conv2d(widths[level + 1], widths[level], 1) for level, _ in self.nodes
        )
        self.decoder = nn.ModuleList(
            _Block(widths[node[0]] * (skips[node] + 1), node[0], architecture)
            for node in self.nodes
        )
        self.skeleton_head = nn.Conv2d(widths[0], 2 * subpixel_count, 1)
        self.junction_head = nn.Conv2d(widths[0], subpixel_count, 1)
        state = self.skeleton_head.state_dict()
        state["weight"][subpixel_count:] = 0
        state["bias"][:subpixel_count], state["bias"][subpixel_count:] = -2.0, _TISSUE_PRIOR
        self.junction_head.state_dict()["bias"][:] = -3.0
        self.grading = _GradingBranch(architecture) if architecture.grading else None

    def forward(self, planes: Tensor) -> tuple[Tensor, ...]:
        stem, grading = self.architecture.stem, self.grading
        pixels = functional.pixel_unshuffle(planes[:, :1], stem)
        features = pixels = pixels.contiguous(memory_format=torch.channels_last)
        levels: list[list[Tensor]] = []
        for block in self.encoder:
            if levels:
                features = functional.max_pool2d(features, 2)
            if grading and len(levels) == _LOW_RESOLUTION_LEVEL:
                context = planes[:, 1:, ::LOW_RESOLUTION_STEP_PX, ::LOW_RESOLUTION_STEP_PX]
                features = features + grading.context(context)
            features = block(features)
            levels.append([features])
        if grading:
            levels[-1] = [features + grading.wide_view(features)]
        for (level, column), narrow, block in zip(
            self.nodes, self.narrow, self.decoder, strict=True
        ):
            coarser = levels[level + 1][column - 1 if self.architecture.kind == "unet++" else -1]
            upsampled = functional.interpolate(narrow(coarser), scale_factor=2)
            levels[level].append(block(torch.cat([*levels[level], upsampled], 1)))
        fine_features = levels[0][-1]
        heads = [self.skeleton_head(fine_features), self.junction_head(fine_features)]
        low_resolution = []
        if grading:
            stain, coarse = grading(pixels, fine_features, levels[_LOW_RESOLUTION_LEVEL][-1])
            heads, low_resolution = [*heads, stain], [coarse]
        return *(functional.pixel_shuffle(head, stem) for head in heads), *low_resolution
