"""Self-contained HTML files. Jinja escapes every value except the SVG plots, which escape their own text."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jinja2

from rosenblatt.io.output import StrPath, write_atomically
from rosenblatt.io.output_kinds import OutputKind

DEFAULT_PLOT_HEIGHT = 2.9
"""In inches."""
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("rosenblatt.viz"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
)


def write_html(path: StrPath, kind: OutputKind, template: str, **values: object) -> None:
    """Render a file of the templates directory with `values`, and write it to `path`."""
    with write_atomically(path, kind) as file:
        file.write(_TEMPLATES.get_template(template).render(**values).encode(errors="replace"))


@contextmanager
def suppress_font_warnings() -> Iterator[None]:
    """Ignore missing glyphs while SVG is rendered. The browser draws the text with its own fonts."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|No Chinese font")
        yield


def render_plot(
    description: str, draw: Callable[..., object], *arguments: object, height: float = DEFAULT_PLOT_HEIGHT
) -> str:
    """Return the SVG of new axes after `draw(axes, *arguments)`, with `description` as its alternative text."""
    from rosenblatt.viz.style import MOBILE_FIGURE_WIDTH, create_axes, render_svg  # Not every page needs Matplotlib.

    with suppress_font_warnings():
        axes = create_axes(MOBILE_FIGURE_WIDTH, height)
        draw(axes, *arguments)
        return render_svg(axes, description)
