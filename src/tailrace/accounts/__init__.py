"""Who may call: seats, their keys, and the check of a presented key."""
