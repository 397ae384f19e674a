"""These tests count in the kernel and make ports, so they run only under scripts/rdma-check."""

import pytest
from support import rdma


@pytest.fixture(autouse=True)
def _virtual_machine():
    if not rdma.IN_VM:
        pytest.skip("needs the virtual machine of scripts/rdma-check")
