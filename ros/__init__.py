"""ROS 2: frames from topics, and results as messages. Only a running node imports rclpy."""

from .publisher import RosPublisher
from .results_bag import ResultsBag
from .topic_source import TopicSource

__all__ = ["ResultsBag", "RosPublisher", "TopicSource"]
