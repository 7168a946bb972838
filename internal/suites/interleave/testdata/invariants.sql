-- Builds the query for the hidden tables that differ from their definitions: T from the sum of
-- P ⊗ M and J.matches from the sum of M.n, or else, if $1 says so, a source's cells from its rows.
-- A row that counts nothing is as good as none.
SELECT string_agg(format(
  'SELECT %1$L || '' '' || d::text FROM ((%2$s EXCEPT ALL %3$s) UNION ALL (%3$s EXCEPT ALL %2$s)) AS d',
  s.cells, format('SELECT * FROM %s WHERE %s', stored, counted),
  format('SELECT * FROM %I.%I WHERE %s', v.home, s.expected, counted)), E'\nUNION ALL ')
FROM trellis.view AS v JOIN trellis.side AS s ON s.view = v.id,
  format('%I.%I', v.home, s.cells) AS stored,
  LATERAL (SELECT string_agg(format('%I <> 0', attname), ' OR ') AS counted
           FROM pg_attribute WHERE attrelid = stored::regclass AND attnum > 0 AND attnotnull) AS partials
WHERE (s.source IS NOT NULL) = $1
