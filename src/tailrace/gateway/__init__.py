"""The caller's routes, and the pump that carries an answer from the upstream to the caller."""
