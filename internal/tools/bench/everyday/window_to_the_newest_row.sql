-- about: a chart of the 30 days up to the newest row, whose edge moves with the first row of a day
-- rows: 150000
-- schema
CREATE TABLE hits (id bigserial PRIMARY KEY, at timestamptz NOT NULL);
CREATE INDEX ON hits (at);
-- query
WITH edge AS (SELECT at::date AS day FROM hits ORDER BY id DESC LIMIT 1)
SELECT at::date AS day, count(*) AS hits FROM hits WHERE at >= (SELECT day - interval '30 days' FROM edge) GROUP BY 1
-- data
INSERT INTO hits (at) SELECT '2026-01-01'::timestamptz + i * interval '100 s' FROM generate_series(1, :rows) i;
-- small
INSERT INTO hits (at) SELECT max(at) + interval '1 s' FROM hits;
-- large
INSERT INTO hits (at) SELECT max(at) + interval '1 day' FROM hits;
