-- about: a subquery is needed only for the outer rows that pass their own filter
-- rows: 200000
-- schema
CREATE TABLE parcels (id serial PRIMARY KEY, shipment int, carrier int, lost boolean);
CREATE INDEX ON parcels (shipment);
-- query
SELECT carrier, count(*) AS lost FROM parcels p
WHERE lost AND EXISTS (SELECT FROM parcels o WHERE o.shipment = p.shipment AND o.carrier <> p.carrier) GROUP BY carrier
-- data
INSERT INTO parcels (shipment, carrier, lost) SELECT i / 4, i % 37, i % 100 = 0 FROM generate_series(1, :rows) i;
-- small
INSERT INTO parcels (shipment, carrier, lost) VALUES (:turn, 99, true);
