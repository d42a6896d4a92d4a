"""The photorealistic sets: pairs of 3D objects on a table, path-traced with Mitsuba."""
