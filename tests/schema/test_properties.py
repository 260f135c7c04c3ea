"""Random schemas and values, judged by jsonschema."""

import json
import random
from copy import deepcopy
from decimal import Decimal

from jsonschema import Draft202012Validator as Oracle

from skillyard.core.errors import SkillError
from skillyard.core.names import alias
from skillyard.schema import Validator, simplify

LEAVES = {
    "integer": [0, 7, -3, 10**20],
    "number": [1.5, 2, 0.1],
    "string": ["a", "007", "15", "true", "[1]", "null", "1.10", ""],
    "boolean": [True, False],
    "null": [None],
}
NOISE = [*(leaf for leaves in LEAVES.values() for leaf in leaves), "NaN", "0.30000000000000000001", 2.0, [], {}]
NAMES = ["type", "title", "$ref", "0", "a b"]


def make(rng, definitions, depth, kind=None):
    """A schema, and a value that usually fits it."""
    kind = kind or rng.choice(["leaf", "leaf", "enum"] + ["object", "map", "array", "tuple", "of", "ref"] * bool(depth))
    if kind == "leaf":
        name = rng.choice(list(LEAVES))
        limit = rng.choice([{}, {}, {}, {"maximum": 5}, {"maxLength": 2}])
        return {"type": name, **limit}, rng.choice(LEAVES[name])
    if kind == "enum":
        options = rng.sample(NOISE, 2)
        return {"enum": options}, options[0]
    schemas, values = zip(*(make(rng, definitions, depth - 1) for _ in range(rng.randint(1, 3))), strict=True)
    if kind == "object":
        names = rng.sample(NAMES, len(schemas))
        schema = {"type": "object", "properties": dict(zip(names, schemas, strict=True)), "required": names[1:2]}
        return schema | {"additionalProperties": rng.random() < 0.5}, dict(zip(names, values, strict=True))
    if kind == "map":
        return {"type": "object", "additionalProperties": schemas[0]}, {"k": values[0]}
    if kind == "array":
        return {"type": "array", "items": schemas[0]}, [values[0]] * 2
    if kind == "tuple":
        return {"type": "array", "prefixItems": list(schemas)}, list(values)
    if kind == "of":
        return {rng.choice(["anyOf", "anyOf", "oneOf", "allOf"]): list(schemas)}, rng.choice(values)
    definitions[name := f"d{len(definitions)}"] = schemas[0]
    return {"$ref": f"#/$defs/{name}"}, values[0]


def spoil(rng, value):
    if isinstance(value, dict):
        value = {key: spoil(rng, item) for key, item in value.items()}
    elif isinstance(value, list):
        value = [spoil(rng, item) for item in value]
    return rng.choices([value, json.dumps(value), None, rng.choice(NOISE)], [14, 4, 1, 1])[0]


def cases(count):
    rng = random.Random(2)
    for _ in range(count):
        definitions = {}
        schema, value = make(rng, definitions, 3, "object")
        yield (
            schema | {"$defs": definitions},
            [value, *({k: spoil(rng, v) for k, v in value.items()} for _ in range(4))],
        )


def kept(sent, accepted):
    """Whether all that was sent can be read in what was accepted, but for nulls in objects."""
    if isinstance(sent, str) != isinstance(accepted, str):
        if isinstance(accepted, str):
            return type(sent) in (int, Decimal) and accepted == str(sent)
        return kept(json.loads(sent, parse_float=Decimal), accepted)
    if isinstance(sent, dict):
        return accepted.keys() <= sent.keys() and all(
            kept(item, accepted[key]) if key in accepted else item in (None, "null") for key, item in sent.items()
        )
    if isinstance(sent, list):
        return len(sent) == len(accepted) and all(map(kept, sent, accepted))
    if type(sent) in (int, float, Decimal):
        return Decimal(str(sent)) == Decimal(str(accepted))
    return type(sent) is type(accepted) and sent == accepted


def test_accept_agrees_with_the_oracle_and_loses_nothing():
    seen = {"valid": 0, "repaired": 0, "refused": 0}
    for schema, values in cases(400):
        validator, oracle = Validator(schema), Oracle(schema)
        for value in values:
            before, valid = json.dumps(value), oracle.is_valid(value)
            assert (validator.explain(value) is None) == valid, (schema, value)
            try:
                accepted, repairs = validator.accept(value)
            except SkillError as error:
                assert not valid, (schema, value)
                assert "fits the schema" not in error.message, (schema, value)
                seen["refused"] += 1
            else:
                assert (accepted is value) == (not repairs) == valid, (schema, value)
                assert oracle.is_valid(accepted), (schema, value)
                assert kept(value, accepted), (schema, value)
                for name, part in schema["properties"].items():
                    if oracle.evolve(schema=part).is_valid(value[name]):
                        assert json.dumps(accepted[name]) == json.dumps(value[name]), (schema, value)
                seen["valid" if valid else "repaired"] += 1
            assert json.dumps(value) == before
    assert min(seen.values()) > 200, seen


def test_a_simplified_schema_allows_all_that_the_full_one_does():
    for schema, values in cases(100):
        before = deepcopy(schema)
        simple = simplify(schema)
        assert schema == before
        Oracle.check_schema(simple)
        for name in NAMES:
            simple = json.loads(json.dumps(simple).replace(alias(name), name))
        for value in filter(Oracle(schema).is_valid, values):
            assert Oracle(simple).is_valid(value), (schema, value)
