"""Output formats and made-up tool inputs fit their schemas, by the judgement of `jsonschema` and of Pydantic."""

import datetime
import decimal
import enum
import ipaddress
import json
import random
import uuid
from typing import Annotated, Literal

import anthropic
import pydantic
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

import tailrace
from tailrace.simulator import Reply
from tailrace.simulator.rules import check_schemas
from tests.simulator.support import fetch, request, streamed

FORMATS = ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"]
PATTERNS = [
    r"^[A-Z]{3}-\d{4}$",
    r"^(?:red|green|blue)(,\s?\w+)*$",
    r"^#[0-9a-fA-F]{6}$",
    r"^\+?[1-9]\d{1,14}$",
    r"[^a-z\d]\.json$",
    r"^[\u4e00-\u9fff]+$",
    r"^(a|bc?)+\[.\]$",
]
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"


def closed(**properties):
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def with_format(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def with_tool(schema, **fields):
    return {"tools": [{"name": "act", "input_schema": schema, **fields}], "tool_choice": {"type": "any"}}


def errors_in(value, schema):
    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    return [error.message for error in validator.iter_errors(value)]


def input_for(simulator, schema):
    return streamed(simulator.url, max_tokens=100_000, **with_tool(schema)).content[0].input


def refusal_of(simulator, **fields):
    status, body = fetch(simulator.url, request(**fields))
    assert status == 400
    return json.loads(body)["error"]["message"]


def random_schema(rng, definitions, depth=0):
    """Some value fits it."""
    low, size = rng.randint(-50, 50), rng.randint(0, 12)
    bounds = rng.sample([(rng.choice(["minimum", "exclusiveMinimum"]), low), ("exclusiveMaximum", low + 8)], size % 3)
    leaves = [
        {"type": "integer", **dict(bounds), **rng.choice([{}, {"multipleOf": 7}])},
        {"type": "number", **{name: bound / 16 for name, bound in bounds}},
        {"type": "number", "multipleOf": 0.25, **dict(bounds)},
        {"type": "string", "minLength": size, "maxLength": size + rng.randint(0, 3)},
        {"type": "string", "format": rng.choice(FORMATS)},
        {"type": "string", "pattern": rng.choice(PATTERNS)},
        {"type": "string", "pattern": r"^id_[a-z]+\d*$", "minLength": size + 4, "maxLength": size + 4},
        {"type": rng.choice(["boolean", "null"])},
        {"enum": rng.sample([None, "放水路", 2, 2.5, False], 2)},
        {"const": rng.choice([None, "a\n", 0])},
    ]
    if depth > 3 or rng.random() < 0.3:
        return rng.choice(leaves)
    part = random_schema(rng, definitions, depth + 1)
    match rng.randrange(6):
        case 0:
            return {"type": "array", "items": part, "minItems": size % 4, "maxItems": size % 4 + rng.randint(0, 1)}
        case 1:
            items = rng.choice([*leaves[:3], *leaves[4:6]])
            return {"type": "array", "items": items, "minItems": 1 if "multipleOf" in items else 3, "uniqueItems": True}
        case 2:
            return {"anyOf": rng.sample([part, {"type": "null"}, rng.choice(leaves)], 2)}
        case 3:
            definitions[name := f"a/{len(definitions)}"] = part
            return {"$ref": f"#/$defs/{name.replace('/', '~1')}"}
        case 4:
            return {"allOf": [{"type": "integer", "minimum": low}, {"type": "integer", "multipleOf": size + 1}]}
    return closed(first=part, second=random_schema(rng, definitions, depth + 1))


def test_seeded_schemas_get_values_that_fit(tailrace_simulator):
    assert set(FORMATS) <= Draft202012Validator.FORMAT_CHECKER.checkers.keys()
    for seed in range(150):
        rng, definitions = random.Random(seed), {}
        schema = closed(**{name: random_schema(rng, definitions) for name in "abc"}) | {"$defs": definitions}
        # The SDK moves the constraints into descriptions, and the answer must still fit the original.
        answer = streamed(tailrace_simulator.url, **with_format(anthropic.transform_schema(schema)))
        values = json.loads(answer.text), input_for(tailrace_simulator, schema)
        assert [errors_in(value, schema) for value in values] == [[], []], seed


class Colour(enum.Enum):
    RED, BLUE = "red", "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(gt=3, le=9, multiple_of=2, description="How many {remain}")


class Dog(BaseModel):
    kind: Literal["dog"]


class Everything(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colours: set[Colour] = Field(min_length=2)
    code: str = Field(pattern=r"^\p{Lu}{2,}, \d+$", min_length=9)
    price: decimal.Decimal = Field(gt=0, lt=1)
    pair: tuple[int, Dog]
    grid: list[list[Annotated[float, Field(le=-2)]]] = Field(min_length=2)
    counts: dict[str, int]
    when: tuple[datetime.datetime, datetime.date, datetime.time, datetime.timedelta]
    ids: tuple[uuid.UUID, pydantic.UUID1, pydantic.HttpUrl, ipaddress.IPv6Network, pydantic.IPvAnyAddress]
    packed: tuple[pydantic.Base64Bytes, pydantic.Json[list[int]]]
    note: Annotated[str, Field(max_length=3)] | None = None


class Tree(BaseModel):
    left: "Tree | None"
    children: list["Tree"]


def test_pydantic_accepts_the_output_and_the_input(client, tailrace_simulator):
    parsed = client.messages.parse(**request(), output_format=Everything).parsed_output
    assert (parsed.pet.lives, parsed.colours, parsed.note) == (4, set(Colour), "exa")
    made_up = input_for(tailrace_simulator, Everything.model_json_schema())
    assert Everything.model_validate(made_up).counts == {}
    assert Tree.model_validate(input_for(tailrace_simulator, Tree.model_json_schema())).left.left is None


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "format": "email", "pattern": ZOD_EMAIL},
        {"type": "string", "format": "uri", "pattern": "^https://"},
        {"type": "string", "pattern": "^(a*)*b$", "minLength": 60},
        {"type": "string", "pattern": "^(a|bbbbb)$", "minLength": 5},
        {"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991},
        {"type": ["null", "string"], "enum": [1, None, "a"]},
        {"type": "array", "uniqueItems": True, "minItems": 40, "items": closed(id={"type": "string", "maxLength": 3})},
        {"type": "object", "propertyNames": {"pattern": r"^\d$"}, "minProperties": 3},
        {"patternProperties": {"^x-": {"type": "integer"}}, "additionalProperties": False, "minProperties": 2},
        {"allOf": [{"properties": {"a": {"minimum": 5}}}, {"properties": {"b": {"const": 1}}, "required": ["a", "c"]}]},
        {"oneOf": [{"type": "integer", "minimum": 2, "maximum": 1}, {"type": "boolean"}]},
    ],
)
def test_a_tool_may_have_a_schema_that_an_output_format_may_not(tailrace_simulator, schema):
    assert errors_in(input_for(tailrace_simulator, closed(it=schema))["it"], schema) == []


def test_the_typescript_sdks_descriptions_are_read_and_others_do_no_harm(tailrace_simulator):
    schema = closed(
        code={"type": "string", "description": 'A code\n\n{minLength: 4, pattern: "^\\\\d+$"}'},
        tags={"type": ["array", "null"], "description": '{items: {"type":"integer","minimum":7}, minItems: 2}'},
        prose={"type": "integer", "description": "{minimum: as you like, maximum: NaN, enum: [[[}"},
    )
    expected = {"code": "1111", "tags": [7, 8], "prose": 1}
    assert json.loads(streamed(tailrace_simulator.url, **with_format(schema)).text) == expected
    impossible = closed(it={"type": "integer", "description": "{minimum: 2, maximum: 1}"})
    assert streamed(tailrace_simulator.url, output_format=with_format(impossible)["output_config"]["format"]).text == (
        '{"it": 1}'
    )


STRING = {"type": "string"}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "integer", "minimum": 1}, "properties.it: property 'minimum' is not supported"),
        ({"type": "array", "items": STRING | {"maxLength": 3}}, "it.items: property 'maxLength'"),
        ({"type": "array", "minItems": 2}, "other than 0 or 1"),
        ({"oneOf": [STRING]}, "'oneOf'"),
        (STRING | {"anyOf": [STRING]}, "'anyOf' beside"),
        ({"anyOf": [{"type": "object"}]}, "anyOf.0: 'additionalProperties' must be"),
        ({"allOf": [STRING, {"type": "null"}]}, "different types"),
        ({"allOf": [STRING, {"anyOf": [STRING]}]}, "one of several"),
        ({"enum": [[1]]}, "object or array"),
        (STRING | {"format": "path"}, "format 'path'"),
        (STRING | {"pattern": r"(a)\1"}, "in a pattern"),
        (STRING | {"pattern": ZOD_EMAIL}, "in a pattern"),
        ({"$ref": "#"}, "recursive"),
        ({"$ref": "#/properties/it"}, "recursive"),
        ({"$ref": "#/$defs/none"}, "leads nowhere"),
        ({"$ref": "other.json"}, "external"),
        ("string", "should be an object"),
    ],
)
def test_an_unsupported_schema_is_answered_and_check_schemas_names_it(tailrace_simulator, schema, message):
    for fields in (with_format(closed(it=schema)), with_tool(closed(it=schema), strict=True)):
        tailrace_simulator.queue(Reply(text="{}"))
        assert streamed(tailrace_simulator.url, **fields).text == "{}"
        with pytest.raises(tailrace.APIError, match=message):
            check_schemas(tailrace_simulator.received[-1].body)


def test_check_schemas_accepts_what_the_sdk_sends_and_any_plain_tool():
    schema = Everything.model_json_schema()
    check_schemas(json.dumps(request(**with_format(anthropic.transform_schema(schema)), **with_tool(schema))).encode())


def test_a_simple_tool_and_a_marker_get_what_earlier_releases_gave(tailrace_simulator):
    plain = {kind: {"type": kind} for kind in ("string", "integer", "number", "boolean", "null")}
    schema = closed(**plain, array={"type": "array", "items": STRING}, map={"additionalProperties": STRING})
    values = ["example", 1, 1.5, True, None, [], {}]
    assert input_for(tailrace_simulator, schema) == dict(zip(schema["properties"], values, strict=True))
    assert streamed(tailrace_simulator.url, "[words:2]", **with_format(schema)).text == "This is"
    assert "simulator" in streamed(tailrace_simulator.url, output_config={"format": {"type": "json_schema"}}).text


def chain(length, link):
    definitions = {str(number): link({"$ref": f"#/$defs/{number + 1}"}) for number in range(length)}
    return closed(it={"$ref": "#/$defs/0"}) | {"$defs": definitions | {str(length): STRING}}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (chain(40, lambda part: closed(a=part, b=part)), "too large"),
        (chain(5000, lambda part: closed(a=part)), "too deeply"),
        (chain(60, lambda part: {"allOf": [part, part]}), "too large"),
        (closed(it={"type": "array", "minItems": 10**12}), "too large"),
        (closed(it=STRING | {"minLength": 10**12}), "too large"),
        (closed(it=STRING | {"pattern": "((a{9999}){9999}){9999}"}), "too long"),
        (closed(it=STRING | {"pattern": "(" * 2000}), "cannot follow"),
        (closed(it={"type": "integer", "minimum": 10**400}), "too large"),
        (closed(it={"$ref": "#"}), "contain itself"),
        (closed(it={"allOf": [{"$ref": "#/properties/it"}]}), "too large"),
        (closed(it={"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}), "no number"),
    ],
)
def test_a_schema_with_no_value_of_a_sane_size_gets_a_reason(tailrace_simulator, schema, message):
    refusal = refusal_of(tailrace_simulator, **with_tool(schema))
    assert (refusal.startswith("tools.0.input_schema: the simulator cannot"), message in refusal) == (True, True)


def test_a_schema_that_is_huge_only_in_its_optional_parts_gets_a_small_value(tailrace_simulator):
    schema = chain(40, lambda part: closed(a=part, b=part) | {"required": []})
    assert input_for(tailrace_simulator, schema) == {"it": {}}
