"""From a model specification to numbers: its columns, and their values in a block of rows."""
