-- The structure of each hidden table, as the compiler registers it.

CREATE TYPE trellis.table_kind AS ENUM ('cells', 'matches');

-- These are NULL from an install by release 1 until its first build.
ALTER TABLE trellis.side
  ADD kind trellis.table_kind,
  ADD identity name[],                      -- the columns that tell its rows apart
  ADD partials name[];                      -- the columns that add up, with the count

-- Release 1 gave each table one unique index, and made only the partials NOT NULL.
UPDATE trellis.side AS s
SET kind = CASE WHEN s.cells = s.label || '_matches' THEN 'matches' ELSE 'cells' END::trellis.table_kind,
  (identity, partials) = (
    SELECT array_agg(attname ORDER BY attnum) FILTER (WHERE attnum = ANY (i.indkey)), array_agg(attname ORDER BY attnum) FILTER (WHERE attnotnull)
    FROM pg_attribute
    WHERE attrelid = i.indrelid AND attnum > 0)
FROM trellis.view AS v, pg_index AS i
WHERE v.id = s.view AND i.indrelid = to_regclass(format('%I.%I', v.home, s.cells)) AND i.indisunique;
