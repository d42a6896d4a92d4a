"""Single pictures: reading them, their ink and their ground, and recognising them again."""
