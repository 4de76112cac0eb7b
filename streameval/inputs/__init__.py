"""Turn what callers pass into checked NumPy arrays, or raise an `InputError` that says what is wrong.

Start with `reader.py`, `rows.py` and `schema.py`. Each kind of model then has a reader: `binary.py`,
`class_scores.py`, `multilabel.py`, `hard_labels.py` and `queries.py`.
"""
