"""Which objects meet in a trial, and where they stand."""
