"""One record for every request: metering it, writing it, and reading it back."""
