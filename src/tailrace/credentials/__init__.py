"""What opens an upstream: an API key, a cloud's token, or a signature."""
