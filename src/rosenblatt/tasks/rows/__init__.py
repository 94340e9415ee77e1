"""What classification and multilabel classification share: both predict from the rows of tables or svmlight files."""
