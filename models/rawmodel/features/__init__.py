"""Specs, what fitting learns from data, and the way from raw rows to a batch. Only batches need torch."""

from rawmodel.features.spec import Features, Spec

__all__ = ["Features", "Spec"]
