"""The svmlight (LIBSVM) format."""
