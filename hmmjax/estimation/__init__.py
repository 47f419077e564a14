"""Maximum likelihood: starts, the lane optimiser, fits, standard errors and intervals."""
