"""How each platform wants to be called, and what its answers mean. No I/O."""
