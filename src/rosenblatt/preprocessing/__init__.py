"""The encoding of files, data frames and token sequences as feature matrices."""
