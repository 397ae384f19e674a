"""Commands for the scenarios of tests/programs/scenario, and the failures that they report."""

import re
from dataclasses import dataclass

from support.build import ROOT, program

_TYPES = (ROOT / "proto/public/dcclient/types.h").read_text()
STATUS_NAMES = {int(n): name for name, n in re.findall(r"(DC_OK|DC_ERR_\w+) = (\d+)", _TYPES)}


def scenario(name, *arguments):
    return [program("scenarios"), name, *arguments]


@dataclass
class Failure:
    status: str
    rank: int
    sequence: int
    message: str

    def mentions(self, *parts):
        """Whether each part is in the message, and not inside a longer number."""
        return all(re.search(rf"(?<!\d){re.escape(str(p))}(?!\d)", self.message) for p in parts)


def failure(process, status, *parts, **options):
    """Waits for the scenario's report(), and expects that status and those parts of a message."""
    number, rank, sequence, message = process.expect(
        r"^outcome (\d+) (\S+) (\S+) (.*)\n", **options
    ).groups()
    reported = Failure(STATUS_NAMES[int(number)], int(rank), int(sequence), message)
    assert reported.status == status, reported
    assert reported.mentions(*parts), f"{reported} lacks one of {parts}"
    return reported


def introductions(job):
    """What the ranks of the scenario `introduce` found: rank, size and the sum of the tokens."""
    found = [re.search(r"^rank (\d+) of (\d+), sum (\d+)$", out, re.M) for out in job.finish()]
    assert all(found), job.describe()
    return [tuple(map(int, match.groups())) for match in found]
