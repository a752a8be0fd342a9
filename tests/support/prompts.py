"""Prompts that are long enough to be cached."""

from copy import deepcopy

MARK = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}


def words(topic, tokens=1500):
    """Of that many tokens, as the simulator counts them."""
    return (f"All about {topic}. " * tokens)[: tokens * 4 - 1] + "."


def block(text, mark=None):
    return {"type": "text", "text": text} | ({"cache_control": mark} if mark else {})


def tool(name, tokens=600):
    return {"name": name, "description": words(name, tokens), "input_schema": {"type": "object"}}


class Chat:
    """A conversation that marks its system prompt and its last turn, as agents do."""

    def __init__(self, topic="mills", mark=MARK, **fields):
        self.topic, self.mark, self.messages = topic, mark, []
        system = [block(words("the rules")), block("It is 09:41:07.", mark)]
        self.fields = {"model": "claude-sonnet-5", "tools": [tool("read"), tool("write")], "system": system} | fields

    def add_turn(self, question=None):
        if self.messages:
            self.messages.append({"role": "assistant", "content": words(f"{self.topic} {len(self.messages)}", 100)})
        self.messages.append({"role": "user", "content": question or words(f"{len(self.messages)} {self.topic}", 300)})
        return self

    def request(self):
        *earlier, last = deepcopy(self.messages)
        last["content"] = [block(last["content"])] if isinstance(last["content"], str) else last["content"]
        last["content"][-1] |= {"cache_control": self.mark} if self.mark else {}
        return deepcopy(self.fields) | {"max_tokens": 16, "messages": [*earlier, last]}

    def next(self, question=None):
        return self.add_turn(question).request()
