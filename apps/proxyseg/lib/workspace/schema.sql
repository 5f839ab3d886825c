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
    state TEXT NOT NULL CHECK (state IN ('listed', 'broken', 'part', 'hidden', 'missing')),
    problem TEXT,
    uploaded INTEGER NOT NULL DEFAULT 0,
    stamp TEXT,
    checked_stamp TEXT,
    content TEXT,
    labelled INTEGER NOT NULL DEFAULT 0,
    offered_at REAL NOT NULL DEFAULT 0,
    shuffle INTEGER NOT NULL DEFAULT (random()),
    info TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX scans_queue ON scans (state, labelled, offered_at, shuffle);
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
