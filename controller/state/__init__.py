"""What the daemon remembers, and where it keeps it."""
