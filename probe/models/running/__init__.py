"""Running a network: device, precision, batches, the cache and the fast paths."""
