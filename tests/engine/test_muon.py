import pytest
import torch

from recant_d2.engine.muon import Muon, orthogonalize_stacks


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalize_maps_singular_values_near_one(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    [result] = orthogonalize_stacks([left * torch.logspace(0, -2, 16) @ right])
    singular_values = (left.mT @ result @ right.mT).diagonal(dim1=1, dim2=2)
    assert 0.6 < singular_values.min() < singular_values.max() < 1.25


def test_padding_into_one_batch_gives_the_same_result():
    torch.manual_seed(0)
    stacks = [torch.randn(shape) for shape in [(3, 16, 48), (2, 40, 8), (1, 8, 40_000), (1, 9, 9)]]
    expected = orthogonalize_stacks(stacks)
    torch.testing.assert_close(orthogonalize_stacks(stacks, pad=True), expected, atol=1e-4, rtol=0)


def test_step_applies_nesterov_momentum_and_decoupled_decay():
    torch.manual_seed(0)
    weights = [torch.randn(shape, requires_grad=True) for shape in [(16, 8), (8, 8, 3, 3), (16, 8)]]
    optimizer = Muon([{"params": weights, "orthogonal": True, "lr": 0.1}], 0.5)
    expected = [weight.detach().clone() for weight in weights]
    momenta = [torch.zeros_like(weight) for weight in weights]
    for _ in range(3):
        for weight, reference, momentum in zip(weights, expected, momenta, strict=True):
            weight.grad = torch.randn_like(weight)
            direction = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).flatten(1)
            [update] = orthogonalize_stacks([direction[None]])
            reference.mul_(0.95).sub_(
                0.02 * max(direction.shape) ** 0.5 * update.reshape_as(weight)
            )
        optimizer.step()
    torch.testing.assert_close(weights, expected, atol=1e-4, rtol=0)


def test_other_groups_use_adamw():
    torch.manual_seed(0)
    matrix, bias = torch.randn(8, 8, requires_grad=True), torch.ones(8, requires_grad=True)
    reference = torch.ones(8, requires_grad=True)
    groups = [{"params": [matrix], "orthogonal": True, "lr": 0.1}, {"params": [bias], "lr": 0.1}]
    for optimizer in 5 * [Muon(groups, 0.01), torch.optim.AdamW([reference], 0.1)]:
        optimizer.zero_grad()
        sum(weights.square().sum() for weights in (matrix, bias, reference)).backward()
        optimizer.step()
    torch.testing.assert_close(bias, reference)
