CREATE VIEW "Field Notes"."By `size`" AS
SELECT "größe $$ %s", sum("a""b") FILTER (WHERE "größe $$ %s" <> E'it''s */ $body$\n--') AS "func"
FROM "Field Notes"."group"
GROUP BY 1;
