"""Counts the instructions that an engine executes on the emulated board. A count is not a time."""
