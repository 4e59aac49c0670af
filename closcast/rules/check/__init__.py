"""Holds rule tables to their groups and their switches, knowing nothing of the planner."""
