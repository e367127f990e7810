"""The chapter's search statistics, computed on user-supplied scores and energies."""
