"""Array recursions that know no model. Lanes, the independent problems of a batch, are the last axis."""
