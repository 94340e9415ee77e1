"""The tagger's model and training, from tokens to tags."""
