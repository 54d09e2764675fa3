import pytest
import torch

from vmpo.algorithm.adam import Adam

close = torch.testing.assert_close


@pytest.mark.parametrize("max_norm", [0.0, 0.5])
def test_adam_equals_torchs(max_norm):
    torch.manual_seed(0)
    ours = [torch.randn(3, 2), torch.randn(4)]
    theirs = [each.clone().requires_grad_() for each in ours]
    adam, reference = Adam(ours, 0.01, max_norm), torch.optim.Adam(theirs, 0.01)
    for _ in range(30):
        for each in theirs:
            each.grad = torch.randn_like(each) * torch.rand(())
        adam.step(ours, [each.grad for each in theirs])
        torch.nn.utils.clip_grad_norm_(theirs, max_norm or torch.inf)
        reference.step()
    close(ours, theirs)
