"""Runs the `*.py` files of one directory, and runs them again when they change.

Files import each other by name. Each directory has a namespace of its own, and never shadows a library. A module
only ever sees the siblings that it was loaded with, so a call in flight stays on the old version of them all.
"""

import ast
import builtins
import importlib.util
import re
import sys
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from skillyard.core.hooks import Hook
from skillyard.core.skills import Code, Loaded, Skill
from skillyard.core.text import decode_text
from skillyard.core.values import digest
from skillyard.sources.environments import script_metadata


class Module:
    """One version of one file."""

    def __init__(self, path: Path, package: str, siblings: dict[str, "Module"], content: bytes | None = None) -> None:
        """A worker is given the `content` that the service has read, which may no longer be the file's."""
        self.path = path
        self._siblings = siblings
        self.imported: set[str] = set()
        self.exports = Loaded()
        self.failure: BaseException | None = None
        self._package = package
        self._namespace: ModuleType | None = None
        self.content = content
        try:
            self.content = path.read_bytes() if content is None else content
        except OSError as error:
            self.failure = error
        self.is_isolated = _asks_for_isolation(self.content or b"")
        self._may_run = content is not None or not self.is_isolated

    def has_changed(self) -> bool:
        try:
            return self.path.read_bytes() != self.content
        except OSError:
            return True

    @cached_property
    def named_imports(self) -> dict[str, int]:
        """The line of each import, also of those in functions that have not yet run."""
        found: dict[str, int] = {}
        with suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(self._source())):
                if isinstance(node, ast.ImportFrom) and node.module:
                    found.setdefault(node.module, node.lineno)
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    found |= {alias.name: node.lineno for alias in node.names}
        return found

    @cached_property
    def code(self) -> Code:
        needed: list[Module] = [self]
        for module in needed:
            names = sorted(module._siblings.keys() & {*module.named_imports, *module.imported})
            needed += [module._siblings[name] for name in names if module._siblings[name] not in needed]
        files = {str(module.path): module.content or b"" for module in reversed(needed)}
        return Code(str(self.path), tuple(files.items()), self.is_isolated)

    def run(self) -> None:
        if self._namespace or self.failure or not self._may_run:
            return
        namespace = self._namespace = ModuleType(f"{self._package}.{self.path.stem}")
        own_builtins = vars(builtins) | {"__import__": self._import}
        vars(namespace).update(__file__=str(self.path), __package__=self._package, __builtins__=own_builtins)
        earlier, sys.modules[namespace.__name__] = sys.modules.get(namespace.__name__), namespace
        try:
            # Compiled here and not by the import system, whose cache can miss an edit made within one second.
            exec(compile(self._source(), self.path, "exec", dont_inherit=True), vars(namespace))
            self.exports = self._own_exports(namespace)
            for skill in self.exports.skills:
                # In place, since a skill that two files take from one library is known to be one by its identity.
                vars(skill)["code"] = lambda: self.code
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            self.failure = error
            sys.modules[namespace.__name__] = earlier or namespace

    def _source(self) -> bytes | str:
        content = self.content or b""
        # Python reads bytes by their `coding:` line, but knows neither UTF-16 nor UTF-32.
        return decode_text(content) if b"\0" in content else content

    def _own_exports(self, namespace: ModuleType) -> Loaded:
        """Without what it took from siblings: if it breaks later, it must not keep their old versions alive."""
        others = [module.exports for module in self._siblings.values()] if self.imported else []
        taken = {id(member) for exports in others for member in (*exports.skills, *exports.hooks)}
        members = {
            id(member): member
            for value in list(vars(namespace).values())
            for member in (value if issubclass(type(value), list | tuple) else [value])
            if issubclass(type(member), Skill | Hook) and id(member) not in taken
        }.values()
        return Loaded(
            skills=[member for member in members if isinstance(member, Skill)],
            hooks=[member for member in members if isinstance(member, Hook)],
        )

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if self.is_sibling(name, level):
            self.imported.add(name)
            sibling = self._siblings[name]
            if not sibling._may_run:
                raise ImportError(f"{name} is isolated, so only workers import it. Call its skills with ctx.call")
            sibling.run()
            if sibling.failure:
                raise sibling.failure
            return sibling._namespace
        if level == 1 and not name and any(wanted in self._siblings for wanted in fromlist):
            package = ModuleType(self._package)
            vars(package).update({wanted: self._import(wanted, globals, None, ["_"], 1) for wanted in fromlist})
            return package
        top = name.partition(".")[0]
        if level == 0 and top not in sys.modules and (self.path.parent / top).is_dir():
            sys.path += {str(self.path.parent)}.difference(sys.path)
        return builtins.__import__(name, globals, locals, fromlist, level)

    def is_sibling(self, name: str, level: int = 0) -> bool:
        return name in self._siblings and (level == 1 or (level == 0 and not self._is_library(name)))

    def _is_library(self, name: str) -> bool:
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin is None and name not in sys.modules:
            spec = importlib.util.find_spec(name)
            if spec is None or spec.origin is None:
                return False
            origin = spec.origin
        return origin is None or Path(origin).parent.resolve() != self.path.parent.resolve()


class Modules:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._package = _add_package(directory)
        self._current: dict[str, Module] = {}
        self._saved_at: dict[str, int] = {}

    def refresh(self) -> dict[str, Module]:
        paths = {path.stem: path for path in sorted(self._directory.glob("*.py")) if not path.name.startswith(".")}
        stale = self._stale(paths)
        modules: dict[str, Module] = {}
        for name, path in paths.items():
            modules[name] = Module(path, self._package, modules) if name in stale else self._current[name]
        if self._current:
            importlib.invalidate_caches()
        for module in modules.values():
            module.run()
        self._current = modules
        return modules

    def _stale(self, paths: dict[str, Path]) -> set[str]:
        earlier, self._saved_at = self._saved_at, {name: _saved_at(path) for name, path in paths.items()}
        # What a failed file lacked may have come since, so saving any file tries it again.
        retry = earlier != self._saved_at
        stale = paths.keys() - self._current.keys()
        stale |= {name for name, module in self._current.items() if (module.failure and retry) or module.has_changed()}
        while stale and (
            importers := {
                name
                for name, module in self._current.items()
                if name not in stale and not stale.isdisjoint([*module.imported, *module.named_imports])
            }
        ):
            stale |= importers
        return stale


def run_file(code: Code) -> Module:
    """In a worker. Siblings run only as they are imported."""
    main, modules = Path(code.path), dict[str, Module]()
    package = _add_package(main.parent)
    modules |= {Path(path).stem: Module(Path(path), package, modules, content) for path, content in code.files}
    modules[main.stem].run()
    return modules[main.stem]


def _add_package(directory: Path) -> str:
    name = f"skillyard_skills_{digest(ascii(directory))[:8]}"
    sys.modules[name] = package = ModuleType(name)
    package.__path__ = [str(directory)]
    return name


def _asks_for_isolation(content: bytes) -> bool:
    # Without their zero bytes, ASCII letters read the same in UTF-16 and UTF-32.
    if b"# /// script" not in content.replace(b"\0", b""):
        return False
    source = decode_text(content)
    with suppress(KeyError, TypeError, ValueError):
        return script_metadata(source)["tool"]["skillyard"]["isolated"] is not False
    # A slip in the metadata must not bring the file into the service. It is reported when the file is to be loaded.
    return any(
        re.match(r"#\s*(tool\.skillyard\.)?isolated\s*=\s*true", line, re.IGNORECASE) for line in source.splitlines()
    )


def requirements_of(code: Code) -> list[str]:
    """Of an isolated file, without Skillyard itself. Raises `ValueError` if its metadata is broken."""
    match script_metadata("\n".join(decode_text(dict(code.files)[code.path]).splitlines())):
        case {"dependencies": listed, "tool": {"skillyard": {"isolated": True}}}:
            return [name for name in listed if not re.match(r"\s*skillyard(?![\w.-])", name, re.IGNORECASE)]
    raise ValueError(
        "it needs `isolated = true` under `[tool.skillyard]`, in lines that begin with '# ', between `# /// script` "
        "and `# ///`"
    )


def _saved_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
