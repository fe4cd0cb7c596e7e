"""The curve of average score against length."""

import io
import re
import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from ruler.analyse.ranking import Standing
from ruler.analyse.scorecard import Scorecard
from ruler.core.files import printable
from ruler.show.findings import tag

# Okabe and Ito's colours, told apart by colour-blind readers; markers and dashes do the same in print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", "-.")
_STYLE: Any = {
    "text.parse_math": False,  # a model's name may hold dollar signs
    "font.size": 11.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "ruler",
}


def short_length(length: int) -> str:
    for unit, size in (("M", 1024**2), ("K", 1024)):
        if length and length % size == 0:
            return f"{length // size}{unit}"
    return f"{length:,}"


Panel = tuple[Sequence[Scorecard], Sequence[Standing]]  # one suite's models, and the published rows behind them


def draw_curves(panels: Sequence[Panel], image_format: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(7, sum(4 + 0.22 * len(cards) for cards, _ in panels)), layout="constrained")
        for part, panel in zip(figure.subfigures(len(panels), squeeze=False)[:, 0], panels, strict=True):
            _draw_panel(part, *panel)
        image = io.BytesIO()
        figure.savefig(image, format=image_format, dpi=160, metadata={"Date": None} if image_format == "svg" else None)
    return image.getvalue()


def _draw_panel(figure: Any, cards: Sequence[Scorecard], published: Sequence[Standing]) -> None:
    axes, handles = figure.add_subplot(), {}
    for standing in published:
        (handles["published results"],) = axes.plot(
            list(standing.averages), list(standing.averages.values()), color="#cccccc", linewidth=0.8
        )
    one_bar = len({card.threshold for card in cards}) == 1
    for card, colour, marker, dash in zip(cards, cycle(_COLOURS), cycle(_MARKERS), cycle(_DASHES), strict=False):
        name = printable(card.model.name)
        handles[name if len(name) <= 64 else f"...{name[-61:]}"] = _draw_model(axes, card, colour, marker, dash)
        if card.threshold is not None:
            line = axes.axhline(card.threshold, color="#444444" if one_bar else colour, linestyle=":", linewidth=1.3)
            handles |= {} if one_bar else {"each model's own bar": line}
    if one_bar and (bar := cards[0].threshold) is not None:
        place = {"xycoords": ("axes fraction", "data"), "xytext": (3, 0), "textcoords": "offset points"}
        axes.annotate(f"bar {round(bar, 1):g}", (1, bar), va="center", **place)
    _draw_frame(axes, cards, [length for standing in published for length in standing.averages])
    figure.legend(list(handles.values()), list(handles), loc="outside lower center", frameon=False)


def inline_svg(image: bytes) -> str:
    """The picture with no prolog, comment or metadata. Its text is drawn as outlines, so none of it is markup."""
    svg = re.sub(r"<!--.*?-->|<metadata>.*?</metadata>", "", image.decode(), flags=re.DOTALL)
    return svg[svg.index("<svg") :]


def _draw_model(axes: Any, card: Scorecard, colour: str, marker: str, dash: str) -> Any:
    banded = [(length.length, length.interval.low, length.interval.high) for length in card.counted if length.interval]
    if banded:
        axes.fill_between(*zip(*banded, strict=True), color=colour, alpha=0.15, linewidth=0)
        axes.vlines(*zip(*banded, strict=True), color=colour, alpha=0.5, linewidth=1)
    lengths, averages = [length.length for length in card.counted], [length.average for length in card.counted]
    return axes.plot(lengths, averages, color=colour, marker=marker, linestyle=dash, linewidth=2, clip_on=False)[0]


def _draw_frame(axes: Any, cards: Sequence[Scorecard], other_lengths: list[int]) -> None:
    claims = sorted({card.claimed for card in cards if card.claimed})
    lengths = sorted({*other_lengths, *claims, *(length.length for card in cards for length in card.lengths)})
    ticks: list[int] = []
    for length in lengths:
        if not ticks or length / ticks[-1] > (lengths[-1] / lengths[0]) ** (1 / 12):  # else the labels collide
            ticks.append(length)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, list(map(short_length, ticks)))
    axes.minorticks_off()
    axes.set(
        xlim=(lengths[0] / 1.25, lengths[-1] * 1.25),
        ylim=(0, 100),
        xlabel="context length, tokens",
        ylabel=f"average score{tag(cards[0].suite)}",
    )
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    marks = [(claim, "claimed") for claim in claims]
    if len(cards) == 1 and (effective := cards[0].effective_length):
        marks = [(effective, "claimed, effective")] if claims == [effective] else [*marks, (effective, "effective")]
    for length, label in marks:
        axes.axvline(length, color="#888888", linewidth=1, linestyle="--" if label == "claimed" else "-")
        axes.annotate(
            label,
            (length, 2),
            xytext=(-3, 0),
            textcoords="offset points",
            rotation=90,
            ha="right",
            va="bottom",
            color="#555555",
        )
