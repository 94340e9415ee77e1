"""The solvers, and the code that they share: scoring, update rules, row order and stopping criteria.

An *epoch* is one traversal of the training rows, and a *step* processes one row. A row is a *mistake* if it violates
the margin, and a mistake causes an *update*. An *output* is one score of the model, with its own weights and bias:
binary classification has one output, and multiclass classification has one for each class.
"""
