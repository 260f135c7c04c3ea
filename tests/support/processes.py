from pathlib import Path


def is_alive(pid):
    """One that has ended, and that no parent has collected, is not."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
