"""Ways to make a model that probe did not train name classes."""
