"""The state of all groups, and every change to it."""
