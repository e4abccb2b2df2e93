"""The base class of the parts that a config can freeze."""

from typing import Any

from torch import nn


class FreezableModule(nn.Module):
    """A module that, when frozen, has no gradients and stays in eval mode."""

    frozen = False

    def freeze(self, frozen: bool) -> None:
        if frozen:
            self.requires_grad_(False).eval()
        self.frozen = frozen

    def train(self, mode: bool = True) -> Any:
        return super().train(mode and not self.frozen)
