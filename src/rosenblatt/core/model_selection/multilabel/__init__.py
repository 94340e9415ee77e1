"""Training and calibration of multilabel models."""
