-- Format 1: what the trellis schema stores.

CREATE SCHEMA trellis;
CREATE SCHEMA trellis_log;
COMMENT ON SCHEMA trellis IS 'Maintained views: their registry and the routines that drive them';
COMMENT ON SCHEMA trellis_log IS 'Maintained views: the captured changes of their sources';

-- A row per maintained view. The columns from workers on are for operators to set.
CREATE TABLE trellis.view (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name text NOT NULL,                       -- as declared, with its schema
  home name NOT NULL UNIQUE,                -- the schema of its hidden objects
  target regclass NOT NULL,                 -- what readers see
  successor regclass,                       -- the table that is to take its place, if any
  awaited text[],                           -- the virtual transactions that the switch to it waits for
  key name[],                               -- of the target, by hidden names; NULL without one
  fingerprint text NOT NULL,                -- of the SQL that installed it
  revision integer NOT NULL DEFAULT 0,      -- rises when its hidden objects are replaced, which may fail a running step
  concurrent boolean NOT NULL,              -- whether its pages may commit out of order
  repeatable boolean NOT NULL,              -- whether its query gives the same digits under any plan
  clock_tick interval,                      -- NULL unless it reads the clock
  definitions text,                         -- of the functions and enums it uses, as last audited
  read_through text,                        -- of the plain views it reads, as installed
  relied_on integer NOT NULL,               -- how many keys its result relies on, each anchored by a view unique_<n>
  built boolean NOT NULL DEFAULT false,
  build_reason text,
  paused boolean NOT NULL DEFAULT false,
  detached boolean NOT NULL DEFAULT false,
  littered boolean NOT NULL DEFAULT false,  -- a truncate has left J rows that count nothing
  error text,                               -- why it is stopped
  workers integer NOT NULL DEFAULT 1 CHECK (workers > 0),
  page_bytes integer NOT NULL DEFAULT 8388608 CHECK (page_bytes > 0),
  max_held integer NOT NULL DEFAULT 1000 CHECK (max_held >= 0),
  max_log_bytes bigint NOT NULL DEFAULT 8589934592 CHECK (max_log_bytes >= 0)
);

-- Rows that are only ever locked. Whatever writes a view's cells holds its lock
-- row; recomputes also queue on its fence.
CREATE TABLE trellis.lock_row (view integer PRIMARY KEY REFERENCES trellis.view ON DELETE CASCADE);
CREATE TABLE trellis.fence (view integer PRIMARY KEY REFERENCES trellis.view ON DELETE CASCADE);

-- Every transaction that drained sees is applied. Those up to sealed lie in segments.
CREATE TABLE trellis.progress (
  view integer PRIMARY KEY REFERENCES trellis.view ON DELETE CASCADE,
  drained pg_snapshot,
  sealed pg_snapshot,
  clock timestamptz
) WITH (fillfactor = 20);

-- The transactions that until sees and since does not. Only views with several workers store segments.
CREATE TABLE trellis.segment (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  id bigint GENERATED ALWAYS AS IDENTITY,
  since pg_snapshot NOT NULL,
  until pg_snapshot NOT NULL,
  barrier boolean NOT NULL,
  drained boolean NOT NULL DEFAULT false,
  PRIMARY KEY (view, id)
);

-- A row per captured table. All views that read the table share its triggers and
-- its log, whose names in trellis_log start with stem.
CREATE TABLE trellis.capture (
  stem name PRIMARY KEY,
  relation regclass NOT NULL,
  triggers text,                            -- the state of its triggers, as we left them
  functions text,                           -- and of their functions
  columns text,                             -- the names that its trigger functions use
  column_versions text[],                   -- and the state of those columns
  leaves oid[] NOT NULL DEFAULT '{}',       -- the partitions known so far
  leaf_states text[] NOT NULL DEFAULT '{}'  -- and the state of their triggers
);

-- A truncate of a table or of one leaf; with a reason, a gap in the log that only a build can close.
CREATE TABLE trellis.marker (
  stem name NOT NULL,
  xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
  position pg_lsn NOT NULL DEFAULT pg_current_wal_insert_lsn(),
  logged_at timestamptz NOT NULL DEFAULT statement_timestamp(),
  leaf oid NOT NULL DEFAULT 0,
  gap text
);
CREATE INDEX ON trellis.marker (stem, xid);
ALTER TABLE trellis.marker REPLICA IDENTITY FULL;

-- Recovery empties this table together with any unlogged source.
CREATE UNLOGGED TABLE trellis.survivor (stem name PRIMARY KEY);

-- A row per view and table it reads. Its objects in the view's home start with label.
CREATE TABLE trellis.source (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  label name,
  stem name NOT NULL,
  columns name[] NOT NULL,
  key name[] NOT NULL,                      -- empty without a primary key
  loose name[] NOT NULL,                    -- columns whose equal values can differ
  opaque name[] NOT NULL,                   -- columns that have no equality
  whole_row boolean NOT NULL,
  held integer NOT NULL DEFAULT 0,
  retry_at timestamptz,                     -- the earliest of its held rows
  tried_at timestamptz,                     -- the earliest of its dependent held rows
  PRIMARY KEY (view, label)
);

-- A change positioned below its source's floor, or its leaf's, is refused.
CREATE TABLE trellis.floor (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  source name,
  leaf oid,
  position pg_lsn NOT NULL,
  PRIMARY KEY (view, source, leaf)
);

-- A row per hidden table of cells or matches. The view named expected says what it should hold.
CREATE TABLE trellis.side (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  label name,
  cells name,
  expected name NOT NULL,
  source name,                              -- the label of the source that feeds it
  locators name[] NOT NULL,
  place integer GENERATED ALWAYS AS IDENTITY,  -- after the tables that it is derived from
  PRIMARY KEY (view, cells)
);

-- Image-less changes that wait for a page.
CREATE TABLE trellis.request (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  view integer NOT NULL REFERENCES trellis.view ON DELETE CASCADE,
  source name NOT NULL,
  xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
  logged_at timestamptz NOT NULL DEFAULT statement_timestamp(),
  key jsonb NOT NULL,
  images jsonb NOT NULL
);
CREATE INDEX ON trellis.request (view);

-- Output values that are NULL because they fail to evaluate, counted per row of the target.
CREATE TABLE trellis.quarantine (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  output name,
  digest bytea,
  key jsonb NOT NULL,
  n bigint NOT NULL,
  error text NOT NULL,
  held_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (view, output, digest)
);

-- What a view's generated apply function is asked to do.
CREATE TYPE trellis.batch AS (
  view integer,
  -- changes    the logged changes between two snapshots
  -- clear      take away every cell of the sources, or of some leaves
  -- staged     the staged rows in a range of numbers or of places
  -- probe      evaluate those, and write nothing
  -- recompute  correct the cells that the staged rows name
  kind text,
  sources name[],
  since pg_snapshot,
  until pg_snapshot,
  finished xid8[],                          -- the transactions that since saw running and until sees
  small boolean,                            -- whether there are so few changes that kept plans will do
  first_id bigint,
  last_id bigint,
  first_place tid,
  last_place tid,
  leaves oid[],
  clock timestamptz,                        -- the time to advance to, if any
  concurrent boolean,                       -- whether other pages may be running
  page_bytes integer
);

CREATE TYPE trellis.difference AS (relation text, key jsonb, expected jsonb, actual jsonb);
