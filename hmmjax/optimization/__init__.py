"""Optimizers that know no model."""
