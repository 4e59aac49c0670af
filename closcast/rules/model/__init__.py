"""The plain data that the planner speaks in: tables, updates, labels, addresses and routes."""
