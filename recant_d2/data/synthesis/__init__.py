"""No-target and many-target training rows, built from human-written single-target rows."""
