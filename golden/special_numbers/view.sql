CREATE VIEW totals AS
SELECT avg(exact) AS exact, sum(rough) AS rough, sum(lasted) AS lasted
FROM readings;
