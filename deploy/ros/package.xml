<?xml version="1.0"?>
<package format="3">
  <name>rgbd_saliency_ros</name>
  <version>0.1.0</version>
  <description>Launches the rgbd-saliency node, which pip installs.</description>
  <maintainer email="maintainers@rgbd-saliency.invalid">The rgbd-saliency authors</maintainer>
  <license>MIT</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
