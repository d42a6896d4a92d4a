"""A file for each suite. Each measures, then summarises, then presents."""
