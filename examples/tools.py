"""Let the model call a function, and show a note while it is still being written."""

import tailrace
from tailrace.types import ContentBlockDelta, InputJSONDelta, TextDelta

notes: dict[str, str] = {}


def save_note(title: str, body: str) -> str:
    """Save a note for the user.

    Args:
        title: A few words.
        body: The text of the note.
    """
    notes[title] = body
    return f"Saved {len(body)} characters."


with (
    tailrace.Client() as client,
    client.tool_runner(
        model="claude-sonnet-5-6",
        max_tokens=4096,
        tools=[tailrace.Tool(save_note, eager_input_streaming=True)],
        messages=[{"role": "user", "content": "Save a short poem about a water mill."}],
    ) as runner,
):
    for stream in runner:
        for event in stream:
            match event:
                case ContentBlockDelta(delta=TextDelta(text=text)):
                    print(text, end="", flush=True)
                case ContentBlockDelta(delta=InputJSONDelta()):
                    for path, text in stream.preview(event.index).new_text:
                        if path == ("body",):
                            print(text, end="", flush=True)
        print()

print(f"[saved: {', '.join(notes)}]")
