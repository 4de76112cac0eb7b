from streameval.saving.atomic_write import atomic_write as replacing  # RENAMED

__all__ = ["replacing"]
