"""Ways to make a backbone name ImageNet categories."""
