"""A fake Claude API for tests. It is not a model: it sends scripted answers, and breaks them on request."""

from tailrace.simulator.background import Simulator
from tailrace.simulator.received import Received
from tailrace.simulator.reply import Reply

__all__ = ["Received", "Reply", "Simulator"]
