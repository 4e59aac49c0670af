"""The P4 program, and what the compiler makes of it."""
