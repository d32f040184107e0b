-- One schema serves both databases. {key} is a 64-bit primary key, {bytes} a byte string, and
-- {clustered} asks SQLite to keep rows in their key's order. Times are milliseconds since 1970.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE counters (name TEXT PRIMARY KEY, last BIGINT NOT NULL);
INSERT INTO counters VALUES ('letters', 0), ('events', 0), ('jobs', 0);

-- A kind is all that many letters have in common. Filters choose kinds, so that one index on
-- letters serves them all.
CREATE TABLE kinds (
    id            {key},
    workflow      TEXT NOT NULL,
    read_topic    TEXT NOT NULL,
    format        TEXT NOT NULL,
    problem       TEXT NOT NULL,
    topic         TEXT NOT NULL,
    group_name    TEXT NOT NULL,
    stage         TEXT NOT NULL,
    message_type  TEXT NOT NULL,
    error_type    TEXT NOT NULL,
    fingerprint   TEXT NOT NULL,
    pattern       TEXT NOT NULL,
    redrive_topic TEXT NOT NULL,
    no_payload    INTEGER NOT NULL,
    first_at      BIGINT NOT NULL,
    last_at       BIGINT NOT NULL
);
CREATE INDEX kinds_by_fingerprint ON kinds (fingerprint);

CREATE TABLE letters (
    id               {key},
    identity         {bytes} NOT NULL,
    kind             BIGINT NOT NULL,
    state            INTEGER NOT NULL DEFAULT 0,
    failed_at        BIGINT NOT NULL,
    ingested_at      BIGINT NOT NULL,
    changed_at       BIGINT NOT NULL DEFAULT 0,
    origin_partition INTEGER NOT NULL,
    origin_offset    BIGINT NOT NULL,
    first_topic      TEXT,
    first_partition  INTEGER,
    first_offset     BIGINT,
    resends          BIGINT NOT NULL,
    previous_id      BIGINT NOT NULL DEFAULT 0,
    next_id          BIGINT NOT NULL DEFAULT 0,
    job              BIGINT NOT NULL DEFAULT 0,
    traits           TEXT NOT NULL,
    error            TEXT NOT NULL
);
CREATE UNIQUE INDEX letters_by_identity ON letters (identity);
CREATE INDEX letters_by_kind ON letters (kind, state, failed_at, id);
CREATE INDEX letters_by_time ON letters (failed_at, id);

-- The record as it was read. It never changes.
CREATE TABLE bodies (
    id             {key},
    read_partition INTEGER NOT NULL,
    read_offset    BIGINT NOT NULL,
    stamp          BIGINT NOT NULL,
    key            {bytes},
    value          {bytes},
    headers        {bytes} NOT NULL
);

-- What is resent in place of the original: a record fetched from its origin, or an edit.
CREATE TABLE versions (
    letter  BIGINT NOT NULL,
    name    TEXT NOT NULL,
    stamp   BIGINT NOT NULL,
    key     {bytes},
    value   {bytes},
    headers {bytes} NOT NULL,
    PRIMARY KEY (letter, name)
);

-- trait is a hash of the name and the value.
CREATE TABLE traits (
    trait     BIGINT NOT NULL,
    failed_at BIGINT NOT NULL,
    letter    BIGINT NOT NULL,
    PRIMARY KEY (trait, failed_at, letter)
) {clustered};

-- totals and slots count letters. They change in the transaction that changes the letters.
CREATE TABLE totals (
    kind  BIGINT NOT NULL,
    state INTEGER NOT NULL,
    n     BIGINT NOT NULL,
    PRIMARY KEY (kind, state)
) {clustered};

-- slot is the time of failure divided by width, which is an hour or, for recent times, a minute.
CREATE TABLE slots (
    width       BIGINT NOT NULL,
    slot        BIGINT NOT NULL,
    workflow    TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    n           BIGINT NOT NULL,
    PRIMARY KEY (width, slot, workflow, fingerprint)
) {clustered};

-- letter is 0 for a change to a job, a filter or a rule.
CREATE TABLE events (
    id     {key},
    letter BIGINT NOT NULL,
    job    BIGINT NOT NULL,
    at     BIGINT NOT NULL,
    actor  TEXT NOT NULL,
    action TEXT NOT NULL,
    reason TEXT NOT NULL,
    detail TEXT NOT NULL
);
CREATE INDEX events_by_letter ON events (letter, id);

CREATE TABLE jobs (
    id          {key},
    state       TEXT NOT NULL,
    spec        TEXT NOT NULL,
    actor       TEXT NOT NULL,
    rule        TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    finished_at BIGINT NOT NULL DEFAULT 0,
    total       BIGINT NOT NULL,
    done        BIGINT NOT NULL DEFAULT 0,
    failed      BIGINT NOT NULL,
    note        TEXT NOT NULL DEFAULT '',
    -- Items below next_seq have their outcome.
    next_seq    BIGINT NOT NULL DEFAULT 0,
    -- Each claim raises epoch, and only the holder of the latest may change the job's letters.
    epoch       BIGINT NOT NULL DEFAULT 0,
    lease_until BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX jobs_by_state ON jobs (finished_at, rule);

CREATE TABLE items (
    job      BIGINT NOT NULL,
    seq      BIGINT NOT NULL,
    letter   BIGINT NOT NULL,
    prior    INTEGER NOT NULL,
    failure  TEXT NOT NULL,
    key_mark BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (job, seq)
) {clustered};

-- A row is written before a resend leaves, so the next letter finds it even after a crash.
-- place is 0 until it is known; tries above 1 means that a copy may be somewhere else.
CREATE TABLE sends (
    letter  BIGINT NOT NULL,
    job     BIGINT NOT NULL,
    topic   TEXT NOT NULL,
    content BIGINT NOT NULL,
    place   BIGINT NOT NULL,
    tries   BIGINT NOT NULL,
    PRIMARY KEY (letter, job)
) {clustered};
CREATE INDEX sends_by_content ON sends (content);
CREATE INDEX sends_by_place ON sends (place);

CREATE TABLE filters (name TEXT PRIMARY KEY, spec TEXT NOT NULL, from_file INTEGER NOT NULL);

CREATE TABLE rules (
    name      TEXT PRIMARY KEY,
    spec      TEXT NOT NULL,
    from_file INTEGER NOT NULL,
    paused    INTEGER NOT NULL DEFAULT 0,
    note      TEXT NOT NULL DEFAULT '',
    last_job  BIGINT NOT NULL DEFAULT 0
);
