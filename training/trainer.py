"""One optimisation step, and the state that steps change."""

import copy
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..models.checkpoint import get_stored_tensors
from ..models.layers import Normalise, resize_like
from ..models.network import Network
from ..support.errors import SaliencyError
from .cuda_graph import CudaGraphFunction
from .data import Batch
from .losses import compute_boundary_loss, supervision_loss
from .processes import Process
from .recipes import Recipe
from .teacher import Teacher

BOUNDARY_LOSS_WEIGHT = 2.0


class Trainer:
    """Trains `network`. `averaged` is its moving average, which is validated and saved."""

    def __init__(
        self, network: Network, recipe: Recipe, process: Process, teacher: Network | None, compiled: bool
    ) -> None:
        self.recipe, self.process = recipe, process
        self.network = process.move_to_device(network).train()
        self.teacher = teacher and Teacher(teacher, process)
        self.normalise = Normalise().to(process.device)
        for name, parameter in network.named_parameters():
            if recipe.frozen_parameters and re.search(recipe.frozen_parameters, name):
                parameter.requires_grad_(False)
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if not self.parameters:
            raise SaliencyError("frozen_parameters matches every parameter, so none would be trained. Narrow it.")
        encoders = nn.ModuleList(network.pretrained_encoders).train(recipe.updates_encoder_statistics)
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()  # new running statistics would change a frozen layer's output
        self.encoder_parameters = {parameter for parameter in encoders.parameters() if parameter.requires_grad}
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        # Only rendered scenes have instance ids. Without them, the boundaries are held to their initial predictions.
        keeps_boundaries = network.config.has_boundaries and not recipe.scene_fraction
        self._initial_network = copy.deepcopy(self.averaged) if keeps_boundaries else None
        self._live_tensors, self._averaged_tensors = (
            [tensor for tensor in get_stored_tensors(instance).values() if tensor.is_floating_point()]
            for instance in (network, self.averaged)
        )
        if process.device.type == "cpu":
            _run_strided_depthwise_in_fp32(network)
        self.optimiser = self._create_optimiser()
        self.scaler = torch.GradScaler(process.device.type, enabled=process.low_precision == torch.float16)
        self._forward: Any = network
        if process.world_size > 1:
            self._forward = DistributedDataParallel(network, find_unused_parameters=recipe.frozen_epochs > 0)
        if compiled:
            self._forward = torch.compile(self._forward, mode="reduce-overhead")  # replays CUDA graphs on a GPU
        self._uses_cuda_graph = process.device.type == "cuda" and process.world_size == 1 and not compiled
        self._graph_step: CudaGraphFunction | None = None
        self._trains_encoders: bool | None = None

    def _create_optimiser(self) -> torch.optim.Optimizer:
        groups = [
            {
                "params": [
                    parameter
                    for parameter in self.parameters
                    if (parameter in self.encoder_parameters) == in_encoder and (parameter.ndim > 1) == decays
                ],
                "lr": torch.zeros((), device=self.process.device),  # a CUDA graph would freeze a float
                "peak_rate": self.recipe.learning_rate * (self.recipe.encoder_rate_share if in_encoder else 1),
                "weight_decay": self.recipe.weight_decay * decays,
            }
            for in_encoder in (True, False)
            for decays in (True, False)
        ]
        return torch.optim.AdamW(groups, fused=True)

    def run_step(self, batch: Batch, step: int, step_count: int, trains_encoders: bool) -> Tensor:
        """Returns the loss without reading it, which would synchronise with the GPU."""
        if trains_encoders != self._trains_encoders:
            self._trains_encoders = trains_encoders
            for parameter in self.encoder_parameters:
                parameter.requires_grad_(trains_encoders)
            if self._uses_cuda_graph:
                self._graph_step = CudaGraphFunction(self._update_weights, self.process.device)
        for group in self.optimiser.param_groups:
            group["lr"].fill_(group["peak_rate"] * self.recipe.compute_rate_factor(step, step_count))
        (loss,) = (self._graph_step or self._update_weights)(*batch)
        update_average = get_ema_multi_avg_fn(1 - 1 / (1 + self.recipe.average_share * step))
        update_average(self._averaged_tensors, self._live_tensors, step)
        return loss

    def _update_weights(self, *batch: Tensor) -> tuple[Tensor]:
        self.optimiser.zero_grad()
        loss = self._compute_loss(*batch)
        self.scaler.scale(loss).backward()
        if self.recipe.gradient_limit:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.gradient_limit, foreach=True)
        # The fused kernel is the same either way. torch requires this flag in a capture, and warns about it elsewhere.
        for group in self.optimiser.param_groups:
            group["capturable"] = self._uses_cuda_graph and torch.cuda.is_current_stream_capturing()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return (loss.detach(),)

    def _compute_loss(self, *batch: Tensor) -> Tensor:
        device = self.process.device
        rgb, nearness, targets = (part.to(device, non_blocking=True).permute(0, 3, 1, 2).float() for part in batch)
        rgb, (mask, *labels) = rgb / 255, (targets / 255).split(1, 1)
        weights, boundary_labels = labels[:1], labels[1:]
        if self.teacher is not None:
            mask = mask.lerp(self.teacher.predict_saliency(rgb, nearness), self.recipe.teacher_share)
        rgb = self.normalise(rgb)
        with self.process.create_autocast():
            if self._initial_network is not None:
                initial_logits = self._initial_network(rgb, nearness).boundaries
                boundary_labels = resize_like(initial_logits.float(), mask).sigmoid(), torch.ones_like(mask)
            logits = self._forward(rgb, nearness)
        loss = supervision_loss(self.recipe.loss, logits.saliency, mask, *weights)
        if logits.boundaries is not None:
            loss = loss + BOUNDARY_LOSS_WEIGHT * compute_boundary_loss(logits.boundaries, mask, *boundary_labels)
        return loss

    def is_finite(self) -> bool:
        """A step with a finite loss can still overflow the weights, which checkpoints store in FP16."""
        return bool(torch.stack([parameter.detach().half().isfinite().all() for parameter in self.parameters]).all())

    def get_state(self) -> dict[str, Tensor]:
        """The input of `restore_state`, at full precision."""
        parts = {
            "network": get_stored_tensors(self.network),
            "averaged": get_stored_tensors(self.averaged),
            "scaler": {name: torch.tensor(np.array(value)) for name, value in self.scaler.state_dict().items()},
            **self.optimiser.state_dict()["state"],
        }
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore_state(self, state: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in state.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        self.network.load_state_dict(parts.pop("network"), strict=False)
        self.averaged.load_state_dict(parts.pop("averaged"), strict=False)
        if scaler := parts.pop("scaler", None):
            self.scaler.load_state_dict({name: value.item() for name, value in scaler.items()})
        # The fused optimiser ignores strides, so each moment must have its parameter's memory layout.
        # Counters are copied too, or they would keep the file mapped, and Windows could not replace it.
        parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        moments = {
            int(index): {
                name: torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value.clone()
                for name, value in tensors.items()
            }
            for index, tensors in parts.items()
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def _run_strided_depthwise_in_fp32(network: Network) -> None:
    """On a CPU their backward pass is ten times as slow in bfloat16 as in FP32: a quarter of a step."""

    def run_in_fp32(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        if not features.requires_grad:
            return forward(features)
        with torch.autocast("cpu", enabled=False):
            return forward(features.float()).to(features.dtype)

    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module.groups > 1 and module.stride[0] > 1:
            module.forward = partial(run_in_fp32, module.forward)  # pyright: ignore[reportAttributeAccessIssue]
