"""Runs Python skills in worker processes, so that one that spins, leaks or crashes harms no other call."""

from skillyard.workers.files import IsolatedFiles
from skillyard.workers.pool import Workers
from skillyard.workers.settings import IsolationSettings

__all__ = ["IsolatedFiles", "IsolationSettings", "Workers"]
