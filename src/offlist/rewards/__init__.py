"""Adapters that turn a Hugging Face model into a reward for the searches."""
