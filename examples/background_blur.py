"""Writes blurred.mp4, in which only the salient objects are sharp. The optional argument is the source."""

import sys

from rgbd_saliency.stream import Look, SaliencyStream
from rgbd_saliency.stream.sinks import VideoFile

source = sys.argv[1] if len(sys.argv) > 1 else "demo"
stream = SaliencyStream(source, look=Look("blur", opacity=0.8), sinks=[VideoFile("blurred.mp4")], frames=30)
print(stream.run())
