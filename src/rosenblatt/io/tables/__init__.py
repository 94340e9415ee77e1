"""The format-independent table, and the parsing of its cells."""
