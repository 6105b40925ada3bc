"""Feature kinds, and the one path from raw values to tensors that training, scoring and serving share."""
