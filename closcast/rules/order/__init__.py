"""From a difference between rule tables to steps that are safe to take."""
