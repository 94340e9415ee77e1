"""The tasks: classification, multilabel classification and tagging.

`base` defines the `Task` interface and `registry` lists its implementations, each of which has a subpackage.
"""
