"""Training a model: the plan, the loop on each rank, its step and its checkpoints."""
