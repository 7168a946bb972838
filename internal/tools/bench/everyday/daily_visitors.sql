-- about: a distinct count must remember its values, and should do so compactly
-- rows: 300000
-- schema
CREATE TABLE visits (id bigserial PRIMARY KEY, site int, visitor uuid, path text, at timestamptz);
-- query
SELECT site, at::date AS day, count(*) AS visits, count(DISTINCT visitor) AS visitors FROM visits GROUP BY 1, 2
-- data
INSERT INTO visits (site, visitor, path, at) SELECT i / 3 % 10, md5((i / 3)::text)::uuid, '/p/' || i % 50, '2026-01-01'::timestamptz + i * interval '9 s' FROM generate_series(1, :rows) i;
-- small
INSERT INTO visits (site, visitor, path, at) VALUES (1, md5('v:turn')::uuid, '/', '2026-01-05');
