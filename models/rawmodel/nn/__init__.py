"""PyTorch layers, and the batch that they take."""
