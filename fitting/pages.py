"""Self-contained HTML pages and their figures."""

import base64
import io
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jinja2
import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"]
_FONT = "DejaVu Sans"  # which comes with matplotlib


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
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from|Matplotlib currently does not support"
        )  # see `fonts_for`
        yield


def fonts_for(labels: Iterable[str]) -> list[str]:
    """Matplotlib's own font, and then any of this computer's that the labels need."""
    families, missing = [_FONT], {each for label in labels for each in label if not each.isspace()}
    missing -= _drawn_by(font_manager.findfont(_FONT), missing)
    for font in font_manager.fontManager.ttflist:
        if (
            missing
            and "Last Resort" not in font.name
            and font.style == "normal"
            and (drawn := _drawn_by(font.fname, missing))
        ):
            families.append(font.name)
            missing -= drawn
    if missing:
        _say_once(
            "No font here has some letters of the labels, so figures show boxes for them. Install one that does, such "
            f"as Noto Sans, and delete the list of fonts in {matplotlib.get_cachedir()}."
        )
    return families


def _drawn_by(font_file: str, characters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(font_file)
    except OSError, RuntimeError:  # it has been removed, or is of a kind that cannot be scaled
        return set()
    return {each for each in characters if font.get_char_index(ord(each))}


@cache
def _say_once(notice: str) -> None:
    logging.getLogger(__name__).warning(notice)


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
