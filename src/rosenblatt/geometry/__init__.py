"""Decide whether classes are linearly separable, with a verifiable certificate for either answer."""
