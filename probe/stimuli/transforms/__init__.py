"""The ways in which training changes an object, and which of them count as "the same"."""
