"""The model folder, and the versions that are loaded from it."""
