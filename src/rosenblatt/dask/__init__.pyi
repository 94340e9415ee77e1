from .estimator import DaskPerceptron as DaskPerceptron
