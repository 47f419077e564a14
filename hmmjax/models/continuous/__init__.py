"""Chains in continuous time, seen at visits or at their jumps."""
