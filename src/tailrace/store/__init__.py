"""The database: its tables, its migrations and the way to reach it."""
