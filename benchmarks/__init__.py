"""Timings against reference implementations. docs/performance.md has the commands and results."""
