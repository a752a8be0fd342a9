"""The schemas that the API refuses in an output format or a strict tool."""

from typing import Any

from tailrace.simulator.requests.prompt import Prompt, refusal
from tailrace.simulator.schemas.keywords import BOUNDS, NoValue, Schema, keywords_of, resolve, types_of
from tailrace.simulator.schemas.patterns import unsupported_in
from tailrace.simulator.schemas.strings import API_FORMATS

_UNSUPPORTED = (*BOUNDS, "oneOf", "not", "minLength", "maxLength", "maxItems", "uniqueItems", "contains")
_MAX_DEPTH = 100


def check_schemas_in(prompt: Prompt) -> None:
    schemas = {
        f"tools.{index}.input_schema": tool.get("input_schema")
        for index, tool in enumerate(prompt.tool_definitions)
        if tool.get("strict") is True and "input_schema" in tool
    }
    if output_format := prompt.format:
        if not (isinstance(output_format, dict) and output_format.get("type") == "json_schema"):
            raise refusal("output_config.format.type: Input should be 'json_schema'")
        schemas["output_config.format.schema"] = output_format.get("schema")
    for where, schema in schemas.items():
        _Check(schema, where).walk(schema, where, 0)


class _Check:
    """Walks one schema, and each definition that it uses once."""

    def __init__(self, root: Any, where: str) -> None:
        self._root, self._where = root, where
        self._is_finished = {"#": False}

    def walk(self, schema: Any, path: str, depth: int) -> None:
        if not isinstance(schema, dict):
            raise refusal(f"{path}: Input should be an object")
        if depth > _MAX_DEPTH:
            raise refusal(f"{self._where}: the schema is too complex")
        if fault := _fault_in(schema):
            raise refusal(f"{path}: {fault}")
        schema = keywords_of(schema)
        for name, part in schema.get("properties", {}).items():
            self.walk(part, f"{path}.properties.{name}", depth + 1)
        for keyword in ("anyOf", "allOf"):
            for position, part in enumerate(schema.get(keyword, ())):
                self.walk(part, f"{path}.{keyword}.{position}", depth + 1)
        if "items" in schema:
            self.walk(schema["items"], f"{path}.items", depth + 1)
        if "$ref" in schema:
            self._follow(schema["$ref"], path, depth + 1)

    def _follow(self, reference: str, path: str, depth: int) -> None:
        if reference not in self._is_finished:
            self._is_finished[reference] = False
            try:
                definition = resolve(self._root, reference)
            except NoValue as error:
                raise refusal(f"{path}: {error}") from None
            self.walk(definition, self._where + reference[1:].replace("/", "."), depth)
            self._is_finished[reference] = True
        if not self._is_finished[reference]:
            raise refusal(f"{path}: a recursive schema is not supported")


def _fault_in(written: Schema) -> str | None:
    if name := next((name for name in _UNSUPPORTED if name in written), None):
        return f"property '{name}' is not supported"
    schema = keywords_of(written)
    if schema.get("minItems", 0) not in (0, 1):
        return "'minItems' values other than 0 or 1 are not supported"
    if "anyOf" in schema and schema.keys() & {"type", "properties"}:
        return "'anyOf' beside 'type' or 'properties' is not supported"
    if written.get("additionalProperties", "object" in types_of(schema)) is not False:
        return "'additionalProperties' must be explicitly set to false"
    if any(isinstance(value, dict | list) for value in [*schema.get("enum", ()), schema.get("const")]):
        return "an object or array in 'enum' or 'const' is not supported"
    if "string" in types_of(schema) and schema.get("format", "date") not in API_FORMATS:
        return f"format '{schema['format']}' is not supported"
    if feature := unsupported_in(schema.get("pattern", "")):
        return f"'{feature}' in a pattern is not supported"
    return _fault_in_all_of([keywords_of(part) for part in schema.get("allOf", ()) if isinstance(part, dict)])


def _fault_in_all_of(parts: list[Schema]) -> str | None:
    if len(parts) > 1 and any(part.keys() & {"$ref", "anyOf", "allOf"} for part in parts):
        return "'$ref', 'anyOf' or 'allOf' in one of several schemas of 'allOf' is not supported"
    if len({str(part["type"]) for part in parts if "type" in part}) > 1:
        return "'allOf' with different types is not supported"
    return None
