"""From one group's members to its entries."""
