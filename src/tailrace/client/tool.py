"""A Python function as a tool: its definition for the API, and a call's input as its arguments."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, get_type_hints

import msgspec


class Tool:
    """The name, description and schema come from the function, unless given. Other keywords join the definition.

    With an `input_schema` or a `type` of its own, the input is passed as keyword arguments, unchecked.
    """

    def __init__(self, function: Callable[..., Any], /, **definition: Any) -> None:
        # Imported here, as it would slow the start of programs that have no tools.
        import docstring_parser

        if not callable(function):
            raise TypeError(f"a tool is a function, a Tool or a definition, not {type(function).__name__}")
        plain = function.func if isinstance(function, partial) else function
        self.function = function
        self.name: str = definition.get("name") or getattr(plain, "__name__", "")
        if self.name in ("", "<lambda>"):
            raise ValueError(f"{function!r} has no name; write Tool(function, name=...)")
        derived: dict[str, Any] = {"name": self.name}
        self._arguments: type[msgspec.Struct] | None = None
        if definition.get("type", "custom") == "custom":
            docstring = docstring_parser.parse(inspect.getdoc(plain) or "")
            if description := (docstring.description or "").strip():
                derived["description"] = description
            if "input_schema" not in definition:
                notes = {param.arg_name: param.description for param in docstring.params}
                try:
                    self._arguments = _arguments_of(function, plain, notes)
                    derived["input_schema"] = _schema_of(self._arguments)
                except (TypeError, NameError, ValueError) as error:
                    advice = "give it one with Tool(function, input_schema=...)"
                    raise TypeError(f"no schema can be made for {self.name} ({error}); {advice}") from error
        self._definition = derived | definition

    def to_dict(self) -> dict[str, Any]:
        """The entry for a request's `tools`."""
        return self._definition

    def bound_to(self, tool_input: dict[str, Any]) -> Callable[[], Any]:
        """Raises msgspec.ValidationError for an input that does not fit the function's annotations."""
        # The call goes back to the API, under a signature, so the function must not be able to change it.
        arguments = copy.deepcopy(tool_input)
        if self._arguments:
            checked = msgspec.convert(arguments, self._arguments)
            arguments = {name: getattr(checked, name) for name in arguments}
        return partial(self.function, **arguments)


def _arguments_of(function: Callable[..., Any], plain: Any, notes: Mapping[str, str | None]) -> type[msgspec.Struct]:
    hints = get_type_hints(plain if inspect.isroutine(plain) else type(plain).__call__, include_extras=True)
    # What a partial has fixed, such as the user on whose behalf it acts, is not for the model to change.
    fixed = function.keywords if isinstance(function, partial) else {}
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{parameter} cannot be passed by name")
        if name not in fixed:
            hint = hints.get(name, Any)
            hint = Annotated[hint, msgspec.Meta(description=notes[name])] if notes.get(name) else hint
            # The function has the default itself, and it need not be JSON.
            optional = msgspec.field(default_factory=lambda: None)
            fields.append((name, hint) if parameter.default is parameter.empty else (name, hint, optional))
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _schema_of(arguments: type[msgspec.Struct]) -> dict[str, Any]:
    document = msgspec.json.schema(arguments)
    definitions = document["$defs"]
    schema: dict[str, Any] = definitions.pop(document["$ref"].rpartition("/")[2])
    del schema["title"]
    return schema | ({"$defs": definitions} if definitions else {})
