"""A chat behind its own backend, with sign-in, resume, Stop, and cost by customer."""
