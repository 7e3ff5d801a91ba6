import pytest
import torch

from tj_skeleton.training.muon import Muon


@pytest.mark.parametrize("shape", [(32, 48, 3, 3), (64, 32, 1, 1)])
def test_muon_matches_pytorch(shape):
    """The tolerance is the rounding of PyTorch's bfloat16."""
    torch.manual_seed(0)
    kernel = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    initial = kernel.permute(0, 2, 3, 1).flatten(1).clone()
    matrix = initial.clone()
    optimizers = (
        Muon([kernel], weight_decay=0.1),
        torch.optim.Muon([matrix], weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        kernel.grad = torch.randn_like(kernel)
        matrix.grad = kernel.grad.permute(0, 2, 3, 1).flatten(1).clone()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.1
            optimizer.step()
    error = kernel.permute(0, 2, 3, 1).flatten(1) - matrix
    assert error.norm() < 0.03 * (matrix - initial).norm()
