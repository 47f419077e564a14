"""Versioned save and load of every result."""
