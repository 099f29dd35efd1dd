"""Image directories. `folder.ImageFolder` combines the other modules:

- `layouts` pairs the files, by name (`file_pairs`), by time (`timestamps`, `tum`) or by `video` frame.
- `folder_calibration` selects the geometry and the depth scale, from `sidecars`, `depth_units` and `samples`.
- `image_files` reads the files, with `decoding`, and `registration` compares colour with depth.
"""
