"""The Python clients, and the transports for the official SDK."""
