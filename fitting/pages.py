"""Self-contained HTML pages and their figures."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"]


@contextmanager
def plot_style() -> Iterator[None]:
    """Build and save figures inside this: it leaves matplotlib's settings alone, and `$` in a label stays text."""
    style: dict[Any, Any] = {
        "text.parse_math": False,
        "text.usetex": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "font.size": 9,
    }
    with matplotlib.rc_context(style):
        yield


def png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    with plot_style():
        figure.savefig(picture, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return picture.getvalue()


def data_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(png(figure)).decode()


def render_page(template: str, **context: Any) -> str:
    """Fill a template from `fitting/templates`, escaping every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fitting"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["data_uri"] = data_uri
    environment.filters["cell"] = format_cell
    return environment.get_template(template).render(**context)


def format_cell(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"
    return str(value)
