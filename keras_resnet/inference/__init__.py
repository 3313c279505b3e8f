"""Using a model: what describes it, any model as one scoring function, and what is done with that."""
