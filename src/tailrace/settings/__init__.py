"""The gateway's settings: a flag, then TAILRACE_<NAME>, then tailrace.toml, then the default."""
