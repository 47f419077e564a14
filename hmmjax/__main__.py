"""`python -m hmmjax`."""

from hmmjax.cli.main import main

main()
