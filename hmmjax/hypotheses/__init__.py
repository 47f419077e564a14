"""Tests of hypotheses, each written once for a batch of data sets."""
