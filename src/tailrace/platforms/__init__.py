"""No I/O: each platform's URL, body, wire format and errors."""
