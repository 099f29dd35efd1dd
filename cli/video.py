"""The options of the video outputs: files, network streams and the virtual camera."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from ..support.urls import is_url

if TYPE_CHECKING:
    from ..stream import Sink

PANEL = "Video"


@dataclass(frozen=True)
class VideoOptions:
    video: Annotated[
        str | None,
        Option(
            metavar="FILE|URL",
            help="Write the overlay as H.264 to .mp4, .mov or .mkv, or publish it to an rtsp, rtmp, srt or udp URL.",
            rich_help_panel=PANEL,
        ),
    ] = None
    segment: Annotated[
        float | None,
        Option(metavar="MINUTES", help="Split --video into numbered files of this duration.", rich_help_panel=PANEL),
    ] = None
    virtual_camera: Annotated[
        bool, Option("--virtual-camera", help="Send the overlay to a camera for video calls.", rich_help_panel=PANEL)
    ] = False
    virtual_device: Annotated[
        str | None,
        Option(metavar="DEVICE", help="The device of --virtual-camera. By default, the first.", rich_help_panel=PANEL),
    ] = None

    def __post_init__(self) -> None:
        if self.segment is not None and not 0 < self.segment < math.inf:
            raise BadParameter("It must be a positive number of minutes.", param_hint="--segment")
        if self.segment and (not self.video or is_url(self.video)):
            raise BadParameter("It requires --video FILE.", param_hint="--segment")
        if self.virtual_device and not self.virtual_camera:
            raise BadParameter("It requires --virtual-camera.", param_hint="--virtual-device")

    @property
    def has_live_output(self) -> bool:
        """Whether an output is watched in real time, so that a file should play at its recorded rate."""
        return self.virtual_camera or is_url(self.video)

    def create_sinks(self, overwrite: bool, frame_period: float) -> list["Sink"]:
        from ..stream import sinks as outputs

        sinks: list[Sink] = [outputs.VirtualCamera(self.virtual_device)] if self.virtual_camera else []
        if self.video and is_url(self.video):
            sinks.append(outputs.VideoPublisher(self.video))
        elif self.video and self.segment:
            sinks.append(outputs.VideoSegments(self.video, self.segment, frame_period))
        elif self.video is not None:
            sinks.append(outputs.VideoFile(self.video, overwrite, frame_period))
        return sinks
