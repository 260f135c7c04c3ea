"""Which processes on this machine have a database open."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from skillyard.core.values import new_id


class Presence:
    """Each process locks a file. The system drops the lock with the process, so a crash shows at once."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self.process_id = new_id()
        self._lock = FileLock(folder / self.process_id, thread_local=False)
        self._lock.acquire()

    def is_alive(self, process_id: str) -> bool:
        path = self._folder / process_id
        if process_id == self.process_id:
            return True
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            return True
        _remove(path)
        return False

    def close(self) -> None:
        self._lock.release()
        _remove(self._folder / self.process_id)


def _remove(path: Path) -> None:
    """Windows refuses while any process has the file open. One that is left does no harm."""
    with suppress(OSError):
        path.unlink()
