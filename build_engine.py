"""Build a TensorRT engine. The same as `rgbd-saliency build`."""

from rgbd_saliency.cli.main import main

if __name__ == "__main__":
    main("build")
