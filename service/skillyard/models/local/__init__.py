"""Models that run on this computer. They need the extra `local`."""

from importlib.util import find_spec

from skillyard.core.errors import SettingsError


def require_extra(purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise SettingsError(f"{purpose} needs {', '.join(missing)}. In Skillyard's clone, run: pip install '.[local]'")
