"""Feature matrices, labelled datasets, and the operations on one row that compiled loops use."""
