"""Top-k selection, reranking, and searches for the minimum, all on plain arrays."""
