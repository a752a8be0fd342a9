"""A Python function as a tool: its definition for the API, and a call's input as its arguments."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from tailrace.client.tool_arguments import Arguments


class Tool:
    """The name, description and schema come from the function, unless given. Other keywords join the definition.

    With an `input_schema` or a `type` of its own, the input is passed as keyword arguments, unchecked.
    """

    def __init__(self, function: Callable[..., Any], /, **definition: Any) -> None:
        if not callable(function):
            raise TypeError(f"a tool is a function, a Tool or a definition, not {type(function).__name__}")
        self.function = function
        innermost, self._fixed = _unwrapped(function)
        self.name: str = definition.get("name") or getattr(innermost, "__name__", "")
        if self.name in ("", "<lambda>"):
            raise ValueError(f"{function!r} has no name; write Tool(function, name=...)")
        derived: dict[str, Any] = {"name": self.name}
        self._arguments: Arguments | None = None
        if definition.get("type", "custom") == "custom":
            if description := inspect.getdoc(innermost):
                derived["description"] = description
            if "input_schema" not in definition:
                try:
                    self._arguments = Arguments(function, innermost, self._fixed)
                except (TypeError, NameError, ValueError) as error:
                    advice = "give it one with Tool(function, input_schema=...)"
                    raise TypeError(f"no schema can be made for {self.name} ({error}); {advice}") from error
                derived["input_schema"] = self._arguments.schema
        self._definition = derived | definition

    def to_dict(self) -> dict[str, Any]:
        """The entry for a request's `tools`."""
        return self._definition

    def bound_to(self, tool_input: dict[str, Any]) -> Callable[[], Any]:
        """Raises for an input that does not fit the function."""
        if taken := self._fixed & tool_input.keys():
            raise ValueError(f"Object contains unknown field `{min(taken)}`")
        # The call goes back to the API, under a signature, so the function must not be able to change it.
        arguments = copy.deepcopy(tool_input)
        return partial(self.function, **(self._arguments.convert(arguments) if self._arguments else arguments))


def _unwrapped(function: Any) -> tuple[Any, set[str]]:
    """What is under any decorators and partials, and the keywords that those fix, such as the user to act for."""
    fixed: set[str] = set()
    while isinstance(function := inspect.unwrap(function), partial):
        fixed |= function.keywords.keys()
        function = function.func
    return function, fixed
