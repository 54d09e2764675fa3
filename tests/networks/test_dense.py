import pytest
import torch

from vmpo.networks.dense import Dense

close = torch.testing.assert_close


def test_tanh_is_tanh():
    layer = Dense([1, 1], "tanh")
    layer.load_state_dict({"0.weight": torch.ones(1, 1), "0.bias": torch.zeros(1)})
    values = torch.linspace(-30, 30, 1001)[:, None].requires_grad_()
    close(layer(values), values.tanh())
    close(torch.autograd.grad(layer(values).sum(), values), torch.autograd.grad(values.tanh().sum(), values))


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
@pytest.mark.parametrize("input_gradient", [False, True])
def test_dense_layers_in_place_equal_torchs_own(activation, input_gradient):
    torch.manual_seed(0)
    dense, inputs = (
        Dense([5, 7, 6, 3], activation).double(),
        torch.randn(4, 2, 5).double().requires_grad_(input_gradient),
    )
    dense.insert(1, torch.nn.LayerNorm(7).double())  # a kind that has no form in place
    seed, sources = torch.randn(4, 2, 3).double(), [*dense.parameters(), *[inputs] * input_gradient]
    kept = inputs.clone(), seed.clone()
    outputs = dense(inputs), torch.nn.Sequential.forward(dense, inputs)
    torch.testing.assert_close(*((each, torch.autograd.grad(each, sources, seed)) for each in outputs))
    torch.testing.assert_close((inputs, seed), kept, rtol=0, atol=0)
