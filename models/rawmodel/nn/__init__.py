"""PyTorch layers that remap, embed and pool a batch."""
