import pytest
import torch
from torch.nn import functional

from tj_skeleton.training.exportable_layers import upsample_bilinear


@pytest.mark.parametrize("factor", [2, 16])
def test_upsample_bilinear_equals_interpolate(factor):
    features = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    expected = functional.interpolate(features, scale_factor=factor, mode="bilinear")
    assert torch.allclose(upsample_bilinear(features, factor), expected, atol=1e-5)
