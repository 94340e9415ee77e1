"""The exception for invalid input."""


class InputError(ValueError):
    """The data, a file or an option is invalid. The message gives the cause.

    The command line prints it as one line, and exits with status 2. Any other exception is a bug in this package.

    Examples
    --------
    >>> from rosenblatt import InputError, Perceptron
    >>> try:
    ...     Perceptron().fit([[1], [2]], ["a", "a"])
    ... except InputError as error:
    ...     print(error)
    Training needs two classes or more, but there is only one class: a.
    """
