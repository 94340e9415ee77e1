"""The structured perceptron, which predicts the tags of all the tokens of a sequence jointly."""
