"""`rgbd-saliency devices`"""

import json
from typing import Annotated

from typer import Option

from ..support.console import print_message, print_output
from .messages import print_notice


def devices(
    as_json: Annotated[bool, Option("--json", help="Print the list as JSON.")] = False,
    reset: Annotated[
        str | None, Option(metavar="SERIAL", help="Restart this camera, as unplugging it would.", show_default=False)
    ] = None,
) -> None:
    """List the RealSense cameras, with their serial numbers, firmware, USB links and modes."""
    from ..stream.sources.realsense.devices import ACCESS_HINT, diagnose_unlisted_cameras, list_devices, reset_device
    from ..stream.sources.realsense.modes import FORMAT_VERSION, describe_device, format_device

    if reset:
        reset_device(reset)
        print_message(f"Camera {reset} is restarting, and will be back in a few seconds.")
        return
    cameras, failures = list_devices()
    if as_json:
        print_output(
            json.dumps(
                {"version": FORMAT_VERSION, "cameras": [describe_device(device) for device in cameras]}, indent=2
            )
        )
    elif cameras:
        print_output("\n\n".join(map(format_device, cameras)))
    for failure in failures:
        print_notice(f"A camera is connected but cannot be opened ({failure}). {ACCESS_HINT}")
    if not failures and (diagnosis := diagnose_unlisted_cameras(cameras)):
        print_notice(diagnosis)
    elif not cameras and not failures:
        print_message("No RealSense camera was found. Check its cable, and on Linux install the RealSense udev rules.")
