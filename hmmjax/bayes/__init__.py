"""Bayesian inference: priors, samplers, posteriors and evidence."""
