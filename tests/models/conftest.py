import pytest
import torch


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(params=["hct-lite", "tffm-lite", "hct-dino"])
def shipped_preset(request):
    if request.param == "hct-dino":
        request.getfixturevalue("dinov2")
    return request.param
