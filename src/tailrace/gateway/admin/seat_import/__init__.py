"""Making and changing many seats from a CSV file: its rows, its cells, and the changes that they ask for.

It imports the actions on seats.
"""
