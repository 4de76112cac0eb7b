"""Charts of the confusion matrix, or for many classes of the commonest mistakes."""

from dataclasses import replace
from typing import Any

import numpy as np

from streameval.chart_data.confusion import confused_pairs, confusion_counts, short_count
from streameval.chart_data.labels import text_width, wrapped
from streameval.chart_data.sources import NO_ROWS
from streameval.output.vega.chart import Specification
from streameval.output.vega.layers import (
    GRID,
    LINE_HEIGHT,
    Axis,
    Layer,
    hover_bands,
    message,
    number_text,
    specification,
    tooltip_of,
)
from streameval.output.vega.rows import named_rows

_MAX_CLASSES, _MAX_PAIRS = 10, 15
_LETTERS_ACROSS, _ROW_LETTERS, _SLANTED_LETTERS = 30, 15, 12
_DARKEST = 0.55  # On this much of the colour, text can still be read in both themes.


def matrix(evaluator: Any) -> Specification | None:
    """Return the counts, shaded by their share of the true class, or None if there are too many classes."""
    labels, counts, shares, class_count, threshold, unpredicted = confusion_counts(evaluator, _MAX_CLASSES)
    if class_count > _MAX_CLASSES:
        return None
    if not counts.any():
        return message(NO_ROWS)
    cells, texts = [], []
    for (row, column), count in np.ndenumerate(counts):
        share = shares[row, column]
        names = ("True", str(labels[row])), ("Predicted", str(labels[column]))
        tooltip = tooltip_of("", *names, ("Count", count), ("Share of the true class", f"{share:.1%}"))
        # The square root lets a mistake of a few percent show beside the diagonal.
        shade = {"fillOpacity": round(_DARKEST * float(share) ** 0.5, 3), "tooltip": tooltip}
        cells.append({"x": column - 0.5, "x2": column + 0.5, "y": row - 0.5, "y2": row + 0.5} | shade)
        if count or class_count <= 4:
            text = short_count(count, class_count if class_count < 8 else 16)
            lines = [text, f"{share:.1%}"] if class_count <= 4 else [text]
            texts.append({"x": column, "y": row, "text": lines, "tooltip": tooltip})
    widest, cell_letters = max(text_width(str(label)) for label in labels), _LETTERS_ACROSS // class_count
    rows = [wrapped(label, _ROW_LETTERS) for label in labels]
    columns = [wrapped(label, cell_letters, max_lines=5) for label in labels]
    if max(map(len, columns)) <= (3 if class_count <= 3 else 1):
        x = Axis.of_names("Predicted", columns)
    elif widest <= _SLANTED_LETTERS:
        x = Axis.of_names("Predicted", rows, labelAngle=-45)
    else:  # The names have no room under the columns, so both axes get numbers.
        rows = [wrapped(f"{number}. {label}", _ROW_LETTERS) for number, label in enumerate(labels, 1)]
        x = Axis.of_names("Predicted", [[str(number + 1)] for number in range(class_count)])
    y, height = named_rows(rows)
    text_style = {"fontSize": 14, "dy": -7} if class_count <= 4 else {"fontSize": 11}
    layers = [Layer({"type": "rect", "stroke": GRID}, cells), Layer({"type": "text", **text_style}, texts)]
    remark = "" if threshold is None else f"at the threshold of {threshold:.15g}"
    if unpredicted:
        remark = f"the rows with no prediction ({number_text(unpredicted)}) are in no column"
    y, description = replace(y, title="True"), f"Confusion matrix of {class_count} classes"
    return specification(layers, x, y, description, remark=remark, height=max(height, 220))


def commonest_mistakes(evaluator: Any) -> Specification | None:
    """Return a bar for each of the most confused pairs of classes, or None if the matrix has room for all."""
    if (class_count := confusion_counts(evaluator, _MAX_CLASSES).class_count) <= _MAX_CLASSES:
        return None
    if not (pairs := confused_pairs(evaluator, _MAX_PAIRS)):
        return message("No class was taken for another.")
    names, bars, texts, bands = [], [], [], []
    for row, (true, predicted, weight, share) in enumerate(pairs):
        lines = [*wrapped(true, 26, max_lines=1), *wrapped(f"→ {predicted}", 26, max_lines=1)]
        names.append([" ".join(lines)] if text_width(" ".join(lines)) <= 26 else lines)
        classes = ("True", str(true)), ("Predicted", str(predicted))
        tooltip = tooltip_of("", *classes, ("Count", weight), ("Share of the true class", f"{share:.1%}"))
        bars.append({"x": 0, "x2": weight, "y": row, "tooltip": tooltip})
        texts.append({"x": weight, "y": row, "text": f"{share:.0%}" if share >= 0.01 else f"{share:.1%}"})
        bands.append({"y": row - 0.5, "y2": row + 0.5, "tooltip": tooltip})
    layers = [
        Layer({"type": "rule", "strokeWidth": LINE_HEIGHT, "opacity": 0.75}, bars),
        Layer({"type": "text", "align": "left", "dx": 4}, texts),
        hover_bands(bands),
    ]
    y, height = named_rows(names)
    x = replace(Axis.around("Count", [0, pairs[0].weight], margin=0.25), style={"tickCount": 4})
    first = pairs[0]
    description = (
        f"The commonest mistake is {first.true} taken for {first.predicted}: {number_text(first.weight)}"
    )
    return specification(layers, x, y, description, remark=f"among {class_count:,} classes", height=height)
