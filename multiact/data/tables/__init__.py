"""Tables: from a file to columns, from cells to values, and from values to features."""
