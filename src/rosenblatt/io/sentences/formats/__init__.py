"""One module for each format of tagged sentences."""
