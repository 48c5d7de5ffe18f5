"""A build: plan the clips, gather their chunks in workers, and settle them in input order."""
