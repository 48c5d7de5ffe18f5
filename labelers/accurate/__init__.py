"""The labelers of `--labelers accurate`: three small published networks, which OpenVINO runs on the CPU."""
