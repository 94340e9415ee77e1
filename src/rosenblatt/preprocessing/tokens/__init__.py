"""The encoding of token sequences as feature IDs, for the tagger."""
