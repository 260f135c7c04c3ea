import skillyard


def test_the_public_names_are_these_and_each_can_be_imported():
    assert {name: bool(getattr(skillyard, name).__doc__) for name in skillyard.__all__} == dict.fromkeys(
        [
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
