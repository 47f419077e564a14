"""How many states? Tests of one number against more, and the choice among several."""
