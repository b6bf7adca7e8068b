"""From options to a run folder, and from a run folder to predictions."""
