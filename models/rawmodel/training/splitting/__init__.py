"""Reads the labelled rows, and parts them into those to train on and those to validate on."""
