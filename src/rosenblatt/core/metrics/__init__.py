"""Classification metrics, computed from labels and scores."""
