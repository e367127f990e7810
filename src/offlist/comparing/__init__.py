"""`compare_searches`: several searches on the same prompts, paired against a baseline."""
