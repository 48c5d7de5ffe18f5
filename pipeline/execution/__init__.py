"""Where jobs run: on this machine or on Ray, behind one interface, in one ordered loop, with one journal."""
