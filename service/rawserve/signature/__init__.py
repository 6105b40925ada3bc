"""Features as data, limits and errors: what the core needs to check raw values for training and serving alike."""
