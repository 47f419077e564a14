"""From arrays, frames and files to validated observations."""
