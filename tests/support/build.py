"""Where the sources and the built programs are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DCD_BUILD", ROOT / "build")).resolve()
DCD = BUILD / "daemon/dcd"
DCCTL = BUILD / "client/dcctl/dcctl"


def program(name):
    """A program built from tests/programs."""
    return BUILD / "tests/programs" / name


def is_sanitized():
    """Whether the build runs under AddressSanitizer, which changes memory use and system calls."""
    return b"__asan_init" in DCD.read_bytes()
