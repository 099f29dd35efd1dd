"""Instance segmentation: the device splits the mask into fragments, and the host merges them into objects."""
