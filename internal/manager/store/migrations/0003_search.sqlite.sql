-- The rowid is the block. Small pages let a search skip through the list of a common term.
CREATE VIRTUAL TABLE search USING fts5 (terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
INSERT INTO search (search, rank) VALUES ('pgsz', 1000);
