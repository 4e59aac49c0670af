"""The HTTP shell: the API, its guard, metrics and the live page."""
