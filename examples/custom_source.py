"""A custom source and sink. The source draws an approaching ball, where a real one would read a sensor."""

import cv2
import numpy as np

from rgbd_saliency.stream import Frame, Intrinsics, SaliencyStream, Sink, Source

ALARM_DISTANCE_M = 1.2


class BallSource(Source):
    name = "ball"
    intrinsics = Intrinsics(640, 480, fx=600, fy=600, ppx=320, ppy=240)

    def frames(self):
        for index in range(20):
            distance_m = 2.0 - 0.05 * index
            centre, radius = (260 + 6 * index, 240), round(0.2 * self.intrinsics.fx / distance_m)
            rgb = cv2.circle(np.full((480, 640, 3), 150, np.uint8), centre, radius, (220, 40, 30), cv2.FILLED)
            depth = cv2.circle(np.full((480, 640), 3.0, np.float32), centre, radius, distance_m, cv2.FILLED)
            yield Frame(rgb, depth, intrinsics=self.intrinsics, timestamp=index / 30)


class ProximityAlarm(Sink):
    outputs = ("objects",)

    def write(self, result):
        for salient_object in result.objects:
            distance_m = salient_object.distance_m
            if distance_m is not None and distance_m < ALARM_DISTANCE_M:
                print(f"frame {result.frame}: object {salient_object.id} is only {distance_m:.2f} m away")


SaliencyStream(BallSource(), outputs=(), sinks=[ProximityAlarm()]).run()
