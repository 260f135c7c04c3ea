import json
import re

import pytest

from skillyard.core.errors import SkillError
from skillyard.schema import Validator, simplify

INT, TEXT = {"type": "integer"}, {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "simple"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"], "items": True}, {"type": ["array", "null"], "items": {}}),
        ({"prefixItems": [INT, TEXT], "items": False}, {"items": {"anyOf": [INT, TEXT]}}),
        ({"oneOf": [INT, {"const": "a"}]}, {"anyOf": [INT, {"enum": ["a"]}]}),
        ({"allOf": [INT, {"minimum": 1}], "not": {"const": 2}, "x-note": 1}, INT | {"minimum": 1}),
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"pattern": r"^[^a-z]+\.x$"}, {"pattern": r"^[^a-z]+\.x$"}),
        *(
            ({"pattern": p}, {"description": f"Must match the regex {p}"})
            for p in ("a", r"^\d$", "^(?!a).$", "^a$|^b$")
        ),
        ({"default": {"$ref": "data"}}, {"default": {"$ref": "data"}}),
        ({"$ref": "#", "description": "More."}, {"type": "object", "description": "More."}),
    ],
)
def test_one_property(schema, simple):
    assert simplify({"type": "object", "properties": {"pattern": schema}})["properties"] == {"pattern": simple}


def test_the_top_is_always_one_object():
    def branch(kind, name):
        return {"properties": {"kind": {"const": kind}, name: INT}, "required": ["kind", name]}

    assert simplify({}) == {"type": "object", "properties": {}}
    assert simplify({"oneOf": [branch("a", "x"), {"$ref": "#/$defs/b"}], "$defs": {"b": branch("b", "y")}}) == {
        "type": "object",
        "properties": {"kind": {"anyOf": [{"enum": ["a"]}, {"enum": ["b"]}]}, "x": INT, "y": INT},
        "required": ["kind"],
    }


def test_references_that_multiply_stay_bounded():
    levels = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(60)}
    text = json.dumps(simplify({"$ref": "#/$defs/d0", "$defs": levels | {"d60": INT}}))
    assert "$ref" not in text
    assert len(text) < 50_000


def test_the_result_shares_nothing_with_its_input():
    schema = {"properties": {"a": {"enum": [1]}}}
    simplify(schema)["properties"]["a"]["enum"].append(2)
    assert schema == {"properties": {"a": {"enum": [1]}}}


def object_of(properties, **keywords):
    return {"type": "object", "properties": properties, **keywords}


def alias_of(name):
    [shown] = simplify(object_of({name: INT}))["properties"]
    return shown


def test_names_that_a_provider_refuses_get_aliases_that_map_back():
    names = ["$filter", "@filter", "page[size]", "名前", "a b", "", "x" * 65, "x" * 66, "x-plain.name"]
    schema = object_of(dict.fromkeys(names, INT), required=names, additionalProperties=False)
    simple = simplify(schema)
    assert list(simple["properties"]) == simple["required"] == [*map(alias_of, names[:-1]), "x-plain.name"]
    assert all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in simple["properties"])
    assert "名前" in simple["properties"][alias_of("名前")]["description"]
    real = {name: number for number, name in enumerate(names)}
    arguments, repairs = Validator(schema).accept(dict(zip(simple["required"], real.values(), strict=True)))
    assert (arguments, len(repairs)) == (real, len(names) - 1)
    assert Validator(schema).accept(real) == (real, [])


@pytest.mark.parametrize("write", [lambda rows: rows, json.dumps, repr])
def test_an_alias_maps_back_only_where_its_name_is_declared(write):
    rows = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/row"}, {"type": "null"}]}}
    schema = object_of({"rows": rows, "free": {"type": "object"}}, **{"$defs": {"row": object_of({"$top": INT})}})
    top = alias_of("$top")
    assert list(simplify(schema)["properties"]["rows"]["items"]["anyOf"][0]["properties"]) == [top]
    arguments, _ = Validator(schema).accept({"rows": write([{top: "5"}, None]), "free": {top: 1}})
    assert arguments == {"rows": [{"$top": 5}, None], "free": {top: 1}}


def test_a_parameter_under_both_of_its_names_is_refused():
    with pytest.raises(SkillError, match="one under its name and one under its alias"):
        Validator(object_of({"$top": INT})).accept({"$top": 1, alias_of("$top"): 2})
