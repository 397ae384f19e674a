"""What the profiler, the flight recorder and a dying script show."""
