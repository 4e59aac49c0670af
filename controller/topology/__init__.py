"""The fabric as it really is: its cables, its live links and its switches' limits."""
