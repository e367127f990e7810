"""The workflow's config: its schema, and the merging of its sources."""
