"""`RowSums` of class scores, worked out on their device, with nothing that makes the host wait."""

from typing import Any

import torch

from streameval._types import ScoreType
from streameval.formulas.class_scores import RowSums
from streameval.inputs.schema import Reduction
from streameval.inputs.wide_scores import Reduced, in_pieces

# Scores at a time. A processor wants them in its cache, and an accelerator wants few calls.
_PIECE_ON_CPU, _PIECE = 1 << 18, 3 << 20
_BLOCK = 256

# MKL picks its kernel at the first call, and threads that race there can get a less accurate one.
torch.zeros(1, dtype=torch.float64, device="cpu").exp_()


def reduced(labels: Any, scores: Any, score_type: ScoreType, how: Reduction) -> Reduced:
    """The shapes must fit. Any label or score may be bad, since the host checks the result."""
    shape, scores = tuple(scores.shape), scores.detach().movedim(how.class_axis if scores.ndim > 1 else 0, -1)
    width, device = scores.shape[-1], scores.device
    wide = torch.float32 if device.type == "mps" else torch.float64
    truth = (
        labels.to(device, torch.int64, non_blocking=True).reshape(*scores.shape[:-1], 1).clamp(0, width - 1)
    )
    table = torch.zeros((len(RowSums._fields), truth.numel()), dtype=wide, device=device)
    found: Any = RowSums(*table)
    top, prediction = _highest(scores)
    own = scores.gather(-1, truth)
    for row, values in ((found.prediction, prediction), (found.top, top), (found.own, own)):
        row.copy_(values.reshape(-1))
    if score_type != "raw":
        found.low.copy_(scores.amin(-1).reshape(-1))
    elif not how.ranks:
        return Reduced(shape, table)

    truth, prediction = truth.reshape(-1, 1), prediction.reshape(-1, 1)
    most_rows = max((_PIECE_ON_CPU if device.type == "cpu" else _PIECE) // width, 1)
    room = table.new_empty((min(most_rows, len(truth)), width))
    for rows, piece in in_pieces(scores, most_rows):
        terms = room[: rows.stop - rows.start]
        if how.ranks:
            _count_ahead(piece, own.reshape(-1, 1)[rows], truth[rows], terms, out=found.rank[rows])
        if score_type == "raw":
            continue
        terms.view(piece.shape).copy_(piece)
        if score_type == "logit":
            terms.sub_(found.top[rows, None]).exp_().scatter_(1, prediction[rows], 0)
        torch.sum(terms, 1, out=found.rest[rows])
        if score_type == "logit":
            terms.scatter_(1, truth[rows], 0)
        else:
            terms.clamp_(0, 1).scatter_(1, truth[rows], found.own[rows, None].clamp(0, 1) - 1)
        torch.linalg.vector_norm(terms, dim=1, out=found.squares[rows])
    found.squares.square_()
    return Reduced(shape, table)


def _highest(scores: Any) -> tuple[Any, Any]:
    """Each row's maximum and its first class. A processor has vector code for `amax`, but none for `max`."""
    width = scores.shape[-1]
    if scores.device.type != "cpu" or width < 8 * _BLOCK:
        return scores.max(-1, keepdim=True)  # type: ignore[no-any-return]
    maxima = torch.cat([scores.unfold(-1, _BLOCK, _BLOCK).amax(-1), scores[..., -_BLOCK:].amax(-1, True)], -1)
    first = (maxima.argmax(-1, keepdim=True) * _BLOCK).clamp_(max=width - _BLOCK)
    top, within = scores.gather(-1, first + torch.arange(_BLOCK)).max(-1, keepdim=True)
    return top, first + within


def _count_ahead(piece: Any, own: Any, truth: Any, room: Any, out: Any) -> None:
    shape, classes = (*piece.shape[:-1], 1), torch.arange(piece.shape[-1], device=piece.device)
    own, is_earlier = own.view(shape), classes < truth.view(shape)
    room.view(piece.shape).copy_((piece > own).logical_or_((piece == own).logical_and_(is_earlier)))
    torch.sum(room, 1, out=out)
