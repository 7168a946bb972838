CREATE VIEW total AS SELECT count(*) AS n, sum(shelf) AS shelves, coalesce(sum(shelf), 0) AS or_zero FROM items;
CREATE VIEW other.total AS SELECT count(*) AS n FROM items HAVING count(*) > 100;
CREATE VIEW total_row AS SELECT kind, label FROM items;
CREATE VIEW ratio AS SELECT kind, 10 / (count(*) - 1) AS ratio FROM items GROUP BY kind;
CREATE VIEW by_mood AS SELECT mood, count(*) AS n FROM items GROUP BY mood;
CREATE VIEW by_email AS SELECT email, count(*) AS n FROM items GROUP BY email;
CREATE VIEW by_place AS SELECT shelf, label, count(*) AS n FROM stock GROUP BY shelf, label;
CREATE VIEW by_cell AS SELECT a, b, c, d, e, f, count(*) AS n FROM grid GROUP BY a, b, c, d, e, f;

CREATE VIEW "all" AS SELECT other_mood, nothing, count(*) AS n FROM items GROUP BY 1, 2;
CREATE VIEW x_test AS
SELECT kind AS type, shelf AS ctx, label AS "GetXTest", build AS "1st", id AS "名前", count(*) AS string
FROM items GROUP BY 1, 2, 3, 4, 5;
CREATE VIEW x_linux AS
SELECT kind AS a_b, kind + 1 AS "a b", kind + 2 AS "AB", kind + 3 AS "a,b", kind + 4 AS "-", kind + 5 AS "ßü", count(*)
FROM items GROUP BY kind;
CREATE VIEW U&"売上 `$1 "" */\000A\FEFF\202E" AS
SELECT kind AS U&"`""\000A\FEFF\202Etype", count(*) AS "$2", sum(shelf
+build
) FILTER (WHERE label <> '*/ `
//go:embed nothing') AS "\"
FROM items GROUP BY 1;

SET trellis.live = on;
CREATE VIEW live_cell AS SELECT a, b, c, d, count(*) AS n FROM grid GROUP BY a, b, c, d;
SET trellis.live = off;
