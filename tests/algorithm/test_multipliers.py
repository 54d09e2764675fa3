import pytest
import torch

from vmpo.algorithm.multipliers import Multipliers

close = torch.testing.assert_close


def test_a_logarithms_gradient_does_not_shrink_with_its_multiplier():
    multipliers = Multipliers([1e-4, 10.0], [1e-8, 1e-8], 50.0, logarithmic=True)
    sum(each.sum() for each in multipliers()[:2]).backward()
    assert multipliers.stored.grad.tolist() == [1, 1]


@pytest.mark.parametrize("logarithmic", [False, True])
def test_multipliers_are_held_between_their_bounds(logarithmic):
    multipliers = Multipliers([2.0, 0.5], [0.1, 0.01], 50.0, logarithmic)
    close(multipliers()[:2], (torch.tensor(2.0), torch.tensor([0.5])))
    multipliers.stored.data += torch.tensor([-99.0, 99.0])
    multipliers.project()
    close(multipliers()[:2], (torch.tensor(0.1), torch.tensor([50.0])))
