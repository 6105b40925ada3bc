"""What a finished run shows: its summary, and its HTML report."""
