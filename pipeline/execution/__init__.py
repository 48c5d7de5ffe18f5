"""Running jobs on this machine or on Ray, with one executor interface, one ordered loop and one journal."""
