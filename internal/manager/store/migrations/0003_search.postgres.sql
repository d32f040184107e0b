CREATE TABLE search (block BIGINT PRIMARY KEY, terms TSVECTOR NOT NULL);
CREATE INDEX search_by_term ON search USING GIN (terms);
