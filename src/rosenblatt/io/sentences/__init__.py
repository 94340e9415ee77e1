"""Files of tagged sentences: CoNLL-U, CoNLL columns, JSON lines, and raw text."""
