"""The sizes of buffers and chunks, which trade speed against memory.

They are in one object so that a test can shrink them all, and reach with a few rows the code that millions
would. Code reads them when it runs, as in `TUNING.chunk_rows`, and never copies one at import.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class Tuning:
    """The tuning constants, with the values that the benchmarks chose."""

    # Rows wait in a buffer until they fill this many bytes, since updating a state has a fixed cost.
    buffer_bytes: int = 7 << 19  # Small enough that an update peaks under 16 MB.
    label_buffer_bytes: int = 1 << 20  # For predicted labels.
    ranking_buffer_bytes: int = 1 << 19
    max_buffer_bytes_per_class: int = 2_500_000
    min_table_buffer_bytes: int = 14 << 20  # For all the slices or panes of a `GroupedTable` together.
    max_event_values: int = 3 << 13  # Single events wait in a list of at most this many values.

    # Large arrays are processed in chunks of these sizes, so that temporary arrays stay small.
    chunk_rows: int = 1 << 15
    class_score_chunk: int = 1 << 16  # In scores, when each row is reduced to a few numbers.
    wide_score_chunk: int = 1 << 19  # In scores, when a batch with many classes is read.
    ranking_chunk: int = 1 << 16  # In items.
    top_k_ranking_chunk: int = 1 << 21  # In items, when only the top of each query is kept.
    curve_page_blocks: int = 1 << 14  # In distinct scores, when an exact curve is read.
    transpose_tile_rows: int = 512
    transpose_tile_columns: int = 32

    # Exact scores that have moved to disk.
    min_merge_rows: int = 1 << 14  # The fewest rows that are merged at a time.
    max_merge_rows: int = 1 << 20  # The most rows that are merged at a time.
    max_spill_files: int = 32  # For each class. Every file stays open.
    min_rows_read_per_file: int = 1 << 9
    spill_chunk_rows: int = 1 << 16

    # Many groups, such as slices, in one set of arrays. An entry is a row or a bin.
    grouped_state_entries: int = 1 << 17  # The usual size of one set of arrays, which fits the CPU's cache.
    max_merge_entries: int = 1 << 20
    large_group_rows: int = 1 << 11  # A group with this many rows is worth separate NumPy calls.
    min_entries_to_cache: int = 64  # The report of a smaller group would take more memory than the group.

    # The adaptive tree. These three are in units of 1 / max_bins. Ordinary scores leave bounds of at most 3
    # on the AUC and 12 on average precision.
    crowded_bin_share: float = 24  # A bin of several distinct scores is crowded above this share of a class.
    wide_auc_bounds: float = 8  # The tree is read only if the crowded bins leave wider bounds than these.
    wide_ap_bounds: float = 32
    # The tree narrows no bound to within these margins of the value. Beside a heavy tie, the order of the
    # rows moves the tree's bounds by less than this, so it cannot change a p-value.
    tree_auc_margin: float = 5e-5
    tree_ap_margin: float = 2e-4

    min_rows_to_cache_pane: int = 500  # A monitor reads fewer rows faster than it loads their state.

    many_classes: int = 256  # From this many classes on, the scores of dropped rows are not read at all.
    min_unsorted_items: int = 1 << 16  # The items of queries with ids are sorted once this many are new.
    max_kept_scores: int = 50_000  # Intervals keep up to this many scores of a model as they are.


TUNING = Tuning()
