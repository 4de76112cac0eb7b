from streameval.files.duplicates import Batch as Batch  # RENAMED
from streameval.files.duplicates import Fingerprint as Fingerprint  # RENAMED
from streameval.files.duplicates import batch_length as size_of  # RENAMED
from streameval.files.duplicates import slice_batch as part_of  # RENAMED

__all__ = ["Batch", "Fingerprint", "part_of", "size_of"]
