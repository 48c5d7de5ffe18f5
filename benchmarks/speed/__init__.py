"""Every command and Python call beside its floor, in one table. `python -m benchmarks.speed --help` says how."""
