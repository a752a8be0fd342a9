"""`tailrace inspect`: what a captured stream holds, and what is wrong with it."""

from typing import Annotated, Any

from cyclopts import Parameter

from tailrace.cli.inspect.report import report
from tailrace.cli.options.input_file import name_of_input, read_input
from tailrace.cli.output.messages import note
from tailrace.problems import Problem
from tailrace.protocol.errors import IncompleteStream, StreamError
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.wire.strict_json import dumps
from tailrace.recordings.inspection import Inspection, inspect_recording, inspect_saved_response
from tailrace.recordings.recording import Recording, recording_in


def inspect(file: Annotated[str, Parameter(allow_leading_hyphen=True)], /, *, json: bool = False) -> None:
    """Check a captured stream. Exits with 1 if it does not hold a whole message.

    Parameters
    ----------
    file
        A saved response, with or without HTTP headers, or a gateway's capture. A dash reads standard input.
    json
        Print only the final message, as JSON.
    """
    source, saved = name_of_input(file), read_input(file)
    recording, inspection = _read(saved)
    if json:
        print(dumps(_as_json(inspection)).decode())
        for warning in inspection.warnings:
            note(f"tailrace: {source}: {warning}")
    else:
        print(report(inspection, recording))
    if inspection.fault:
        raise Problem(f"{source}: no whole message: {inspection.fault}")


def _read(saved: bytes) -> tuple[Recording | None, Inspection]:
    try:
        recording = recording_in(saved)
    except StreamError as error:
        return None, Inspection(error=error)
    return recording, inspect_recording(recording) if recording else inspect_saved_response(saved)


def _as_json(inspection: Inspection) -> dict[str, Any] | None:
    error = inspection.error
    message = inspection.message.to_dict() if inspection.message else None
    if error is None:
        return message
    if isinstance(error, APIError):
        detail = {"type": error.type, "message": error.message}
    else:
        kind = "incomplete_stream" if isinstance(error, IncompleteStream) else "protocol_error"
        detail = {"type": kind, "message": str(error)}
    return {"type": "error", "error": detail, "partial": message}
