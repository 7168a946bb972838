-- about: written out, the join in the first CTE would pass the limit on reads, so it is kept once
-- needs: wide
-- schema
CREATE TABLE seats (seat int PRIMARY KEY, taken boolean);
-- view
CREATE VIEW v AS
WITH free AS (SELECT seat FROM seats WHERE NOT taken),
fours AS (SELECT a.seat FROM free a JOIN free b ON b.seat = a.seat + 1 JOIN free c ON c.seat = a.seat + 2 JOIN free d ON d.seat = a.seat + 3),
near AS (TABLE fours UNION ALL SELECT seat + 1 FROM fours UNION ALL SELECT seat + 2 FROM fours UNION ALL SELECT seat + 3 FROM fours UNION ALL SELECT seat + 4 FROM fours),
spread AS (TABLE near UNION ALL SELECT seat + 10 FROM near UNION ALL SELECT seat + 20 FROM near UNION ALL SELECT seat + 30 FROM near UNION ALL SELECT seat + 40 FROM near)
SELECT seat, count(*) AS n FROM spread GROUP BY seat;
-- data
INSERT INTO seats SELECT i, i = 6 FROM generate_series(1, 12) i;
-- step
UPDATE seats SET taken = seat = 9;
-- step
TRUNCATE seats;
