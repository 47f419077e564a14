"""Compilation, devices and threads."""
