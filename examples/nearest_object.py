"""Prints the nearest salient object's position. The optional argument is the source: a camera, bag or directory."""

import sys

from rgbd_saliency.stream import SaliencyStream

source = sys.argv[1] if len(sys.argv) > 1 else "demo"
with SaliencyStream(source, outputs=["objects"], frames=30) as stream:
    for result in stream:
        if candidates := [candidate for candidate in result.objects if candidate.distance_m is not None]:
            nearest = min(candidates, key=lambda candidate: candidate.distance_m)
            x, y, z = nearest.position_m
            print(f"frame {result.frame}: object {nearest.id} is {x:+.2f} m right, {y:+.2f} m down, {z:.2f} m ahead")
