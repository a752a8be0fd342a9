"""Makes up a value that fits a schema. The same schema always gives the same value."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tailrace.simulator.requests.prompt import refusal
from tailrace.simulator.schemas.keywords import BOUNDS, NoValue, Schema, described_in, keywords_of, resolve, types_of
from tailrace.simulator.schemas.numbers import number_for
from tailrace.simulator.schemas.strings import string_for

_MAX_STEPS, _MAX_DEPTH, _CHARACTERS_IN_A_STEP = 30_000, 100, 4
_UNLIMITED = 2**62
_TYPES_OF_VALUE = {
    dict: ["object"],
    list: ["array"],
    str: ["string"],
    float: ["number"],
    int: ["integer", "number"],
    bool: ["boolean"],
    type(None): ["null"],
}
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_IMPLIED_BY = {
    **dict.fromkeys(("items", "prefixItems", "minItems"), "array"),
    **dict.fromkeys(("format", "pattern", "minLength", "maxLength"), "string"),
    **dict.fromkeys(BOUNDS, "number"),
}


def sample(schema: Any, where: str, *, items: int) -> Any:
    """An array or a map gets `items` items, unless its schema needs more.

    `where` is the schema's path in the request, for the 400 that is raised if no value is found.
    """
    for is_full, reads_descriptions in ((True, True), (False, True), (False, False)):
        try:
            return _Sampler(schema, items, is_full, reads_descriptions).value([schema], _Place())
        except (NoValue, _TooLarge) as error:
            reason = error
    raise refusal(f"{where}: the simulator cannot make up a value, because {reason}. Give it a Reply with the answer.")


class _TooLarge(Exception):
    """Unlike NoValue, this ends the whole try."""


class _Place(NamedTuple):
    variant: int = 0
    """Another variant gives another value where there is one, which is how an array's items differ."""
    references: tuple[str, ...] = ()
    depth: int = 0


class _Sampler:
    """Each method takes a list of schemas, all of which the value must fit."""

    def __init__(self, root: Any, items: int, is_full: bool, reads_descriptions: bool) -> None:
        """A full value has its optional properties, and `items` items in each array or map."""
        self._root, self._is_full, self._reads_descriptions = root, is_full, reads_descriptions
        self._items, self._steps = items, 0

    def value(self, schemas: list[Any], place: _Place) -> Any:
        if place.depth > _MAX_DEPTH:
            raise _TooLarge("the schema is nested too deeply")
        flat, references = self._flattened(schemas, place.references)
        place = _Place(place.variant, references, place.depth + 1)
        for position, schema in enumerate(flat):
            for name in ("anyOf", "oneOf"):
                if name in schema:
                    rest = {other: value for other, value in schema.items() if other != name}
                    return self._first_of(schema[name], [*flat[:position], rest, *flat[position + 1 :]], place)
        types = _types_in_common(flat)
        if listed := [*([one] for one in _given(flat, "const")), *_given(flat, "enum")]:
            return self._listed_value(listed, types, place.variant)
        # A schema that names no type gets the most fitting one, and no other is tried.
        kinds = sorted(types if _given(flat, "type") else types[:1], key=lambda kind: kind == "null")
        return _first_found(partial(self._of_type, kind, flat, place) for kind in kinds)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise _TooLarge("the schema or its smallest value is too large")

    def _flattened(self, schemas: list[Any], references: tuple[str, ...]) -> tuple[list[Schema], tuple[str, ...]]:
        """Replace each `$ref` and `allOf` with the schemas that it stands for."""
        flat, waiting, inside = [], list(schemas), references
        self._spend(1)
        for schema in waiting:
            if schema is False or (isinstance(schema, dict) and schema.get("not") == {}):
                raise NoValue("the schema allows none")
            if not isinstance(schema, dict):
                continue
            keywords = (described_in(schema) if self._reads_descriptions else {}) | keywords_of(schema)
            waiting += (parts := keywords.pop("allOf", []))
            self._spend(1 + len(parts) + len(schema) // 20)
            if (reference := keywords.pop("$ref", None)) is not None:
                # Once more is allowed, since a schema and one of its properties may build on the same definition.
                if inside.count(reference) > 1:
                    raise NoValue(f"{reference} has to contain itself")
                waiting.append(resolve(self._root, reference))
                references += () if reference in references[len(inside) :] else (reference,)
            flat.append(keywords)
        return flat, references

    def _first_of(self, choices: list[Any], others: list[Schema], place: _Place) -> Any:
        """Null comes last, since it tests the least."""
        self._spend(len(choices))
        ordered = sorted(choices, key=lambda one: isinstance(one, dict) and one.get("type") == "null")
        return _first_found(partial(self.value, [*others, choice], place) for choice in ordered)

    def _listed_value(self, lists: list[list[Any]], types: list[str], variant: int) -> Any:
        self._spend(len(str(lists)) // 100)
        others = [set(map(json.dumps, other)) for other in lists[1:]]
        values = [one for one in lists[0] if all(json.dumps(one) in other for other in others)]
        if not (values := [one for one in values if set(_TYPES_OF_VALUE[type(one)]) & set(types)]):
            raise NoValue("its enum or const leaves none")
        value = sorted(values, key=lambda one: one is None)[variant % len(values)]
        self._spend(len(str(value)) // _CHARACTERS_IN_A_STEP)
        return value

    def _of_type(self, kind: str, schemas: list[Schema], place: _Place) -> Any:
        match kind:
            case "object":
                return self._object(schemas, place)
            case "array":
                return self._array(schemas, place)
            case "string":
                return self._string(schemas, place)
            case "number" | "integer":
                return number_for(schemas, place.variant, whole=kind == "integer")
        return None if kind == "null" else place.variant % 2 == 0

    def _string(self, schemas: list[Schema], place: _Place) -> str:
        least, most = _limits(schemas, "Length")
        self._spend(least // _CHARACTERS_IN_A_STEP)
        if "application/json" in _given(schemas, "contentMediaType"):
            return json.dumps(self.value(_given(schemas, "contentSchema"), place))
        format_name, pattern = (next(iter(_given(schemas, name)), None) for name in ("format", "pattern"))
        text = string_for(format_name, pattern, least, most, place.variant)
        self._spend((len(text) - least) // _CHARACTERS_IN_A_STEP)
        return text

    def _array(self, schemas: list[Schema], place: _Place) -> list[Any]:
        least, most = _limits(schemas, "Items")
        self._spend(least)
        is_unique = True in _given(schemas, "uniqueItems")
        wanted = max([self._items, *(len(_tuple_and_rest(schema)[0]) for schema in schemas)]) if self._is_full else 0
        items: list[Any] = []
        seen, repeats = set(), 0
        while len(items) < min(max(least, wanted), most):
            variant = place.variant + len(items) + repeats if is_unique or least > 1 else place.variant
            try:
                item = self.value([_item_schema(one, len(items)) for one in schemas], place._replace(variant=variant))
                if is_unique and str(item) in seen:
                    repeats += 1
                    if repeats > 2 * least + 10:
                        raise NoValue("the simulator found too few different items")
                    continue
            except NoValue:
                if len(items) < least:
                    raise
                break
            items.append(item)
            seen.add(str(item) if is_unique else "")
        return items

    def _object(self, schemas: list[Schema], place: _Place) -> dict[str, Any]:
        least, most = _limits(schemas, "Properties")
        required = dict.fromkeys(str(name) for names in _given(schemas, "required") for name in names)
        listed = dict.fromkeys(name for properties in _given(schemas, "properties") for name in properties)
        self._spend(sum(len(name) for name in listed | required) // 100 + len(listed) // 20)
        # As in the API, the required properties come first.
        names = [*(name for name in listed if name in required), *(name for name in required if name not in listed)]
        found = {name: self._property(schemas, name, place) for name in names}
        for name in listed:
            if name not in found and len(found) < (most if self._is_full else least):
                with suppress(NoValue):
                    found[name] = self._property(schemas, name, place)
        is_map = not listed and any(isinstance(one, dict) for one in _given(schemas, "additionalProperties"))
        wanted = min(max(least, self._items if is_map and self._is_full else 0), most)
        patterns = [{"pattern": one} for patterned in _given(schemas, "patternProperties") for one in patterned]
        keys = [{"type": "string"}, *_given(schemas, "propertyNames"), *patterns[:1]]
        for variant in range(2 * wanted):
            if len(found) >= wanted:
                break
            with suppress(NoValue):
                if (name := self.value(keys, place._replace(variant=variant))) not in found:
                    found[name] = self._property(schemas, name, place, made_up=True)
        if not least <= len(found) <= most:
            raise NoValue("it cannot have that number of properties")
        return found

    def _property(self, schemas: list[Schema], name: str, place: _Place, *, made_up: bool = False) -> Any:
        def schema_in(schema: Schema) -> Any:
            other = schema.get("additionalProperties", True)
            if made_up:
                other = next(iter(schema.get("patternProperties", {}).values()), other)
            return schema.get("properties", {}).get(name, other)

        return self.value([schema_in(schema) for schema in schemas], place)


def _first_found(tries: Iterable[Callable[[], Any]]) -> Any:
    reasons = []
    for find in tries:
        try:
            return find()
        except NoValue as error:
            reasons.append(error)
    raise reasons[0] if reasons else NoValue("its types or choices leave none")


def _given(schemas: list[Schema], keyword: str) -> list[Any]:
    return [schema[keyword] for schema in schemas if keyword in schema]


def _limits(schemas: list[Schema], of: str) -> tuple[int, int]:
    least, most = max([0, *_given(schemas, f"min{of}")]), min([_UNLIMITED, *_given(schemas, f"max{of}")])
    if least > most:
        raise NoValue(f"min{of} is above max{of}")
    return least, most


def _types_in_common(schemas: list[Schema]) -> list[str]:
    """The most fitting type comes first."""
    named = [types_of(schema) for schema in schemas if "type" in schema]
    hinted = [*(named[0] if named else ()), *(_IMPLIED_BY.get(name) for schema in schemas for name in schema), *_TYPES]
    ordered = dict.fromkeys(kind for kind in hinted if kind in _TYPES)
    return [kind for kind in ordered if all(kind in one or (kind == "integer" and "number" in one) for one in named)]


def _tuple_and_rest(schema: Schema) -> tuple[list[Any], Any]:
    items = schema.get("items", True)
    # Before the draft of 2020, a list in `items` stood for `prefixItems`.
    return (items, True) if isinstance(items, list) else (schema.get("prefixItems", []), items)


def _item_schema(schema: Schema, position: int) -> Any:
    first, rest = _tuple_and_rest(schema)
    return first[position] if position < len(first) else rest
