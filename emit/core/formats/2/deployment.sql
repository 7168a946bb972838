-- What installs keep about a view.

ALTER TABLE trellis.view
  ADD state_fingerprint text,                     -- of what its hidden tables hold; a version with the same one keeps them
  ADD superseded text[] NOT NULL DEFAULT '{}',    -- the fingerprints of the versions that this one has replaced
  ADD take_over boolean NOT NULL DEFAULT false,   -- whether it may replace a plain or materialized view
  ADD live boolean NOT NULL DEFAULT false,        -- whether it was declared live; target is then NAME_stored
  ADD live_view regclass;                         -- the plain view that has a live view's name

-- The name under which a view's SQL looked for the table, with its schema.
ALTER TABLE trellis.source ADD declared text;
UPDATE trellis.source AS s SET declared = (pg_identify_object('pg_class'::regclass, c.relation, 0)).identity
FROM trellis.capture AS c WHERE c.stem = s.stem;

-- The views that a transaction is installing together.
CREATE UNLOGGED TABLE trellis.installing (
  home name PRIMARY KEY,
  name text NOT NULL,
  tables text[] NOT NULL,                         -- the names of those that the new version reads
  former_tables regclass[] NOT NULL,              -- those that the old version read
  place integer NOT NULL,                         -- after the views that it reads
  changed boolean NOT NULL,
  alone boolean NOT NULL DEFAULT false,           -- whether the install ends with this view's own script
  locked boolean NOT NULL DEFAULT false,          -- whether its tables are locked already
  xid xid8 NOT NULL DEFAULT pg_current_xact_id()
);

CREATE TYPE trellis.attachment_kind AS ENUM ('index', 'policy', 'row security', 'grant', 'comment');

-- What a view's file puts on the view. The statements are patterns for format(): the first
-- argument is the relation, and the second an index's name or the relation's kind.
CREATE TABLE trellis.attachment (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  digest bytea,                                   -- of the statement, with its name and path
  kind trellis.attachment_kind NOT NULL,
  name name,                                      -- of an index or a policy
  statement text NOT NULL,
  undo text,
  search_path text,
  place integer,                                  -- in the file; NULL once it has left the file
  applied boolean NOT NULL DEFAULT false,
  PRIMARY KEY (view, digest)
);

-- The plain and materialized views that were taken over, as they were then. A row outlives
-- the maintained view, as the migration that removed that one may be rolled back.
CREATE TABLE trellis.original (
  home name PRIMARY KEY,
  address text[] NOT NULL,                        -- its schema and name
  materialized boolean NOT NULL,
  options text[],
  query text NOT NULL,
  query_path text,                                -- the search path that the query needs, if any
  belongings text[] NOT NULL                      -- the statements that make its indexes, grants and comments
);
