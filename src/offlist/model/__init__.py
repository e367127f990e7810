"""The small model: its hyperparameters, network and energy terms, and their exact scan."""
