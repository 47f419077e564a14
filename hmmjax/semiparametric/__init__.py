"""Weights, transitions and densities without a parametric family."""
