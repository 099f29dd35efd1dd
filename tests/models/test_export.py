import pytest
import torch
from torch.testing import assert_close

from rgbd_saliency.engines.model_source import find_model_file
from rgbd_saliency.models.checkpoint import load_checkpoint
from rgbd_saliency.models.encoders import AdaptedLinear
from rgbd_saliency.models.export import simplify_network


@torch.no_grad()
@pytest.mark.integration
def test_simplify_network_folds_norms_and_adapters_and_keeps_outputs(shipped_preset):
    shipped = load_checkpoint(find_model_file(shipped_preset))
    simplified_network, size = simplify_network(shipped), shipped.config.size
    assert not any(isinstance(module, torch.nn.BatchNorm2d | AdaptedLinear) for module in simplified_network.modules())
    example = torch.randn(1, 3, size, size), torch.rand(1, 1, size, size)
    assert_close(simplified_network(*example), shipped(*example), atol=2e-3, rtol=1e-3)
