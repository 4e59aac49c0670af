"""From the planner's updates to confirmed entries in the switches."""
