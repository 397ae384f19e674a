"""A job that sums when it is told to, and checks every element."""

from support.scenario import scenario

KIB, MIB = 1 << 10, 1 << 20


class Sums:
    """One rank on each node. `memory` is "heap" for malloc, or "shared" for dc_alloc."""

    def __init__(self, cluster, memory="heap"):
        # A rank's own time-out must not come before the daemon's word on a rail.
        command = scenario("sum_on_demand", memory)
        self.job = cluster.launch(command, len(cluster.daemons), timeout=3600)
        self._turn = 0

    def begin(self, size, times=1):
        self._turn += 1
        for rank in self.job:
            rank.resume(f"{size} {times}")

    def succeeded(self, rank):
        """Waits for that rank's sums to end. If one failed, the rank has reported why."""
        return bool(rank.expect(f"^(at turn {self._turn}$)|^outcome ")[1])

    def run(self, size, times=1):
        self.begin(size, times)
        assert all(map(self.succeeded, self.job)), self.job.describe()

    def finish(self):
        self.job.resume()
        self.job.finish()
