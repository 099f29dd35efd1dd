<launch>
  <arg name="namespace" default="/"/>
  <arg name="params_file" default="$(dirname)/saliency.yaml" description="A file with any of the node's parameters"/>
  <arg name="use_sim_time" default="false"/>

  <node pkg="rgbd_saliency_ros" exec="saliency" name="saliency" namespace="$(var namespace)" output="screen">
    <param from="$(var params_file)"/>
    <param name="use_sim_time" value="$(var use_sim_time)"/>
  </node>
</launch>
