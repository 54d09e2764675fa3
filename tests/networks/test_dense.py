import pytest
import torch

from vmpo.networks.dense import Dense

close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def fused_however_small(monkeypatch):
    monkeypatch.setattr("vmpo.networks.dense._LEAST_WORK", 0)


def test_tanh_is_tanh():
    layer = Dense([1, 1], "tanh")
    layer.load_state_dict({"0.weight": torch.ones(1, 1), "0.bias": torch.zeros(1)})
    values = torch.linspace(-30, 30, 1001)[:, None].requires_grad_()
    close(layer(values), values.tanh())
    close(torch.autograd.grad(layer(values).sum(), values), torch.autograd.grad(values.tanh().sum(), values))


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
@pytest.mark.parametrize("input_gradient", [False, True])
def test_fused_layers_equal_torchs_own(activation, input_gradient):
    torch.manual_seed(0)
    dense, inputs = Dense([5, 70, 6, 3], activation), torch.randn(40, 2, 5).requires_grad_(input_gradient)
    seed, sources = torch.randn(40, 2, 3), [*dense.parameters(), *[inputs] * input_gradient]
    kept = inputs.clone(), seed.clone()
    outputs = dense(inputs), torch.nn.Sequential.forward(dense, inputs)
    close(*((each, torch.autograd.grad(each, sources, seed)) for each in outputs))
    close((inputs, seed), kept, rtol=0, atol=0)
    with torch.inference_mode():
        assert torch.equal(dense(inputs), outputs[0])


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
def test_under_autocast_they_equal_torchs_own_to_bfloat16s_digits(activation):
    torch.manual_seed(0)
    dense, inputs, seed = Dense([16, 32, 8], activation), torch.randn(4000, 16), torch.rand(4000, 8)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = dense(inputs)
    exact = torch.nn.Sequential.forward(dense, inputs)
    assert rounded.dtype == torch.bfloat16
    gradients = (torch.autograd.grad(each.float(), list(dense.parameters()), seed) for each in (rounded, exact))
    for ours, theirs in zip(*gradients, strict=True):
        assert (ours - theirs).norm() < 0.03 * theirs.norm()


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
def test_a_penalty_on_the_gradient_can_be_trained(activation):
    torch.manual_seed(0)
    dense, inputs = Dense([5, 7, 3], activation), torch.randn(20, 5).requires_grad_()

    def of_penalty(outputs):
        (slope,) = torch.autograd.grad(outputs.square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(slope.square().mean(), list(dense.parameters()))

    close(of_penalty(dense(inputs)), of_penalty(torch.nn.Sequential.forward(dense, inputs)))
