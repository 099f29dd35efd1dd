"""The pre- and post-processing kernels around the network. Depth alignment is in `calibration`."""
