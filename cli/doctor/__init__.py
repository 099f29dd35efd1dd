"""`rgbd-saliency doctor` and its checks."""
