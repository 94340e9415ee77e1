from .plots import plot_boundary as plot_boundary
from .plots import plot_history as plot_history
from .plots import plot_separability as plot_separability
from .terms import plot_terms as plot_terms
