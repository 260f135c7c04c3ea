"""Ports for programs that must be told one before they start."""

import atexit
import socket

# Below the ranges from which systems number outgoing connections and servers that ask for port 0.
UNASSIGNED = range(20000, 32768)


def reserve_port():
    """A loopback port that stays free for this process, however late its server binds it or binds it again."""
    for port in UNASSIGNED:
        # Holding the UDP port of the same number keeps other test processes off it.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            atexit.register(claim.close)
            return port
    raise OSError(f"No port in {UNASSIGNED} is free.")
