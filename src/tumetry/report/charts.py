"""Charts, as pictures to embed. matplotlib is imported only when one is drawn, because it is slow to load."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tumetry.stats.agreement import Agreement

INK = "#2b5d8a"
_COLOURS = {"CMR": "#1b7f5c", "PMR": "#5fa8d3", "SMD": "#d9a520", "PMD": "#c62839", None: "#9aa5b1"}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tumetry",
    "font.family": "sans-serif",
    "font.size": 9,
    "text.parse_math": False,  # a user's "$" is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def panels(count: int, size_in: tuple[float, float]) -> Iterator[Any]:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
        yield Figure(size_in, layout="constrained").subplots(1, count, squeeze=False)[0]


def picture(axes: Any) -> str:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def short(text: str, most: int = 18) -> str:
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _response_axes(axes: Any, title: str, categories: set[str | None]) -> None:
    for level, style in ((-30, ":"), (0, "-"), (30, ":")):
        axes.axhline(level, color="#555", linewidth=0.7, linestyle=style)
    for category in (c for c in _COLOURS if c in categories):
        axes.plot([], [], "s", color=_COLOURS[category], label=category or "no category")
    axes.legend(frameon=False, title="PERCIST", loc="upper left", bbox_to_anchor=(1, 1))
    axes.set_ylabel(title)


def waterfall(bars: Sequence[tuple[str, float, str | None]], title: str) -> str:
    names, changes, categories = zip(*sorted(bars, key=lambda bar: -bar[1]), strict=True)
    with panels(1, (5.4, 3.2)) as (axes,):
        places, colours = range(len(names)), [_COLOURS[category] for category in categories]
        if len(names) <= 40:
            axes.bar(places, changes, color=colours)
            axes.set_xticks(places, map(short, names), rotation=90 * (len(names) > 4), fontsize=7)
        else:
            axes.vlines(places, 0, changes, colours, linewidth=max(230 / len(names), 0.2))
            axes.set(xticks=[], xlabel=f"{len(names)} patients")
        _response_axes(axes, title, set(categories))
        return picture(axes)


def spider(lines: Sequence[tuple[Sequence[float | None], str | None]], title: str) -> str:
    with panels(1, (5.4, 3.2)) as (axes,):
        for category, colour in _COLOURS.items():
            points = [p for changes, own in lines if own == category for p in (*enumerate(changes), (None, None))]
            axes.plot(
                *np.array(points, float).reshape(-1, 2).T,
                color=colour,
                linewidth=1.2,
                marker="." if len(lines) < 100 else "",
                alpha=0.8,
            )
        visits = max(len(changes) for changes, _ in lines)
        axes.set_xticks(range(visits), ["baseline", *map(str, range(1, visits))])
        axes.set_xlabel("Follow-up")
        _response_axes(axes, title, {category for _, category in lines})
        return picture(axes)


def before_and_after(pairs: Mapping[str, np.ndarray]) -> str:
    with panels(len(pairs), (10.8, 2.7)) as row:
        for axes, (title, values) in zip(row, pairs.items(), strict=True):
            if len(values) <= 100:
                axes.plot([1, 2], values.T, color=INK, alpha=0.35, linewidth=0.8, marker=".")
            axes.boxplot(
                values, tick_labels=["baseline", "latest"], widths=0.4, showfliers=False, medianprops={"color": "black"}
            )
            axes.set_title(title)
        return picture(row[0])


def trends(timepoints: Sequence[str], series: Mapping[str, Sequence[float | None]]) -> str:
    with panels(len(series), (10.8, 2.4)) as row:
        for axes, (title, values) in zip(row, series.items(), strict=True):
            axes.plot(np.array(values, float), "o-", color=INK, clip_on=False)
            axes.set_xticks(
                range(len(timepoints)), map(short, timepoints), rotation=30 * (len(timepoints) > 3), fontsize=7.5
            )
            axes.set(
                title=title, ylim=(0, 1.1 * max(filter(None, values), default=1)), xlim=(-0.3, len(timepoints) - 0.7)
            )
        return picture(row[0])


def agreement_plots(pairs: np.ndarray, names: Sequence[str], result: Agreement) -> str:
    first, second = map(short, names)
    with panels(2, (10.8, 4.2)) as (scatter, differences):
        scatter.plot(pairs[:, 1], pairs[:, 0], "o", color=INK, alpha=0.7, markersize=4)
        scatter.axline((pairs.mean(),) * 2, slope=1, color="#555", linewidth=0.8, label="equal")
        if np.ptp(pairs[:, 1]):
            slope = np.polyfit(pairs[:, 1], pairs[:, 0], 1)[0]
            scatter.axline(
                pairs.mean(axis=0)[::-1], slope=slope, color=INK, linestyle="--", linewidth=0.8, label="least squares"
            )
        scatter.set(xlabel=second, ylabel=first)
        scatter.legend(frameon=False)
        differences.plot(pairs.mean(axis=1), pairs[:, 0] - pairs[:, 1], "o", color=INK, alpha=0.7, markersize=4)
        for level, style in zip((result.bias, *result.limits_of_agreement), "-::", strict=True):
            differences.axhline(level, color="#555", linewidth=0.9, linestyle=style)
        differences.set(
            xlabel="Mean of the two", ylabel=f"{first} − {second}", title="Bland-Altman: bias and 95% limits"
        )
        return picture(scatter)
