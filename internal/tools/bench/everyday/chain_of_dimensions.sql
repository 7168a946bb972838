-- about: a filter at the end of a chain of dimensions must not store the facts once per link
-- rows: 300000
-- schema
CREATE TABLE countries (id int PRIMARY KEY, name text);
CREATE TABLE towns (id int PRIMARY KEY, country_id int REFERENCES countries);
CREATE TABLE depots (id int PRIMARY KEY, town_id int REFERENCES towns);
CREATE TABLE stock (id serial PRIMARY KEY, depot_id int REFERENCES depots, article int, units int);
CREATE INDEX ON towns (country_id);
CREATE INDEX ON depots (town_id);
CREATE INDEX ON stock (depot_id);
-- query
SELECT article, sum(units) AS units FROM stock s JOIN depots d ON d.id = s.depot_id
JOIN towns t ON t.id = d.town_id JOIN countries c ON c.id = t.country_id WHERE c.name = 'c3' GROUP BY article
-- data
INSERT INTO countries SELECT i, 'c' || i FROM generate_series(0, 19) i;
INSERT INTO towns SELECT i, i % 20 FROM generate_series(0, 199) i;
INSERT INTO depots SELECT i, i % 200 FROM generate_series(0, 4999) i;
INSERT INTO stock (depot_id, article, units) SELECT i % 5000, i / 70, 1 FROM generate_series(1, :rows) i;
-- small
INSERT INTO stock (depot_id, article, units) VALUES (3, :turn, 2);
-- small
UPDATE depots SET town_id = 3 WHERE id = 10 + :turn;
-- large
UPDATE countries SET name = CASE id WHEN 3 + :turn THEN 'c3' ELSE 'other' END;
