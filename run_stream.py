"""Show or save what stands out in a camera's view. The same as `rgbd-saliency stream`."""

from rgbd_saliency.cli.main import main

if __name__ == "__main__":
    main("stream")
