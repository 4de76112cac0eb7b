"""Reduces each row of class scores to its `RowSums` on the device, without making the host wait."""

from typing import Any

import torch
from torch import Tensor

from streameval._types import ScoreType
from streameval.formulas.class_scores import RowSums
from streameval.inputs.schema import Reduction
from streameval.inputs.wide_scores import ReducedScores, row_chunks

# How many scores to work on at a time. A CPU wants them in its cache, and an accelerator wants few calls.
_CPU_CHUNK_SCORES = 1 << 18
_ACCELERATOR_CHUNK_SCORES = 3 << 20
_CLASSES_PER_BLOCK = 256

# MKL picks its kernel at the first call, and threads that race there can get a less accurate one.
torch.zeros(1, dtype=torch.float64, device="cpu").exp_()


def reduce_scores(
    labels: Tensor, scores: Tensor, score_type: ScoreType, reduction: Reduction
) -> ReducedScores:
    """Return the `RowSums` of a batch, as the rows of one tensor on the scores' device.

    The shapes must fit. Any label or score may be invalid, since the host checks the result.
    """
    shape = tuple(scores.shape)
    scores = scores.detach().movedim(reduction.class_axis if scores.ndim > 1 else 0, -1)
    class_count, device = scores.shape[-1], scores.device
    dtype = torch.float32 if device.type == "mps" else torch.float64  # Apple's GPUs have no float64.
    # Clamping makes an invalid label safe to index with. The host still gets the label itself.
    labels = labels.to(device, torch.int64, non_blocking=True)
    labels = labels.reshape(*scores.shape[:-1], 1).clamp(0, class_count - 1)
    table = torch.zeros((len(RowSums._fields), labels.numel()), dtype=dtype, device=device)
    sums: Any = RowSums(*table)  # Its fields are tensors here, each a view of one row of the table.
    top_scores, predictions = _max_and_argmax(scores)
    true_scores = scores.gather(-1, labels)
    sums.prediction.copy_(predictions.reshape(-1))
    sums.top.copy_(top_scores.reshape(-1))
    sums.true_score.copy_(true_scores.reshape(-1))
    if score_type != "raw":
        sums.low.copy_(scores.amin(-1).reshape(-1))
    elif not reduction.ranks:
        return ReducedScores(shape, table)

    labels, predictions = labels.reshape(-1, 1), predictions.reshape(-1, 1)
    chunk_scores = _CPU_CHUNK_SCORES if device.type == "cpu" else _ACCELERATOR_CHUNK_SCORES
    chunk_rows = max(chunk_scores // class_count, 1)
    scratch = table.new_empty((min(chunk_rows, len(labels)), class_count))
    for rows, chunk in row_chunks(scores, chunk_rows):
        terms = scratch[: rows.stop - rows.start]
        if reduction.ranks:
            _mark_classes_ahead(chunk, true_scores.reshape(-1, 1)[rows], labels[rows], out=terms)
            torch.sum(terms, 1, out=sums.rank[rows])
        if score_type == "raw":
            continue
        terms.view(chunk.shape).copy_(chunk)
        if score_type == "logit":
            # `rest` leaves out the top class, and `squares` the true class too.
            terms.sub_(sums.top[rows, None]).exp_().scatter_(1, predictions[rows], 0)
            torch.sum(terms, 1, out=sums.rest[rows])
            terms.scatter_(1, labels[rows], 0)
        else:
            # `rest` is the sum of the probabilities, and `squares` their squared error.
            torch.sum(terms, 1, out=sums.rest[rows])
            terms.clamp_(0, 1).scatter_(1, labels[rows], sums.true_score[rows, None].clamp(0, 1) - 1)
        torch.linalg.vector_norm(terms, dim=1, out=sums.squares[rows])
    sums.squares.square_()
    return ReducedScores(shape, table)


def _max_and_argmax(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's highest score, and the first class that has it."""
    class_count, size = scores.shape[-1], _CLASSES_PER_BLOCK
    if scores.device.type != "cpu" or class_count < 8 * size:
        top_scores, classes = scores.max(-1, keepdim=True)
        return top_scores, classes
    # A CPU has vector code for `amax`, but none for `max`. So find the best block, and search only that.
    # The last block overlaps the one before it, to cover the classes that fill no whole block.
    block_maxima = torch.cat([scores.unfold(-1, size, size).amax(-1), scores[..., -size:].amax(-1, True)], -1)
    block_starts = (block_maxima.argmax(-1, keepdim=True) * size).clamp_(max=class_count - size)
    top_scores, offsets = scores.gather(-1, block_starts + torch.arange(size)).max(-1, keepdim=True)
    return top_scores, block_starts + offsets


def _mark_classes_ahead(scores: Tensor, true_scores: Tensor, labels: Tensor, out: Tensor) -> None:
    """Write 1 for each class that ranks ahead of its row's true class, else 0. A lower class wins a tie."""
    shape = (*scores.shape[:-1], 1)
    true_scores = true_scores.view(shape)
    is_lower_class = torch.arange(scores.shape[-1], device=scores.device) < labels.view(shape)
    wins_tie = (scores == true_scores).logical_and_(is_lower_class)
    out.view(scores.shape).copy_((scores > true_scores).logical_or_(wins_tie))
