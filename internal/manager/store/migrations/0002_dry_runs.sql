-- What each dry run showed, so that confirming it acts on nothing else. request is a hash of the
-- action, the target and the filter. Once it is confirmed, job is set and plan is emptied.
CREATE TABLE dry_runs (
    token      TEXT PRIMARY KEY,
    request    BIGINT NOT NULL,
    up_to      BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    job        BIGINT NOT NULL,
    size       BIGINT NOT NULL,
    plan       TEXT NOT NULL
);

-- The letters that a job did not take, because they had changed since it was planned.
CREATE TABLE left_out (
    job    BIGINT NOT NULL,
    letter BIGINT NOT NULL,
    PRIMARY KEY (job, letter)
) {clustered};
ALTER TABLE jobs ADD COLUMN left_out BIGINT NOT NULL DEFAULT 0;

-- Why a change to its rule stopped the job. Empty if none did.
ALTER TABLE jobs ADD COLUMN rule_change TEXT NOT NULL DEFAULT '';

-- Where the resend was planned to go. Empty for other actions, and for jobs from before this column.
ALTER TABLE items ADD COLUMN topic TEXT NOT NULL DEFAULT '';

CREATE INDEX events_in_audit ON events (id) WHERE letter = 0 OR action = 'edited' OR action = 'edit discarded';

-- Sessions that were ended before their time. session is the random id in the cookie.
CREATE TABLE sign_outs (session TEXT PRIMARY KEY, expires_at BIGINT NOT NULL);

-- The search index has a row for each block of letters. The counter is how many blocks it covers.
INSERT INTO counters VALUES ('search', 0);

-- Blocks whose letters have changed since they were indexed. mark is random, and new with each change.
CREATE TABLE stale_blocks (block {key}, mark BIGINT NOT NULL);
