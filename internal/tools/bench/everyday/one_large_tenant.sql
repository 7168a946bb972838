-- about: one parent has most of the rows, so reading its children through the index is no shortcut
-- rows: 250000
-- schema
CREATE TABLE tenants (id int PRIMARY KEY, name text, tier text);
CREATE TABLE charges (id serial PRIMARY KEY, tenant_id int REFERENCES tenants, cents int);
CREATE INDEX ON charges (tenant_id);
-- query
SELECT t.tier, count(*) AS charges, sum(c.cents) AS cents, max(c.cents) AS largest FROM charges c JOIN tenants t ON t.id = c.tenant_id GROUP BY t.tier
-- data
INSERT INTO tenants SELECT i, 't' || i, 'tier' || i % 4 FROM generate_series(1, 100) i;
INSERT INTO charges (tenant_id, cents) SELECT CASE WHEN i % 10 = 0 THEN 1 + i % 97 ELSE 1 END, i FROM generate_series(1, :rows) i;
-- small
INSERT INTO charges (tenant_id, cents) VALUES (1, :turn);
-- small
DELETE FROM charges WHERE id = 100 + :turn;
-- large
UPDATE tenants SET tier = 'moved:turn' WHERE id = 1;
