"""The data file formats: their interface, their registry, and one reader for each."""
