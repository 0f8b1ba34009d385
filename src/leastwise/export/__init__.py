"""Export of models to other systems."""
