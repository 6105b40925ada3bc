"""`rawserve serve` as processes: the settings, one serving process, and the supervisor of several."""
