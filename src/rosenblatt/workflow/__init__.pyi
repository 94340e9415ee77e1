from .comparison import compare as compare
from .prediction import evaluate as evaluate
from .prediction import predict as predict
from .separability import separable as separable
from .terms import export_terms as export_terms
from .tracing import trace as trace
from .training import train as train
from .updating import update_file as update_file
