"""HTTP requests and responses, for the routes of callers and of the operator alike."""
