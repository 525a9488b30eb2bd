"""`apply` over shards: what to write, writing it in one process or many, and resuming."""
