"""One training step: gradient accumulation, loss scaling, clipping and the divergence check."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from inspect import signature
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..errors import RecantError, format_truncated_list
from ..modeling import RECANTFormer
from ..modeling.structures import Sample
from ..utils.devices import configure_backends, start_copy_to_host
from ..utils.process import trim_malloc

MAX_CPU_PIXELS = 4 * 800**2  # per backward pass; the paper's whole batch would need over 20 GB

# Recent PyTorch releases deprecate `broadcast_buffers` for this argument.
_HAS_FORWARD_SYNC = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
NO_BUFFER_SYNC: dict[str, Any] = {
    "forward_sync_buffers" if _HAS_FORWARD_SYNC else "broadcast_buffers": False
}


class TrainStep:
    """Updates `model` on one batch per call.

    A call waits for the device once per micro-batch, for matching, and once for the losses.
    With a fused optimizer on a GPU it doesn't wait for the backward pass, so the next batch's
    preparation overlaps it. The optimizer then skips a non-finite update on the device, and a
    non-finite gradient is reported by the next call.

    Args:
        cfg: gives the batch size, RECANT.SOLVER.ACCUMULATE and SOLVER.CLIP_GRADIENTS.
        model: not wrapped. With several ranks, `self.model` is its DistributedDataParallel.
        optimizer: any optimizer over the model's trainable parameters.
    """

    def __init__(self, cfg: CfgNode, model: RECANTFormer, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer, self._dtype = optimizer, model.dtype
        self.scaler = torch.amp.GradScaler(model.device.type, enabled=model.dtype == torch.float16)
        self._batch_size, self._accumulate = cfg.SOLVER.IMS_PER_BATCH, cfg.RECANT.SOLVER.ACCUMULATE
        self._max_images = None
        if model.device.type == "cpu" and not model.vision.frozen:
            self._max_images = max(1, MAX_CPU_PIXELS // (cfg.RECANT.DATA.LONG_SIDE or 800) ** 2)
        clip = cfg.SOLVER.CLIP_GRADIENTS
        self._clip_type, self._clip_value = clip.ENABLED and clip.CLIP_TYPE, clip.CLIP_VALUE
        self._norm_type = float(clip.NORM_TYPE) if clip.ENABLED else 2.0
        self._uses_cuda_graphs = model.buckets is not None and model.device.type == "cuda"
        can_skip = getattr(optimizer, "_step_supports_amp_scaling", False)  # reads `found_inf`
        self.is_asynchronous = can_skip and model.device.type == "cuda"
        self._previous_norm = torch.zeros((), device=model.device)
        self._previous_batch: list[Sample] = []
        self.model: torch.nn.Module = model
        if comm.get_world_size() > 1:
            # A backbone can have unused outputs. `find_unused_parameters` also keeps the gradient
            # buckets fixed, so a resumed run sums its gradients in the same order.
            self.model = DistributedDataParallel(
                model,
                find_unused_parameters=True,
                gradient_as_bucket_view=True,
                **NO_BUFFER_SYNC,
            )

    def __call__(self, batch: list[Sample]) -> dict[str, float]:
        """Train on this rank's shard of a global batch, and return the global batch's losses."""
        self.optimizer.zero_grad()
        with configure_backends(self._dtype, cudnn_attention=True):  # TF32, for the backward pass
            names, values, wait_for_values = self._accumulate_gradients(batch)
            norm = self._clip_gradients()
            if wait_for_values:
                self.optimizer.found_inf = (~(norm + values[:-1].sum()).isfinite()).float()  # type: ignore[attr-defined]
                self.optimizer.step()
                del self.optimizer.found_inf  # type: ignore[attr-defined]
                *losses, norm_value = wait_for_values()["values"].tolist()
                norm_batch = self._previous_batch
                self._previous_norm, self._previous_batch = norm, batch
            else:
                *losses, norm_value = torch.cat([values[:-1], norm[None]]).tolist()
                norm_batch = batch
            if not math.isfinite(sum(losses)):
                raise _build_divergence_error(batch)
            # An fp16 gradient can overflow. The update is then skipped, and the scale reduced.
            if not math.isfinite(norm_value) and not self.scaler.is_enabled():
                raise _build_divergence_error(norm_batch)
            if math.isfinite(norm_value) and not wait_for_values:
                self.optimizer.step()  # `scaler.step` would wait for the device again
        self.scaler.update()
        return dict(zip(names, losses, strict=True))

    def _clip_gradients(self) -> Tensor:
        """Unscale and clip the gradients, and return their norm before clipping."""
        self.scaler.unscale_(self.optimizer)
        groups = self.optimizer.param_groups
        parameters = [p for group in groups for p in group["params"] if p.grad is not None]
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters], self._norm_type)
        if self._clip_type == "value":
            torch.nn.utils.clip_grad_value_(parameters, self._clip_value)
        elif self._clip_type:
            torch.nn.utils.clip_grads_with_norm_(parameters, self._clip_value, norm)
        return norm

    def _accumulate_gradients(
        self, batch: list[Sample]
    ) -> tuple[list[str], Tensor, Callable[[], dict[str, Tensor]] | None]:
        """Run forward and backward.

        Returns:
            The loss names; the global batch's losses followed by the previous gradient norm; and,
            if `is_asynchronous`, a function that waits for their copy to the host.
        """
        world_size = comm.get_world_size()
        is_shard = abs(len(batch) - self._batch_size / world_size) < 1  # of the configured batch
        global_batch_size = self._batch_size if is_shard else len(batch) * world_size
        max_samples = math.ceil(global_batch_size / (world_size * self._accumulate))
        micro_batches = split_micro_batches(batch, max_samples, self._max_images)
        sums: dict[str, Tensor] = defaultdict(int)  # type: ignore[arg-type]
        for micro_batch in micro_batches:
            weight, is_last = len(micro_batch) / global_batch_size, micro_batch is micro_batches[-1]
            with self.model.no_sync() if world_size > 1 and not is_last else nullcontext():  # type: ignore[operator]
                losses = self.model(micro_batch)
                for name, loss in losses.items():
                    sums[name] = sums[name] + weight * loss.detach()
                if is_last:
                    values = torch.stack([*sums.values(), self._previous_norm])
                    if world_size > 1:
                        torch.distributed.all_reduce(values)
                    wait = start_copy_to_host({"values": values}) if self.is_asynchronous else None
                # DistributedDataParallel averages over ranks, but `weight` assumes a sum.
                total = sum(losses.values()) * (weight * world_size)
                self.scaler.scale(total).backward()
            if len(micro_batches) > 1 and total.is_cpu:
                trim_malloc()
            elif self._uses_cuda_graphs and micro_batch is micro_batches[0] and not is_last:
                for parameter in self.model.parameters():  # the next replay overwrites these
                    parameter.grad = None if parameter.grad is None else parameter.grad.clone()
        return list(sums), values, wait


def split_micro_batches(
    batch: list[Sample], max_samples: int, max_images: int | None = None
) -> list[list[Sample]]:
    """Split `batch` in order. With `max_images`, a part also has at most 4 samples per image."""
    max_samples = min(max_samples, 4 * max_images) if max_images else max_samples
    micro_batches: list[list[Sample]] = [[]]
    image_ids: set[int] = set()
    for sample in batch:
        image_ids.add(image_id := id(sample.get("image")))
        if len(micro_batches[-1]) == max_samples or len(image_ids) > (max_images or max_samples):
            micro_batches.append([])
            image_ids = {image_id}
        micro_batches[-1].append(sample)
    return micro_batches


def _build_divergence_error(batch: list[Sample]) -> RecantError:
    names = [
        f"{sample.get('id', index)} ({sample['expression']!r}, {sample.get('file_name')})"
        for index, sample in enumerate(batch)
    ]
    names = [name for shard in comm.all_gather(names) for name in shard]
    return RecantError(
        "The loss or its gradient is not finite. The update was not applied, so the "
        "checkpoints are intact. Lower SOLVER.BASE_LR, or check these samples: "
        f"{format_truncated_list(names, 64)}."
    )
