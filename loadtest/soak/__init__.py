"""A long run of mixed traffic and faults, in which every reply is checked."""
