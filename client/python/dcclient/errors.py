"""The exceptions of dcclient. Each carries the library's message."""


class Error(RuntimeError):
    """A call or an operation failed.

    `status` is the C status, such as "DC_ERR_PEER". `rank` is the rank at fault in the group, and
    `sequence` the number of the failed operation, where they are known.
    """

    def __init__(
        self,
        message: str,
        status: str = "DC_ERR_INVALID",
        rank: int | None = None,
        sequence: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.rank = rank
        self.sequence = sequence


class InvalidError(Error, ValueError):
    """A bad argument. The call had no effect."""


class DaemonError(Error):
    """There is no daemon, or it went away."""


class MismatchError(Error):
    """Ranks disagree on an operation or a join."""


class TimedOutError(Error):
    """A peer did not arrive in time."""


class PeerError(Error):
    """A rank or its node died or left."""


class AbortedError(Error):
    """Somebody aborted the group."""
