"""Likelihood, decoding and simulation of a model with given parameters."""
