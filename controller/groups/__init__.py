"""The groups that are wanted: declared, filed or joined, and kept equal to the planner's."""
