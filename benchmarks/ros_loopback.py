"""The environment of ROS 2 processes that must neither reach nor disturb a robot: benchmarks and tests."""

import os
from pathlib import Path

DOMAIN_IDS = range(60, 100)  # their ports are below the ephemeral range, and robots seldom use them
# The default shared-memory segment is smaller than one image, which loses best-effort messages.
FAST_DDS_PROFILE = """<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>loopback</transport_id>
      <type>UDPv4</type>
      <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
      <maxInitialPeersRange>16</maxInitialPeersRange>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="loopback" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>loopback</transport_id><transport_id>memory</transport_id></userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <builtin>
        <metatrafficUnicastLocatorList>
          <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
        </metatrafficUnicastLocatorList>
        <initialPeersList><locator><udpv4><address>127.0.0.1</address></udpv4></locator></initialPeersList>
      </builtin>
    </rtps>
  </participant>
</profiles>
"""


def create_loopback_environment(directory: Path) -> dict[str, str]:
    """Environment variables for Fast DDS on 127.0.0.1, without multicast. It writes a profile into `directory`."""
    (profile_path := directory / "loopback.xml").write_text(FAST_DDS_PROFILE)
    return {
        "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
        "FASTDDS_DEFAULT_PROFILES_FILE": str(profile_path),
        "FASTRTPS_DEFAULT_PROFILES_FILE": str(profile_path),  # its name before Fast DDS 3
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",  # any other value replaces the profile's transports
        "ROS_LOCALHOST_ONLY": "0",  # likewise
        "ROS_DISCOVERY_SERVER": "",
        "ROS_STATIC_PEERS": "",
        "ROS_DOMAIN_ID": str(DOMAIN_IDS[os.getpid() % len(DOMAIN_IDS)]),
        "ROS_LOG_DIR": str(directory),
    }
