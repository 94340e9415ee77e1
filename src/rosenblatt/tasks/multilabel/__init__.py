"""The task of predicting a set of labels for each row."""
