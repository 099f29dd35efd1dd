# For an NVIDIA GPU, build with `--build-arg EXTRAS=[tensorrt]`. Its wheels bring their own CUDA libraries.
FROM python:3.14-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgl1 libglib2.0-0 libusb-1.0-0 libudev1 \
    && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=""
RUN --mount=target=/source,rw pip install --no-cache-dir "/source$EXTRAS"
RUN useradd --create-home --groups video saliency
USER saliency
WORKDIR /home/saliency
ENTRYPOINT ["rgbd-saliency"]
CMD ["stream", "--camera", "realsense", "--wait", "--serve", "--host", "0.0.0.0"]
