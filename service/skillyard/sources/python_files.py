"""The `*.py` files of one directory, as skills and hooks."""

import re
import traceback
from pathlib import Path

from skillyard.catalog.snapshot import Registered
from skillyard.core.errors import DefinitionError
from skillyard.core.skills import Code, Loaded, Problem, Skill
from skillyard.sources.last_good import kept_skills
from skillyard.sources.python_modules import Module, Modules


class PythonFiles:
    def __init__(self, directory: Path) -> None:
        self._modules = Modules(directory)
        self._checked: dict[Module, Loaded] = {}
        self._last_good: dict[str, tuple[Loaded, bytes]] = {}
        # The files that only workers import, which `load` leaves out.
        self.isolated: list[Code] = []
        self._contents: dict[str, bytes | None] = {}

    def load(self) -> Loaded:
        """Run the files that are new or changed, and those that import them. A broken one keeps its old skills."""
        modules = self._modules.refresh()
        self.isolated = [module.code for module in modules.values() if module.is_isolated]
        self._contents = {str(module.path): module.content for module in modules.values()}
        self._checked = {module: self._checked.get(module) or check_module(module) for module in modules.values()}
        earlier, self._last_good, problems, files = self._last_good, {}, [], []
        for name, module in modules.items():
            loaded = self._checked[module]
            faults = list(loaded.problems)
            kept, kept_content = earlier.get(name, (None, b""))
            if kept and not faults and not _same(kept, loaded):
                faults = _broken_imports(module, modules)
            if faults and kept and (kept.skills or kept.hooks):
                in_use, note = kept_skills(kept.skills, kept_content, module.content or b"")
                note = "" if _same(kept, loaded) else note
                faults = [Problem(fault.source, fault.message + note, fault.line) for fault in faults]
                self._last_good[name], loaded = earlier[name], Loaded(in_use, hooks=kept.hooks)
            else:
                self._last_good[name] = loaded, module.content or b""
            files.append(loaded)
            problems += faults
        skills = {skill: None for loaded in files for skill in loaded.skills}
        hooks = {hook: None for loaded in files for hook in loaded.hooks}
        return Loaded(skills=list(skills), hooks=list(hooks), problems=problems)

    def has_changed(self, code: Code) -> bool:
        """Whether the last load found other contents for its files."""
        return any(self._contents.get(path) != content for path, content in code.files)


def _same(one: Loaded, other: Loaded) -> bool:
    return (one.skills, one.hooks) == (other.skills, other.hooks)


def check_module(module: Module) -> Loaded:
    if module.failure:
        return Loaded(problems=[import_problem(module.path, module.failure)])
    skills, problems = [], []
    for skill in module.exports.skills:
        try:
            Registered(skill)
            skills.append(skill)
        except DefinitionError as error:
            message = f"The skill {skill.name} is refused. {error.message}"
            problems.append(Problem(str(module.path), message, _line_of(skill, module.path)))
    return Loaded(skills=skills, hooks=module.exports.hooks, problems=problems)


def _broken_imports(module: Module, modules: dict[str, Module]) -> list[Problem]:
    """An import inside a function would fail only when the skill is called."""
    return [
        Problem(str(module.path), f"It imports {name}, which cannot be loaded.", line)
        for name, line in module.named_imports.items()
        if name in modules and modules[name].failure and module.is_sibling(name) and name not in module.imported
    ]


def _line_of(skill: Skill, path: Path) -> int | None:
    file, _, line = skill.source.rpartition(":")
    return int(line) if file == str(path) and line.isdigit() else None


def import_problem(path: Path, error: BaseException) -> Problem:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    line, text = (lines[-1] if lines else None), re.sub(r"skillyard_skills_\w+\.", "", str(error))
    if isinstance(error, SyntaxError) and error.filename == str(path):
        line, text = error.lineno or None, error.msg
    elif isinstance(error, SystemExit):
        text = 'The file exits when it is imported. Put that part under `if __name__ == "__main__":`'
    message = f"{type(error).__name__}: {text.rstrip('.')}."
    return Problem(_printable(str(path)), _printable(message), line)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
