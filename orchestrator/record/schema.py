"""The database's tables, as the steps that make them. A change is a further step; a released step never changes."""

MIGRATIONS = [
    """
    -- The events are the record. The other columns of a Run are what they add up to, kept for listing.
    CREATE TABLE events (cursor {serial}, run_id TEXT NOT NULL, seq INTEGER NOT NULL, line TEXT NOT NULL);
    CREATE UNIQUE INDEX events_by_run ON events (run_id, seq);
    CREATE TABLE runs (
        number {serial},
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        namespace TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        epoch INTEGER NOT NULL,
        slot INTEGER,
        phase TEXT NOT NULL,
        tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION NOT NULL,
        priced BOOLEAN NOT NULL,
        solved BOOLEAN NOT NULL,
        model TEXT NOT NULL,
        status TEXT NOT NULL,
        seal TEXT,
        handle TEXT
    );
    CREATE INDEX runs_by_name ON runs (name);
    CREATE INDEX runs_by_phase ON runs (phase, namespace);
    CREATE INDEX runs_by_age ON runs (namespace, created);
    -- An unfinished Run on a cluster holds one of its tenant's slots, whichever replica runs it.
    CREATE UNIQUE INDEX runs_by_slot ON runs (slot, namespace);
    CREATE TABLE labels (run_id TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (run_id, key));
    CREATE INDEX labels_by_value ON labels (key, value);

    -- The result files of Runs on a cluster, and the archives that were sent to a server, in pieces.
    CREATE TABLE results (
        run_id TEXT, digest TEXT, piece INTEGER, data BYTEA NOT NULL, PRIMARY KEY (run_id, digest, piece)
    );
    CREATE TABLE uploads (
        id TEXT PRIMARY KEY, namespace TEXT NOT NULL, size BIGINT NOT NULL, used DOUBLE PRECISION NOT NULL
    );
    CREATE TABLE upload_pieces (id TEXT, piece INTEGER, data BYTEA NOT NULL, PRIMARY KEY (id, piece));

    -- Cancellations and answers to approvals, from other processes to the one that runs the Run.
    CREATE TABLE inbox (number {serial}, run_id TEXT NOT NULL, message TEXT NOT NULL);
    -- What people spent on a Run's result afterwards, kept apart because the Run's own record is sealed by then.
    CREATE TABLE rework (number {serial}, run_id TEXT NOT NULL, entry TEXT NOT NULL);
    -- How far each export of events has come.
    CREATE TABLE cursors (name TEXT PRIMARY KEY, cursor BIGINT NOT NULL)
    """,
]
