"""How a worker gets at a skill's code, and how the service tells it where that is."""

import importlib
import importlib.util
import pkgutil
import re
import sys
from contextlib import suppress
from functools import cache, reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import msgspec

from skillyard.core.errors import SkillError
from skillyard.core.policies import Approval
from skillyard.core.skills import Code, Problem, Skill
from skillyard.core.values import JsonObject
from skillyard.schema import normalise
from skillyard.sources.functions import FunctionSkill, Options, skill
from skillyard.sources.python_files import check_module, import_problem
from skillyard.sources.python_modules import run_file
from skillyard.workers.messages import Description, Target

# A skill shares objects of these with the worker itself, so its environment cannot replace them.
SHARED_PACKAGES = {"skillyard", "msgspec", "opentelemetry"}

_MAIN_GUARD = re.compile(rb"""__name__\s*==\s*["']__main__["']""")


def locate(skill: Skill) -> tuple[Code, Target] | None:
    """None unless the skill is in a skill file, or is made from a function that its module has by name."""
    if skill.code:
        return skill.code(), Target(skill.name)
    if isinstance(skill, FunctionSkill):
        with suppress(AttributeError, KeyError):
            module, name = sys.modules[skill.function.__module__], skill.function.__qualname__
            if _function_in(module, name) is skill.function and (code := _code_of(module)):
                return code, Target(skill.name, name, skill.has_given_schema)
    return None


@cache
def _code_of(module: ModuleType) -> Code | None:
    path = getattr(module, "__file__", None)
    with suppress(OSError):
        # Without the guard, importing a program's main file would run the whole program again.
        if path and (module.__name__ != "__main__" or _MAIN_GUARD.search(Path(path).read_bytes())):
            return Code(path, module=module.__spec__.name if module.__spec__ else module.__name__)
    return None


def _function_in(module: ModuleType, name: str) -> object:
    found: object = reduce(getattr, name.split("."), module)
    return found.function if isinstance(found, FunctionSkill) else found


def use_packages(folder: str) -> None:
    """From here on an import finds these first. What the worker has imported so far keeps its own versions."""
    offered = {module.name for module in pkgutil.iter_modules([folder])} - SHARED_PACKAGES - sys.stdlib_module_names
    for name in [name for name in sys.modules if name.partition(".")[0] in offered]:
        del sys.modules[name]
    sys.path.insert(0, folder)


class LoadedCode:
    def __init__(self, code: Code) -> None:
        self.skills: dict[Target, Skill] = {}
        self.description = Description()
        self._module: ModuleType | None = None
        if code.module:
            try:
                self._module = _import(code.module, code.path)
            except BaseException as error:
                self.description = Description([], [import_problem(Path(code.path), error)], is_imported=False)
            return
        loaded = check_module(file := run_file(code))
        self.skills = {Target(skill.name): skill for skill in reversed(loaded.skills)}
        self.description = Description([], list(loaded.problems), is_imported=not file.failure)
        if code.is_isolated and loaded.hooks:
            message = "An isolated file cannot have a hook, since hooks run in the service. Move it to another file."
            self.description.problems.append(Problem(code.path, message))
        elif code.is_isolated:
            self.description.skills = [_options(skill) for skill in loaded.skills]

    def find(self, target: Target) -> Skill:
        if target not in self.skills and self._module and target.function:
            with suppress(AttributeError):
                function, schema = _function_in(self._module, target.function), {"type": "object"}
                assert callable(function)
                given: Options = {"parameters": schema} if target.has_given_schema else {}
                self.skills[target] = skill(function, **given | {"name": target.name})
        if target not in self.skills:
            cause = " ".join(map(str, self.description.problems)) or "Its file does not define it there."
            raise SkillError(f"A worker could not import {target.name}, so nothing ran. {cause}", "unavailable")
        return self.skills[target]


def _import(name: str, path: str) -> ModuleType:
    with suppress(ImportError, ValueError):
        if name != "__main__" and importlib.util.find_spec(name):
            return importlib.import_module(name)
    own_name = "__worker_main__" if name == "__main__" else name
    loader = SourceFileLoader(own_name, path)
    spec = importlib.util.spec_from_file_location(own_name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = sys.modules[own_name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _options(skill: Skill) -> JsonObject:
    options = {name: getattr(skill, name) for name in [*Options.__annotations__, "source"]}
    if isinstance(approval := skill.approval, Approval):
        options["approval"] = {"has_condition": approval.when is not None, "editable": approval.editable}
    options["examples"] = normalise(options["examples"])
    plain: JsonObject = msgspec.json.decode(msgspec.json.encode(options))
    return plain
