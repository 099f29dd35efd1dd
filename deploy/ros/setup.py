from setuptools import setup

PACKAGE = "rgbd_saliency_ros"

setup(
    name=PACKAGE,
    version="0.1.0",
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        (f"share/{PACKAGE}/launch", ["launch/saliency.launch.xml", "launch/saliency.yaml"]),
        (f"lib/{PACKAGE}", ["scripts/saliency"]),
    ],
)
