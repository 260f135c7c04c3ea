import subprocess
import sys

import skillyard


def test_the_public_names_are_these_and_each_can_be_imported():
    assert {name: bool(getattr(skillyard, name).__doc__) for name in skillyard.__all__} == dict.fromkeys(
        [
            "AsyncClient",
            "Client",
            "CallInfo",
            "CallResult",
            "Context",
            "DefinitionError",
            "Image",
            "Approval",
            "Limit",
            "Retry",
            "Provider",
            "Skill",
            "SkillError",
            "SkillyardError",
            "create_app",
            "decode_bytes",
            "hook",
            "resource",
            "skill",
        ],
        True,
    )


def test_the_client_is_imported_only_when_it_is_used_and_needs_no_web_framework():
    program = """
import sys, skillyard
assert not {"httpx", "litestar", "skillyard.client"} & sys.modules.keys()
skillyard.Client
assert "litestar" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
