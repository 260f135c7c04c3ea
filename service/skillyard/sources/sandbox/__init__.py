"""Runs scripts where they can reach nothing but the task's files."""

from skillyard.sources.sandbox.python import run_python_skill
from skillyard.sources.sandbox.sandbox import RUN_RESULT, Sandbox, Script
from skillyard.sources.sandbox.settings import SandboxSettings

__all__ = ["RUN_RESULT", "Sandbox", "SandboxSettings", "Script", "run_python_skill"]
