"""Running jobs on a Ray cluster that shares no disk with this machine. Cheap to import."""
