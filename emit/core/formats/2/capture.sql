-- Capture: positions that are not the WAL's, partitions adopted by snapshot, and what lets the audit look quickly.

-- With a basis, a marker says that its transaction logged all that the leaf held in that snapshot.
ALTER TABLE trellis.marker ALTER position SET DEFAULT '0/0', ADD basis pg_snapshot;

-- The columns from stamp on are what trellis.stamp_capture saw when everything was last in order.
ALTER TABLE trellis.capture
  ADD live boolean NOT NULL DEFAULT false,  -- whether its triggers count the writes that are not logged yet
  ADD stamp bigint,                         -- of its entries in the catalogs; NULL has trellis.sync_capture make everything anew
  ADD members oid[],                        -- the table and its partitions at every level
  ADD unwatched oid[],                      -- the leaves that have no TRUNCATE trigger yet
  ADD routines oid[],                       -- the trigger functions
  ADD owners oid[],                         -- the roles that can add a partition
  ADD row_security boolean,
  ADD unlogged boolean;

-- The entries of one catalog that a view's meaning rests on: those whose column named key holds one of the objects.
CREATE TABLE trellis.watch (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  catalog name,
  key name NOT NULL,
  objects oid[] NOT NULL,
  stamp bigint,
  PRIMARY KEY (view, catalog)
);

CREATE TYPE trellis.logged_column AS (
  name name,                                -- in the log
  present text,                             -- its name in the table; NULL for the row's partition
  pack name,                                -- the name of its array in the log, if it has one
  varying boolean                           -- whether its values differ in size
);

-- Format 1's images, markers and floors hold WAL positions, and 2^62 lies above any of those.
DO $$
DECLARE
  stem name;
BEGIN
  FOR stem IN SELECT c.stem FROM trellis.capture AS c LOOP
    EXECUTE format('CREATE SEQUENCE trellis_log.%I; CREATE SEQUENCE trellis_log.%I', stem || '_position', stem || '_retired');
    PERFORM setval(format('trellis_log.%I', stem || '_position'), 1::bigint << 62);
  END LOOP;
END $$;
