CREATE VIEW depths AS
WITH RECURSIVE chain AS (
    SELECT id, 0 AS depth FROM staff WHERE manager_id IS NULL
    UNION ALL
    SELECT s.id, depth + 1 FROM staff s JOIN chain ON chain.id = s.manager_id
)
SELECT depth, count(*) FROM chain GROUP BY depth;
