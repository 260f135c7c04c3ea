"""Skill folders on disk, and a provider that serves them."""

import os
import shutil

import pytest

from skillyard.sources.folders import folder_skills, scan_folders
from skillyard.sources.sandbox import Sandbox, SandboxSettings, run_python_skill

needs_bubblewrap = pytest.mark.skipif(
    not shutil.which("bwrap") and not os.environ.get("CI"), reason="bubblewrap is not installed"
)


def manifest(name, description="Does a thing.", extra="", body="Do it.\n"):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n{body}"


def write_tree(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def make_folder(directory, name="demo", files=None):
    return write_tree(directory / name, {"SKILL.md": manifest(name), **(files or {})})


def provider_for(directory, hidden=(), **settings):
    from skillyard import Context, Provider, skill

    @skill(sequential=True)
    async def put(path: str, content: str, ctx: Context) -> None:
        """Write a file of the task."""
        await ctx.files.write(path, content)

    @skill(sequential=True)
    async def artifacts(paths: list[str], ctx: Context) -> dict:
        """Count the task's files, and read some."""
        return {"count": len(await ctx.files.list()), **{path: (await ctx.files.read(path)).decode() for path in paths}}

    sandbox = Sandbox(SandboxSettings(**settings), hidden, directory / ".skillyard")
    folders = {folder.name: folder for folder in scan_folders(directory).folders}
    provider = Provider()
    for item in (*folder_skills(lambda: folders, sandbox), run_python_skill(sandbox), put, artifacts):
        provider.register(item)
    return provider


async def failure(provider, name, **arguments):
    from skillyard import SkillError

    with pytest.raises(SkillError) as caught:
        await provider.execute(name, arguments)
    return caught.value
