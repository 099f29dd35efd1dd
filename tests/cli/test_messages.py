import pytest

from rgbd_saliency.cli import messages


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass `depth_scale=0.001`.", "Pass --depth-scale 0.001."),
        ("Pass `overwrite=True` or `guided=False`.", "Pass --overwrite or --no-guided."),
        ('Pass `engine="cpu"`, without `filters`.', "Pass --engine cpu, without --filter."),
        ("Omit `on_gpu`, or run `pip check`.", "Omit `on_gpu`, or run `pip check`."),
    ],
)
def test_convert_parameters_replaces_only_option_names(message, expected, command):
    command("--help")  # registers the options
    assert messages.convert_parameters(message) == expected
