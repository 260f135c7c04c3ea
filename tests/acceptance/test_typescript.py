import asyncio
import json
import shutil
import subprocess
from pathlib import Path

from skillyard import skill
from tests.support.npm import npm_program

VERSIONS = {"openapi-typescript": "7.13.0", "openapi-fetch": "0.17.0", "typescript": "5.9.3"}


@skill
def echo(n: int) -> int:
    return n


async def test_a_program_compiles_against_the_generated_types_and_runs(serve, tmp_path):
    (tmp_path / "node_modules").mkdir()
    for package, version in VERSIONS.items():
        node, main = npm_program(package, version)
        (tmp_path / "node_modules" / package).symlink_to(Path(main).parents[1])

    async def run(*arguments):
        done = await asyncio.to_thread(subprocess.run, [node, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    service = await serve(echo)
    (tmp_path / "skillyard.json").write_bytes((await service.get("/openapi.json")).content)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    shutil.copy(Path(__file__).with_name("typed_client.ts"), tmp_path)
    await run("node_modules/openapi-typescript/bin/cli.js", "skillyard.json", "--output", "skillyard.ts")
    await run("node_modules/typescript/bin/tsc", "--strict", "--module", "nodenext", "typed_client.ts")
    program = f"import {{main}} from './typed_client.js'; console.log(JSON.stringify(await main('{service.url}')))"
    assert json.loads(await run("--input-type=module", "--eval", program)) == ["succeeded", '{"n":1}', "completed"]
