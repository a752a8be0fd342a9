"""Building and running a gateway from its settings."""
