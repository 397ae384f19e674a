"""The GPU benchmark. Start it from tests/cuda with `python3 -m benchmark`."""
