-- about: rows that left the window long ago need no state
-- rows: 300000
-- schema
CREATE TABLE events (id bigserial PRIMARY KEY, project int, cents int, at timestamptz NOT NULL);
CREATE INDEX ON events (at);
-- query
SELECT project, count(*) AS events, sum(cents) AS cents FROM events WHERE at > now() - interval '30 days' GROUP BY project
-- data
INSERT INTO events (project, cents, at) SELECT i % 200, i % 97, now() - (i / 400) * interval '1 day' - interval '6 hours' - i % 400 * interval '1 s' FROM generate_series(1, :rows) i;
-- small
INSERT INTO events (project, cents, at) VALUES (:turn, 1, now());
