CREATE TYPE state AS ENUM ('open');
CREATE TABLE t (
    id int PRIMARY KEY, a int, b int, c int, d int, gone int, name text, code varchar(8) COLLATE "C", state state, span int4range,
    UNIQUE (d, a) DEFERRABLE,
    EXCLUDE (c WITH =, d WITH =),
    EXCLUDE USING gist (span WITH &&)
);
CREATE INDEX ON t (a DESC NULLS LAST, b) INCLUDE (c);
CREATE INDEX ON t (b, lower(name), c);
CREATE INDEX ON t (lower(name), a);
CREATE INDEX ON t (c) WHERE a > 0;
CREATE INDEX ON t USING hash (d);
CREATE INDEX ON t USING brin (d, c);
CREATE INDEX ON t (name text_pattern_ops, a);
CREATE INDEX ON t (c, name COLLATE "C", a);
CREATE INDEX ON t (code COLLATE "C" text_ops, state enum_ops, (a) int4_ops);
CREATE UNIQUE INDEX ON t (name text_ops, d);

CREATE INDEX ON t (b, a);
CREATE INDEX ON t (b, a);
DROP INDEX t_b_a_idx;
CREATE INDEX ON t (b, c);
DROP INDEX t_b_c_idx;
CREATE INDEX first ON t (b, d);
ALTER INDEX first RENAME TO second;
CREATE INDEX CONCURRENTLY IF NOT EXISTS second ON t (d, b);
DROP INDEX IF EXISTS first, second;

CREATE INDEX ON t (state, gone);
CREATE INDEX ON t (state, a) INCLUDE (gone);
CREATE INDEX ON t (state, b, (gone + 1));
ALTER TABLE t DROP gone;

CREATE TABLE bare (LIKE t);
CREATE TABLE twin (LIKE t INCLUDING ALL);
DROP INDEX twin_b_a_idx;
ALTER TABLE twin DROP CONSTRAINT twin_pkey, DROP CONSTRAINT twin_c_d_excl;
ALTER TABLE twin RENAME b TO z;
CREATE TABLE heir () INHERITS (twin);

CREATE TABLE events (id int, day date, who int, what int, why int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE early PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2020-01-01');
CREATE INDEX ON events (who);
CREATE TABLE late PARTITION OF events DEFAULT PARTITION BY HASH (id);
CREATE TABLE late_0 PARTITION OF late FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE left_over PARTITION OF events FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
ALTER TABLE events DETACH PARTITION left_over;
CREATE INDEX ON early (what);
CREATE INDEX ON ONLY events (why);
CREATE INDEX ON ONLY late (what, why);
CREATE INDEX ON late_0 (what, why);
ALTER INDEX late_what_why_idx ATTACH PARTITION late_0_what_why_idx;
CREATE INDEX ON early (who, what);
CREATE INDEX ON events (who, what);
DROP INDEX events_who_what_idx;
