"""Sets on disk: reading users' folders, and writing exports."""
