"""Fuzz targets for the service's parsers. Each module has `seeds()`, `WORDS` and `check(data)`."""

TARGETS = ("bodies", "tensors", "cells", "lines", "arrays", "documents", "manifests")
