-- The workspace's format, version 1. docs/workspace.md explains it.

CREATE TABLE settings (
    key TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- What the studies folder looked like when it was last listed.
CREATE TABLE folders (
    path TEXT PRIMARY KEY,
    changed_ns INTEGER NOT NULL,
    subfolders TEXT NOT NULL
);

-- A row outlives its file, so that an id is never given to another path.
CREATE TABLE scans (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    folder TEXT NOT NULL,
    path TEXT NOT NULL,
    series TEXT,
    series_uid TEXT,
    first_instance TEXT,
    -- Study and series attributes, for searches over DICOMweb.
    header TEXT,
    -- The UID of the series that presents the scan upright.
    view_uid TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL CHECK (state IN ('listed', 'broken', 'part', 'hidden', 'missing')),
    problem TEXT,
    uploaded INTEGER NOT NULL DEFAULT 0,
    stamp TEXT,
    checked_stamp TEXT,
    content TEXT,
    labelled INTEGER NOT NULL DEFAULT 0,
    offered_at REAL NOT NULL DEFAULT 0,
    offered_to TEXT,
    uncertainty REAL,
    novelty REAL,
    usefulness REAL,
    shuffle INTEGER NOT NULL DEFAULT (random()),
    info TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX scans_queue ON scans (state, labelled, usefulness DESC, shuffle);
CREATE INDEX scans_at_random ON scans (state, labelled, shuffle);
CREATE INDEX scans_by_folder ON scans (folder);
CREATE INDEX scans_by_series ON scans (series_uid);

CREATE TABLE versions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    scan TEXT NOT NULL REFERENCES scans,
    tag TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('saved', 'unchecked', 'refused', 'deleted')),
    content TEXT,
    file TEXT,
    origin TEXT UNIQUE,
    problem TEXT,
    author TEXT NOT NULL,
    saved_at REAL NOT NULL,
    unsent INTEGER NOT NULL DEFAULT 0,
    info TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX versions_by_scan ON versions (scan, tag);
CREATE INDEX versions_unchecked ON versions (scan) WHERE state = 'unchecked';
CREATE INDEX versions_unsent ON versions (scan) WHERE unsent;

-- The version that clients get; derived from the two tables above.
CREATE TABLE current (
    tag TEXT NOT NULL,
    scan TEXT NOT NULL REFERENCES scans,
    version INTEGER NOT NULL REFERENCES versions,
    PRIMARY KEY (tag, scan)
) WITHOUT ROWID;
CREATE INDEX current_by_scan ON current (scan);

-- Values for the structures that users have added.
CREATE TABLE names (
    name TEXT PRIMARY KEY,
    value INTEGER NOT NULL UNIQUE
);

CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    password_hash TEXT NOT NULL,
    is_admin INTEGER NOT NULL
);

CREATE TABLE logins (
    token_hash TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts ON DELETE CASCADE,
    expires_at REAL NOT NULL
);

-- What was asked and answered at inference time. It counts only once a label is submitted.
CREATE TABLE feedback (
    number INTEGER PRIMARY KEY,
    content TEXT NOT NULL,
    at REAL NOT NULL,
    task TEXT NOT NULL,
    made_by TEXT NOT NULL,
    organ TEXT,
    clicks TEXT NOT NULL,
    drawn TEXT NOT NULL,
    prediction TEXT REFERENCES masks
);
CREATE INDEX feedback_by_content ON feedback (content);

CREATE TABLE masks (
    digest TEXT PRIMARY KEY,
    packed BLOB NOT NULL
);

-- What each submitted version can teach. Derived from its file and the feedback.
CREATE TABLE lessons (
    version INTEGER PRIMARY KEY REFERENCES versions,
    patient TEXT NOT NULL REFERENCES patients,
    modality TEXT NOT NULL,
    organs TEXT NOT NULL
);

-- A patient who is held out judges models and never trains one, for good.
CREATE TABLE patients (
    key TEXT PRIMARY KEY,
    held_out INTEGER NOT NULL
);

CREATE TABLE models (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    modality TEXT NOT NULL,
    version TEXT NOT NULL,
    folder TEXT,
    parent INTEGER REFERENCES models,
    made_at REAL NOT NULL,
    report TEXT NOT NULL
);

-- Without a row, or with no model in it, the shipped model serves.
CREATE TABLE serving (
    kind TEXT NOT NULL,
    modality TEXT NOT NULL,
    model INTEGER REFERENCES models,
    pinned INTEGER NOT NULL,
    PRIMARY KEY (kind, modality)
);

CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    queue TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('SUBMITTED', 'RUNNING', 'DONE', 'ERROR', 'STOPPED')),
    request TEXT NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL,
    crashes INTEGER NOT NULL DEFAULT 0,
    progress TEXT NOT NULL DEFAULT '{}',
    details TEXT NOT NULL DEFAULT '[]'
);

-- For choosing the next case. `models` names the segmenters that served then.
CREATE TABLE scores (
    scan TEXT PRIMARY KEY REFERENCES scans,
    stamp TEXT,
    models TEXT NOT NULL,
    looks BLOB NOT NULL
);

-- Work in progress in the viewer. `base` is the submitted version that it began from.
CREATE TABLE drafts (
    scan TEXT NOT NULL REFERENCES scans,
    author TEXT NOT NULL,
    content TEXT NOT NULL,
    base INTEGER REFERENCES versions,
    organs TEXT NOT NULL,
    PRIMARY KEY (scan, author)
);
