-- about: many narrow rows meet one large document; memory must not be their product
-- rows: 12000
-- schema
CREATE TABLE tenants (id int PRIMARY KEY, labels jsonb);
CREATE TABLE items (id serial PRIMARY KEY, tenant_id int REFERENCES tenants, code text);
CREATE INDEX ON items (tenant_id);
-- query
SELECT i.id, t.labels ->> i.code AS label FROM items i JOIN tenants t ON t.id = i.tenant_id
-- data
INSERT INTO tenants SELECT 1, jsonb_object_agg(i, md5(i::text)) FROM generate_series(0, 500) i;
INSERT INTO items (tenant_id, code) SELECT 1, i % 500 FROM generate_series(1, :rows) i;
-- large
INSERT INTO items (tenant_id, code) SELECT 1, i % 500 FROM generate_series(1, 3000) i;
