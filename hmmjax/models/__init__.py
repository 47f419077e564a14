"""Emissions, chains, parameters and constraints; the likelihood, decoding and simulation of a model."""
