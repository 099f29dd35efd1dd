# Each option of `rgbd-saliency ros --help` is a parameter, with underscores. An empty string leaves it unset.
/**:
  ros__parameters:
    colour_topic: ""
    depth_topic: ""
    target_frame: ""
    scene: salient
    follow: ""
