"""Training hyperparameters and their presets. Field names are stored, and must not change."""

from dataclasses import dataclass, replace
from typing import Literal

from tj_skeleton.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Depth is the number of `widths`. A checkpoint that lacks a field gets its default."""

    kind: Literal["unet", "resunet", "unet++"] = "unet"
    widths: tuple[int, ...] = (32, 48, 64, 96)
    stem: int = 2  # pixel-unshuffle factor: 2 quarters the cost and loses no pixel
    deepened_levels: tuple[
        int, ...
    ] = ()  # levels whose blocks have an extra residual pair of convolutions
    cbam: bool = True
    grading: bool = False  # also read the context planes, and predict damage and cell size
    local_attention: bool = True  # pool over 96 px, so that the output is independent of tiling

    @property
    def stride(self) -> int:
        """The input height and width must be multiples of this."""
        coarsest: int = self.stem * 2 ** (len(self.widths) - 1)
        return max(coarsest, ATTENTION_BLOCK_PX) if self.cbam and self.local_attention else coarsest


ATTENTION_BLOCK_PX = 32


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's: Table 1, and the weights of equations 6-8."""

    architecture: Architecture = Architecture(
        widths=(64, 128, 256, 512, 1024), stem=1, local_attention=False
    )
    from_shipped: bool = False
    steps: int = 30_000
    batch_size: int = 4
    window_px: int = 512
    window_stride_px: int = 256
    learning_rate: float = 1e-3
    final_learning_rate: float = 1e-5
    warmup_steps: int = 0
    muon: bool = False  # for the inner convolutions, in place of AdamW
    frozen_statistics: bool = False  # batch normalisation keeps the initial running statistics
    weight_decay: float = 1e-4
    max_gradient_norm: float = 1.0
    seed: int = 42
    cldice_weight: float = 0.3
    junction_weight: float = 4.0
    max_border_weight: float = 100.0  # caps on the BCE's positive weight
    max_junction_weight: float = 500.0
    tube_radius_px: float = 0.5  # at half height; 0.5 is the paper's one-pixel line
    rescale: bool = False  # to the working cell size; otherwise native resolution
    augment: bool = False
    planted_share: float = 0.0  # fraction of the generated fields that are damaged real images
    simulated_share: float = 0.0  # fraction of generated windows, if there are labels
    empty_share: float = 0.0  # fraction of the simulated fields that have no tissue


_COMPACT = Recipe(
    # Depth is cheap at the coarse levels.
    architecture=Architecture(deepened_levels=(2, 3), grading=True),
    steps=50_000,
    batch_size=8,
    window_px=128,
    window_stride_px=1,
    learning_rate=3e-3,
    warmup_steps=200,
    muon=True,
    weight_decay=0.02,
    # The decoder reads the outputs as probabilities, which large positive weights would inflate.
    max_border_weight=1.5,
    max_junction_weight=3.0,
    tube_radius_px=1.3,
    rescale=True,
    augment=True,
    simulated_share=0.75,
    empty_share=0.075,
)

PRESETS = {
    "fine-tune": replace(
        _COMPACT,
        from_shipped=True,
        steps=2000,
        learning_rate=1.5e-3,
        warmup_steps=20,
        frozen_statistics=True,
        muon=False,  # no better here, and slow on a CPU without bfloat16
        simulated_share=0.375,
    ),
    "compact": _COMPACT,
    "labels-only": replace(
        _COMPACT,
        architecture=replace(_COMPACT.architecture, grading=False),  # labels do not show damage
        steps=2000,
        warmup_steps=50,
        simulated_share=0,
    ),
    "paper": Recipe(),
    # The paper's labels, loss and optimiser, on a network and windows that a CPU can train.
    "small": Recipe(
        architecture=Architecture(widths=(16, 32, 48, 64), local_attention=False),
        steps=2000,
        window_px=128,
        window_stride_px=64,
        rescale=True,
    ),
}


def choose_recipe(preset: str, steps: int | None = None, seed: int | None = None) -> Recipe:
    """Return `PRESETS[preset]`, with `steps` and `seed` overridden if they are given."""
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose {', '.join(PRESETS)}.")
    recipe = PRESETS[preset]
    return replace(recipe, steps=steps or recipe.steps, seed=recipe.seed if seed is None else seed)
