"""The Messages event stream, with no I/O: bytes go in, events and messages come out."""
