"""The files that commands write: tables, pictures, and the guard that all of them pass."""
