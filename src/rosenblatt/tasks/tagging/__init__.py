"""The task of tagging the tokens of sentences, which includes segmenting text into words."""
