"""Monte Carlo studies: configs, replications and their summaries."""
