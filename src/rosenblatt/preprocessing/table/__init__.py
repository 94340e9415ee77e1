"""Column type inference and the encoding of tables."""
