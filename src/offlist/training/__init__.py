"""The loss that all arms share, the optimizer, the training loop and the evaluation."""
