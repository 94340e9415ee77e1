"""The task of predicting one class for each row."""
