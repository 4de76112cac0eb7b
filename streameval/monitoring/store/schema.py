"""The monitor's tables. docs/reference/state-format.md says what they hold."""

APPLICATION_ID = int.from_bytes(b"sEvl")  # In the SQLite header, it marks the file as a monitor.

# Step N migrates a file from version N to N + 1, and a new file runs them all. Never change a released step.
STEPS = [
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    CREATE TABLE panes (
        pane INTEGER PRIMARY KEY,
        version INTEGER NOT NULL DEFAULT 1,
        touched REAL NOT NULL,
        stage TEXT NOT NULL DEFAULT 'open',
        rows INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE states (pane INTEGER NOT NULL, labelled INTEGER NOT NULL, state BLOB NOT NULL);
    CREATE INDEX states_by_pane ON states (pane);
    CREATE TABLE predictions (
        id TEXT NOT NULL UNIQUE,
        pane INTEGER NOT NULL,
        time INTEGER NOT NULL,
        score NOT NULL,
        weight REAL NOT NULL,
        unit TEXT NOT NULL,
        slices TEXT NOT NULL
    );
    CREATE INDEX predictions_by_pane ON predictions (pane);
    CREATE TABLE labels (
        id TEXT, time INTEGER, label, beside INTEGER, arrived INTEGER NOT NULL, PRIMARY KEY (id, time, label)
    ) WITHOUT ROWID;
    CREATE TABLE slices (slice TEXT PRIMARY KEY, pane INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE pins (name TEXT PRIMARY KEY, start INTEGER NOT NULL, stop INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE sources (name TEXT PRIMARY KEY, rows TEXT NOT NULL);
    CREATE TABLE streams (
        head BLOB NOT NULL, start BLOB, rows INTEGER NOT NULL, digest BLOB NOT NULL, name TEXT
    );
    CREATE INDEX streams_by_head ON streams (head);
    CREATE TABLE files (digest BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE ingests (paths TEXT PRIMARY KEY, touched REAL NOT NULL) WITHOUT ROWID
    """
]
