from streameval.monitoring.store.ingested_files import Bookmark as Bookmark  # RENAMED
