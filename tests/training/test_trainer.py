import copy
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.training.cuda_graph import WARM_UP_CALLS
from rgbd_saliency.training.processes import Process
from rgbd_saliency.training.recipes import Recipe
from rgbd_saliency.training.trainer import Trainer

pytestmark = pytest.mark.gpu

STEP_COUNT = WARM_UP_CALLS + 5
RECIPE = Recipe(epochs=1, batch_size=4, learning_rate=1e-3)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return create_network(replace(PRESETS["hct-nano"], size=64))


def run_steps(trainer, steps):
    losses = []
    for step in steps:
        rgb = torch.randint(256, (4, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(step))
        batch = rgb, (rgb[..., :1] / 255).half(), rgb[..., 1:2] // (step + 1)
        losses.append(trainer.run_step(batch, step, STEP_COUNT, trains_encoders=True))
    return torch.stack(losses)


def create_trainer(network):
    return Trainer(copy.deepcopy(network), RECIPE, Process(torch.device("cuda")), None, compiled=False)


@pytest.mark.parametrize("precision", [None, torch.float16])
def test_captured_and_resumed_steps_match_eager_steps(precision, network, monkeypatch):
    monkeypatch.setattr(Process, "low_precision", precision)
    eager, captured, resumed = (create_trainer(network) for _ in range(3))
    eager._uses_cuda_graph = False
    losses = run_steps(captured, range(WARM_UP_CALLS + 2))
    resumed.restore_state({name: tensor.cpu() for name, tensor in captured.get_state().items()})
    losses = torch.cat([losses, run_steps(resumed, range(WARM_UP_CALLS + 2, STEP_COUNT))])
    assert_close(losses, run_steps(eager, range(STEP_COUNT)), atol=0, rtol=0.02)


def test_captured_step_reads_current_learning_rate(network):
    trainer = create_trainer(network)
    run_steps(trainer, range(WARM_UP_CALLS + 1))
    for step, is_changed in ((STEP_COUNT, False), (0, True)):  # the rate is 0 at the end of the schedule
        before = trainer.network.predict.weight.clone()
        run_steps(trainer, [step])
        assert trainer.network.predict.weight.equal(before) != is_changed
