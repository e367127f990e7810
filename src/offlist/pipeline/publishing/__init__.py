"""Copying cached results to report/ and figures/ without losing a user's edits."""
