"""The encoding of free text as n-gram weights and embeddings."""
