-- Format 1 of the usage record.

-- Sums over the calls that ended in one quarter of an hour, which lies within one day in every time zone.
CREATE TABLE usage (
    at INTEGER NOT NULL, -- its start, in Unix seconds
    route TEXT NOT NULL,
    model TEXT NOT NULL,
    session TEXT NOT NULL,
    basis TEXT NOT NULL, -- of the cost: reported, listed, unlisted, uncounted or nothing
    provider TEXT NOT NULL,
    session_name TEXT,
    calls INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    hidden_failures INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    output INTEGER NOT NULL,
    estimated_input INTEGER NOT NULL,
    estimated_output INTEGER NOT NULL,
    wasted INTEGER NOT NULL,
    saved INTEGER NOT NULL,
    dollars REAL, -- null unless the basis is reported or listed
    PRIMARY KEY (at, route, model, session, basis, provider)
) WITHOUT ROWID;

-- The loaded catalogue, in dollars for a million tokens.
CREATE TABLE prices (
    model TEXT NOT NULL COLLATE NOCASE,
    provider TEXT NOT NULL,
    above INTEGER NOT NULL, -- these rates are for prompts of more tokens than this
    api TEXT,
    input REAL NOT NULL,
    output REAL NOT NULL,
    cache_read REAL,
    cache_write REAL,
    PRIMARY KEY (model, provider, above)
) WITHOUT ROWID;

PRAGMA user_version = 1;
