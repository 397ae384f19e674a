"""Injects faults into running jobs, and judges what follows. scripts/chaos runs it."""
