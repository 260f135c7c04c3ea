import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.ports import reserve_port

ASSIGNED = Path("/proc/sys/net/ipv4/ip_local_port_range")


def test_a_reserved_port_is_given_to_no_other_process_and_can_be_bound():
    mine = [reserve_port(), reserve_port()]
    program = "from tests.support.ports import reserve_port; print(reserve_port())"
    theirs = int(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, timeout=60))
    assert len({*mine, theirs}) == 3
    socket.create_server(("127.0.0.1", mine[0])).close()


@pytest.mark.skipif(not ASSIGNED.exists(), reason="Only Linux tells its range here")
def test_no_outgoing_connection_can_take_a_reserved_port():
    lowest, highest = map(int, ASSIGNED.read_text().split())
    assert not lowest <= reserve_port() <= highest
