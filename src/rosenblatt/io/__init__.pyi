from .formats.svmlight.reader import read_svmlight as read_svmlight
from .formats.svmlight.reader import read_svmlight_files as read_svmlight_files
