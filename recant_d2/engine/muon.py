"""Muon (Jordan et al., 2024): momentum SGD that orthogonalizes each matrix's update.

All singular values of an update are then near 1, so a weak gradient direction, such as a rare
word's, moves the weights as far as a strong one.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
MAX_PADDED_ELEMENTS = 256 * 1024  # up to this size, a GPU's cost is launches, not arithmetic


class Muon(torch.optim.AdamW):
    """Muon for the parameter groups with `orthogonal=True`, and AdamW for the others.

    A group's matrices of one shape are stacked. Their momentum is one tensor, in the state of the
    first of them. Updates are scaled to AdamW's typical RMS, so one learning rate suits both.

    Args:
        groups: parameter groups, which can set their own "lr" and "weight_decay".
        weight_decay: the default decoupled weight decay.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, weight_decay=weight_decay, fused=True)
        self._step_supports_amp_scaling = False  # makes a GradScaler skip a step that overflowed

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("orthogonal")]
        try:
            loss = super().step(closure)
        finally:
            self.param_groups = groups
        for group in groups:
            if group.get("orthogonal"):
                self._update_group(group)
        return loss

    def _update_group(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        if not by_shape:
            return
        stacks = list(by_shape.values())
        gradients = [torch.stack([weight.grad for weight in stack]).flatten(2) for stack in stacks]
        for stack, gradient in zip(stacks, gradients, strict=True):
            if "momentum" not in (state := self.state[stack[0]]):
                state.update(momentum=torch.zeros_like(gradient), step=torch.zeros(()))
        momenta = [self.state[stack[0]]["momentum"] for stack in stacks]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)  # Nesterov
        updates = orthogonalize_stacks(gradients, pad=gradients[0].is_cuda)
        all_weights = [weight for stack in stacks for weight in stack]
        torch._foreach_mul_(all_weights, 1 - group["lr"] * group["weight_decay"])
        for stack, update in zip(stacks, updates, strict=True):
            step_size = group["lr"] * 0.2 * max(update.shape[1:]) ** 0.5
            matrices = update.contiguous().view(-1, *stack[0].shape).unbind()
            torch._foreach_add_(stack, matrices, alpha=-step_size)


def orthogonalize_stacks(stacks: list[Tensor], pad: bool = False) -> list[Tensor]:
    """Orthogonalize each (M, rows, columns) stack. Their shapes can differ.

    Args:
        pad: zero-pad the small matrices into one batch, which gives the same result in fewer
            kernel launches.
    """
    wide = [stack.mT if stack.shape[1] > stack.shape[2] else stack for stack in stacks]
    small = [i for i, stack in enumerate(wide) if pad and stack[0].numel() <= MAX_PADDED_ELEMENTS]
    results = {i: orthogonalize_matrices(stack) for i, stack in enumerate(wide) if i not in small}
    if small:
        counts, rows, columns = zip(*(wide[index].shape for index in small), strict=True)
        padded = wide[0].new_zeros(sum(counts), max(rows), max(columns))

        def split_unpadded(batch: Tensor) -> list[Tensor]:
            parts = zip(batch.split(counts), rows, columns, strict=True)
            return [part[:, :row_count, :column_count] for part, row_count, column_count in parts]

        torch._foreach_copy_(split_unpadded(padded), [wide[index] for index in small])
        results.update(zip(small, split_unpadded(orthogonalize_matrices(padded)), strict=True))
    return [results[i] if wide[i] is stack else results[i].mT for i, stack in enumerate(stacks)]


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Map the singular values of (M, rows, columns) to near 1. Fastest if rows <= columns."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
