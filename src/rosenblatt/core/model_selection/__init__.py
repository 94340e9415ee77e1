"""Select hyperparameters by cross-validation, and calibrate the scores."""
