"""What to hold back, and what to do when a call breaks. No I/O and no clock: a driver brings both."""
