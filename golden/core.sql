-- The trellis schema, version 2. It is the same for all views; theirs follow it.
DO $trellis$
DECLARE
  installed integer;
  attempt integer := 0;
  deadline timestamptz;
  role constant text := pg_catalog.current_setting('role');
  search_path constant text := pg_catalog.current_setting('search_path');
  messages constant text := pg_catalog.current_setting('client_min_messages');
  lock_timeout constant text := pg_catalog.current_setting('lock_timeout');
  jit constant text := pg_catalog.current_setting('jit');
BEGIN
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL client_min_messages = warning;
SET LOCAL jit = off;
LOOP
BEGIN
installed := 0;
IF pg_catalog.to_regnamespace('trellis') IS NULL THEN
  PERFORM pg_catalog.pg_try_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);
ELSIF NOT EXISTS (
  SELECT FROM pg_catalog.pg_class
  WHERE relname OPERATOR(pg_catalog.=) 'install_queue' AND relnamespace OPERATOR(pg_catalog.=) pg_catalog.to_regnamespace('trellis')
) THEN
  PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);
END IF;
IF EXISTS (
  SELECT FROM pg_catalog.pg_class
  WHERE relname OPERATOR(pg_catalog.=) 'install_queue' AND relnamespace OPERATOR(pg_catalog.=) pg_catalog.to_regnamespace('trellis')
) THEN
  BEGIN
    PERFORM trellis.queue_install();
  EXCEPTION WHEN undefined_table OR invalid_schema_name OR insufficient_privilege THEN
    NULL;  -- the last view has been uninstalled meanwhile, or this role is about to be refused
  END;
END IF;
IF NOT pg_catalog.pg_has_role((SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname OPERATOR(pg_catalog.=) 'trellis'), 'USAGE') THEN
  RAISE insufficient_privilege USING
    MESSAGE = pg_catalog.format('the views of this database are maintained by role %I', pg_catalog.pg_get_userbyid(
      (SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname OPERATOR(pg_catalog.=) 'trellis'))),
    HINT = 'Run this as that role. It must own the tables that the views read, or be a member of their owners.';
END IF;
IF EXISTS (SELECT FROM pg_proc WHERE proname = 'format_version' AND pronamespace = to_regnamespace('trellis')) THEN
  installed := trellis.format_version();
END IF;
EXIT WHEN installed < 0 OR installed >= 2;
CONTINUE WHEN installed = 1 AND NOT pg_try_advisory_xact_lock(hashtext('trellis'), 0);  -- it was installed after the look above

IF installed > 0 THEN
deadline := coalesce(deadline, clock_timestamp() + interval '1 minute');
PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'trellis';
CREATE SCHEMA trellisc_upgrade;
EXECUTE $file$
-- The locks of an upgrade. With them no page, writer or reader of the registry is in flight, so none sees half of it.

-- Takes them all, or raises lock_not_available, upon which the upgrade lets go of everything and tries again.
-- The locks that hold up only maintenance come first and are waited for longest.
CREATE FUNCTION trellisc_upgrade.lock_all(deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
  relations regclass[];
  sources regclass[];
  foreign_table pg_class;
BEGIN
  -- pg_dump --jobs aborts if an exclusive lock is so much as queued on a table that it dumps.
  PERFORM pg_stat_clear_snapshot();
  IF EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pg_dump' AND datname = current_database()) THEN
    RAISE lock_not_available USING MESSAGE = 'pg_dump is reading this database';
  END IF;

  PERFORM set_config('lock_timeout', greatest(ceil(extract(epoch FROM deadline - clock_timestamp()) * 1000), 1)::text, true);
  PERFORM trellis.take_lock_row(view, exclusive => true, wait => true) FROM trellis.lock_row ORDER BY view;

  -- Views first, as their readers lock them before the tables.
  relations := ARRAY(
    SELECT oid FROM pg_class WHERE relnamespace = 'trellis'::regnamespace AND relkind IN ('v', 'r') ORDER BY relkind DESC, oid);
  sources := ARRAY(SELECT t.oid FROM trellis.capture AS c JOIN pg_class AS t ON t.oid = c.relation);
  SELECT * INTO foreign_table FROM pg_class WHERE oid = ANY (sources) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY oid;
  IF FOUND THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('cannot upgrade the capture of %s, which belongs to role %s', foreign_table.oid::regclass, foreign_table.relowner::regrole),
      HINT = format('Make %I its owner, or GRANT %s TO %1$I.', current_user, foreign_table.relowner::regrole);
  END IF;
  PERFORM trellis.displace_autovacuum(relations::oid[] || sources::oid[] || ARRAY(
    SELECT unnest(trellis.leaves(source)) FROM unnest(sources) AS source
    UNION ALL SELECT unnest(ARRAY[target, successor]) FROM trellis.view));

  SET LOCAL lock_timeout = '100ms';
  PERFORM trellis.lock_relation(oid) FROM pg_class WHERE oid = ANY (relations) AND relkind = 'v' ORDER BY oid;
  -- A step that waits for a lock row has the registry open, and gives up after 500 ms.
  SET LOCAL lock_timeout = '600ms';
  LOCK trellis.view;

  -- Writers wait from here on. They use the registry's other tables, so those come after theirs.
  SET LOCAL lock_timeout = '50ms';
  PERFORM trellis.lock_captures(sources, patience => '0');
  PERFORM trellis.lock_relation(relation) FROM unnest(relations) AS relation;
END $$;
$file$;

EXECUTE $file$
-- Clearing away the former version's routines, which would keep a table from being altered or a parameter from changing.

-- CREATE OR REPLACE changes written_by, which tells the routines that this version has too.
CREATE UNLOGGED TABLE trellisc_upgrade.former_routine (routine oid, written_by xid);

-- Leaves trellis.status and its like with their columns and no query. So they depend on nothing, and what users built on them stays.
CREATE FUNCTION trellisc_upgrade.empty_views() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  relation regclass;
BEGIN
  FOR relation IN SELECT oid FROM pg_class WHERE relnamespace = 'trellis'::regnamespace AND relkind = 'v' LOOP
    EXECUTE format('CREATE OR REPLACE VIEW %s AS SELECT %s', relation,
      (SELECT string_agg(format('NULL::%s AS %I', type, name), ', ' ORDER BY place) FROM trellis.columns_of(relation)));
  END LOOP;
END $$;

-- Drops the routines, but for those that anything else depends on, such as a view's hidden objects, a trigger or a user's function.
CREATE FUNCTION trellisc_upgrade.drop_unused(routines oid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  unused text;
BEGIN
  WITH RECURSIVE
    uses AS MATERIALIZED (
      SELECT CASE WHEN classid = 'pg_proc'::regclass AND objid = ANY (routines) THEN objid END AS caller, refobjid AS called
      FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = ANY (routines)),
    needed AS (
      SELECT called FROM uses WHERE caller IS NULL
      UNION
      SELECT uses.called FROM needed JOIN uses ON uses.caller = needed.called)
  SELECT string_agg(routine::regprocedure::text, ', ') INTO unused FROM unnest(routines) AS routine WHERE routine NOT IN (TABLE needed);
  IF unused IS NOT NULL THEN
    EXECUTE 'DROP ROUTINE ' || unused;
  END IF;
END $$;

-- Drops the former routines that this version has not defined again.
CREATE FUNCTION trellisc_upgrade.drop_superseded() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellisc_upgrade.drop_unused(ARRAY(
    SELECT routine FROM trellisc_upgrade.former_routine JOIN pg_proc AS p ON p.oid = routine AND p.xmin = written_by));
END $$;
$file$;

EXECUTE $file$
-- Rights that users have granted on the trellis schema, as to a role that watches trellis.status.

CREATE UNLOGGED TABLE trellisc_upgrade.former_grant (
  kind text, object text, as_owner boolean, privilege text, grantee text, grantable boolean
);

-- The schema and its objects, as GRANT names them. as_owner is set for a routine that runs with its owner's rights.
CREATE FUNCTION trellisc_upgrade.grantable_objects() RETURNS TABLE (kind text, object text, as_owner boolean, acl aclitem[], owner oid)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  SELECT 'SCHEMA', 'trellis', false, nspacl, nspowner FROM pg_namespace WHERE nspname = 'trellis'
  UNION ALL
  SELECT 'TABLE', oid::regclass::text, false, relacl, relowner
  FROM pg_class WHERE relnamespace = 'trellis'::regnamespace AND relkind IN ('r', 'v')
  UNION ALL
  SELECT 'ROUTINE', oid::regprocedure::text, prosecdef, proacl, proowner FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace;
END $$;

CREATE FUNCTION trellisc_upgrade.note_grants() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO trellisc_upgrade.former_grant
  SELECT o.kind, o.object, o.as_owner, a.privilege_type, trellis.role_name(a.grantee), a.is_grantable
  FROM trellisc_upgrade.grantable_objects() AS o, aclexplode(o.acl) AS a WHERE a.grantee <> o.owner;
END $$;

-- Grants them again on the objects that are still there, but not on a routine that has come to run as its owner.
--
-- trellis.status and trellis.held may call other routines than they did. So a role that could run the function under
-- one of them gets its successor, and the routines that run with their caller's own rights and thus give it none.
CREATE FUNCTION trellisc_upgrade.restore_grants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  g record;
BEGIN
  FOR g IN
    SELECT kind, object, privilege, grantee, grantable
    FROM trellisc_upgrade.former_grant JOIN trellisc_upgrade.grantable_objects() USING (kind, object, as_owner)
    UNION
    SELECT o.kind, o.object, privilege, grantee, grantable
    FROM trellisc_upgrade.former_grant AS f JOIN trellisc_upgrade.grantable_objects() AS o USING (kind)
      JOIN (VALUES ('trellis.health(', 'trellis.inspect('), ('trellis.held_rows(', 'trellis.list_held(')) AS under (former, successor)
        ON starts_with(f.object, under.former) AND (starts_with(o.object, under.successor) OR NOT o.as_owner)
  LOOP
    EXECUTE format('GRANT %s ON %s %s TO %s %s', g.privilege, g.kind, g.object, g.grantee, CASE WHEN g.grantable THEN 'WITH GRANT OPTION' END);
  END LOOP;
END $$;
$file$;

EXECUTE $file$
-- Carrying the audit's verdicts over. A version may hash other things than the one before, so an upgrade records new
-- hashes. That must hide nothing that happened before it, so the former version's audit looks first.

-- Runs the former audit on each capture. One that it cannot mend loses its triggers, which would go on calling
-- the former routines. Its views are stopped by the same fault, and are built again once that is gone.
CREATE FUNCTION trellisc_upgrade.settle_captures() RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  c trellis.capture;
BEGIN
  FOR c IN SELECT * FROM trellis.capture ORDER BY stem LOOP
    BEGIN
      PERFORM trellis.audit_capture(c, partitioned => EXISTS (SELECT FROM pg_class WHERE oid = c.relation AND relkind = 'p'));
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) = 'transient' THEN
        RAISE;
      END IF;
      RAISE WARNING 'the capture of % cannot be upgraded, so the views that read it will be built again: %', c.relation, SQLERRM;
      EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', c.stem || '_anchor');
    END;
  END LOOP;
END $$;

-- Which of a view's two hashes still describe what it depends on.
CREATE UNLOGGED TABLE trellisc_upgrade.verdict (view integer, read_through boolean, definitions boolean);

CREATE FUNCTION trellisc_upgrade.check_hashes() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  WITH whole AS MATERIALIZED (SELECT * FROM trellis.view WHERE to_regclass(format('%I.query', home)) IS NOT NULL)
  INSERT INTO trellisc_upgrade.verdict
  SELECT v.id, v.read_through IS NOT DISTINCT FROM d.read_through, v.definitions IS NOT DISTINCT FROM d.definitions
  FROM whole AS v, trellis.dependencies(v.home) AS d;
END $$;

-- Records this version's hashes in place of those that matched. Any other stays, for the next audit to find different.
CREATE FUNCTION trellisc_upgrade.record_hashes() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view AS v
  SET (read_through, definitions) = (
    SELECT CASE WHEN same.read_through THEN d.read_through ELSE v.read_through END,
      CASE WHEN same.definitions THEN d.definitions ELSE v.definitions END
    FROM trellis.dependencies(v.home) AS d)
  FROM trellisc_upgrade.verdict AS same WHERE same.view = v.id;
END $$;
$file$;

EXECUTE $file$
-- An upgrade is one transaction: prepare(), the formats that are missing, every module, and finish().
-- Installed views keep their own SQL, their cells and their logs.

-- What this calls in the trellis schema is the former version's, so every version must have it.
--
-- Programs call the routines that interface names. Those are replaced in place, so that a call that is waiting for
-- the upgrade still finds them, unless they have a SQL-standard body, which ties them to tables and other routines.
CREATE FUNCTION trellisc_upgrade.prepare(interface name[], deadline timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
    RAISE invalid_transaction_state USING
      MESSAGE = 'the trellis schema must be upgraded at READ COMMITTED', HINT = 'Run trellisc upgrade first.';
  END IF;
  PERFORM trellisc_upgrade.lock_all(deadline);
  PERFORM trellisc_upgrade.note_grants();
  PERFORM trellis.adopt();
  PERFORM trellisc_upgrade.settle_captures();
  PERFORM trellisc_upgrade.check_hashes();
  PERFORM trellisc_upgrade.empty_views();
  INSERT INTO trellisc_upgrade.former_routine SELECT oid, xmin FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace;
  PERFORM trellisc_upgrade.drop_unused(ARRAY(
    SELECT oid FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace AND (proname <> ALL (interface) OR prosqlbody IS NOT NULL)));
END $$;

CREATE FUNCTION trellisc_upgrade.finish() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellisc_upgrade.drop_superseded();  -- a call could fit both a routine and its successor
  PERFORM trellis.upgrade_capture(c) FROM trellis.capture AS c WHERE to_regclass(format('trellis_log.%I', c.stem || '_anchor')) IS NOT NULL;
  PERFORM trellis.upgrade_guard(v) FROM trellis.view AS v;
  PERFORM trellisc_upgrade.drop_superseded();  -- the former triggers and log readers have let go of theirs
  PERFORM trellisc_upgrade.record_hashes();
  PERFORM trellis.make_private('trellis');
  PERFORM trellisc_upgrade.restore_grants();
END $$;
$file$;

PERFORM trellisc_upgrade.prepare('{add_side,add_source,add_view,adopt,any_of,begin_install,chain,check_columns,check_plain_view,check_unused,claim,clock,corrections,detach,deviation,differences,digest,dismantle,distinct_elements,drain,due,finish_install,format_version,held_count,interval_months,interval_seconds,interval_sum,is_installed,mind_fan_out,only_value,pause,quarantine_value,reads_successor,rebuild,recompute,release,repair,repair_cells,resume,scale_weight,set_state,special_sum,start_capture,step,tidy,try_mending,uninstall,variance,verify,widest_scale}', deadline);
SET LOCAL lock_timeout = '50ms';
END IF;

IF installed <= 0 THEN
EXECUTE $file$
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
$file$;
END IF;

IF installed <= 1 THEN
EXECUTE $file$
-- The value of "definitions" for which trellis.fit_calls last ran.
ALTER TABLE trellis.view ADD fitted_for text;
$file$;
EXECUTE $file$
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
$file$;
EXECUTE $file$
-- A snapshot to which a view and the views under it are being brought. There is a row for that view, the
-- top, and for each view under it that had changes to apply. The top deletes them all when it gets there.
CREATE TABLE trellis.cut (
  view integer REFERENCES trellis.view ON DELETE CASCADE,
  top integer REFERENCES trellis.view ON DELETE CASCADE,
  depth integer NOT NULL,                   -- how far under the top the view is
  snapshot pg_snapshot NOT NULL,
  made_at timestamptz NOT NULL,
  reached pg_snapshot,                      -- sees the page that brought the view here, and no later one
  PRIMARY KEY (view, top)
);

-- If the last page went to a cut, its snapshot. drained then also sees the later pages that brought the views below to it.
ALTER TABLE trellis.progress ADD shown pg_snapshot;
$file$;
EXECUTE $file$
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
$file$;
EXECUTE $file$
-- A transaction that takes a view's lock row learns its permit, by which the guard on the target knows maintenance.
ALTER TABLE trellis.lock_row ADD permit uuid NOT NULL DEFAULT gen_random_uuid();

-- A row per guarded table, with the state of the guard's triggers as we left them.
CREATE TABLE trellis.guard (
  relation regclass PRIMARY KEY,
  triggers text NOT NULL
);

-- A row per transaction that has written a guarded table without a permit, until the audit has answered it with a build.
CREATE TABLE trellis.edit (
  relation regclass,
  xid xid8 DEFAULT pg_current_xact_id(),
  PRIMARY KEY (relation, xid)
);
$file$;
EXECUTE $file$
-- The last drain that was cancelled while it worked on the view, until a page gets through.
ALTER TABLE trellis.progress
  ADD interrupted_at timestamptz,
  ADD interruption text,                        -- what happened, for trellis.status
  ADD outlasts boolean NOT NULL DEFAULT false;  -- whether the view needs more time than a whole drain has
$file$;
EXECUTE $file$
-- Installs take turns by locking this. Unlike an advisory lock that needs a right, and
-- unlike a table a view is of no interest to VACUUM, a dump or a publication.
CREATE VIEW trellis.install_queue AS SELECT;
$file$;
EXECUTE $file$
-- A row for each way in which a view's pages look rows up in a source. columns are the leading ones of the index that was compiled for.
CREATE TABLE trellis.lookup (
  view integer,
  source name,
  columns name[],
  PRIMARY KEY (view, source, columns),
  FOREIGN KEY (view, source) REFERENCES trellis.source ON DELETE CASCADE
);

ALTER TYPE trellis.batch
  ADD ATTRIBUTE cleared name[],             -- the sources whose cells it takes away before it applies its changes
  ADD ATTRIBUTE share double precision;     -- how much of the staged rows it is
$file$;
EXECUTE $file$
-- The package whose migration last listed the view. Only that package's migrations remove it.
ALTER TABLE trellis.view ADD package text;
$file$;
EXECUTE $file$
-- The states of a view, worst first. trellis.status shows them as text, which is what format 1's programs read.
CREATE TYPE trellis.view_state AS ENUM ('detached', 'stopped', 'paused', 'building', 'degraded', 'behind', 'current');

-- How a step went. trellis.step explains each.
CREATE TYPE trellis.outcome AS ENUM (
  'idle', 'applied', 'advanced', 'built', 'audited', 'busy', 'paused', 'stopped', 'detached', 'gone');

-- The values of trellis.batch.kind. That attribute stays text, as installed views have plans that depend on its type.
CREATE TYPE trellis.batch_kind AS ENUM ('changes', 'clear', 'staged', 'probe', 'recompute');

ALTER TABLE trellis.view
  ADD builds_for_cost bigint NOT NULL DEFAULT 0,  -- how many pages gave way to a build, which cost less
  ADD cost_reason text;                           -- why the last of them did
$file$;
EXECUTE $file$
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
$file$;
EXECUTE $file$
-- A step of format 1 that waited for the upgrade's locks goes on with its former body, among routines that it does
-- not know. This is the first that it calls, and ends it with the error that a longer wait would have given.
CREATE OR REPLACE FUNCTION trellis.become_owner(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE lock_not_available USING MESSAGE = 'the trellis schema was upgraded during this step of ' || v.name, HINT = 'Try again.';
END $$;
$file$;
END IF;

EXECUTE $file$
-- Functions that generated SQL computes with.

CREATE OR REPLACE FUNCTION trellis.digest(value text) RETURNS bytea
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN sha256(convert_to(value, getdatabaseencoding()));

CREATE OR REPLACE FUNCTION trellis.keep_first(first anyelement, other anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$ BEGIN RETURN first; END $$;

-- Any one of the values that are not NULL.
CREATE OR REPLACE AGGREGATE trellis.any_of(anyelement) (
  SFUNC = trellis.keep_first, STYPE = anyelement, COMBINEFUNC = trellis.keep_first, PARALLEL = SAFE
);

CREATE OR REPLACE FUNCTION trellis.distinct_elements(elements anyarray) RETURNS SETOF anyelement
LANGUAGE sql IMMUTABLE PARALLEL SAFE ROWS 2 AS 'SELECT DISTINCT element FROM pg_catalog.unnest(elements) AS element';

-- The result of a scalar subquery that has this many rows.
CREATE OR REPLACE FUNCTION trellis.only_value(row_count bigint, value anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
  IF row_count > 1 THEN
    RAISE cardinality_violation USING MESSAGE = 'more than one row returned by a subquery used as an expression';
  END IF;
  RETURN value;
END $$;

-- A sum has the scale of its widest term. Adding up these weights counts the
-- terms of each scale in a field of 16 digits, so the widest can be taken away again.
CREATE OR REPLACE FUNCTION trellis.scale_weight(value numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN numeric_in(textout('1e' || textin(int4out(16 * scale(value)))), 0, -1);

CREATE OR REPLACE FUNCTION trellis.widest_scale(weights numeric) RETURNS integer
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN (length(abs(weights)::text) - 1) / 16;

-- What a sum is when it has such terms, which cannot be subtracted and so are counted. NULL when it has none.
CREATE OR REPLACE FUNCTION trellis.special_sum(nans bigint, above bigint, below bigint) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
  WHEN nans > 0 OR (above > 0 AND below > 0) THEN 'NaN'::numeric
  WHEN above > 0 THEN 'Infinity'
  WHEN below > 0 THEN '-Infinity'
END;

-- Zero in place of a number too small for a float, which a cast would refuse.
CREATE OR REPLACE FUNCTION trellis.without_underflow(value numeric, smallest numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < smallest THEN 0 ELSE value END;

CREATE OR REPLACE FUNCTION trellis.interval_months(value interval) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN extract(year FROM value) * 12 + extract(month FROM value);

CREATE OR REPLACE FUNCTION trellis.interval_seconds(value interval) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN extract(hour FROM value) * 3600 + extract(minute FROM value) * 60 + extract(second FROM value);

-- Goes through text, as make_interval would round large seconds to a float.
CREATE OR REPLACE FUNCTION trellis.interval_sum(months numeric, days numeric, seconds numeric) RETURNS interval
LANGUAGE sql STABLE STRICT PARALLEL SAFE
RETURN make_interval(months => months::integer, days => days::integer)
  + (div(seconds, 3600)::text || ' hours')::interval
  + make_interval(secs => mod(seconds, 3600)::double precision);

-- The variance of n numbers, with the digits that PostgreSQL gives it.
CREATE OR REPLACE FUNCTION trellis.variance(n bigint, total numeric, squares numeric, sample boolean) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
  WHEN n <= sample::integer THEN NULL
  WHEN total IS NULL OR abs(total) >= 'Infinity' THEN 'NaN'
  WHEN n * squares - total * total <= 0 THEN 0
  ELSE (n * squares - total * total) / (n::numeric * (n - sample::integer))
END;

-- Its square root, at its own scale.
CREATE OR REPLACE FUNCTION trellis.deviation(variance numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE
  WHEN variance = 'NaN' THEN variance
  ELSE round(sqrt(round(variance, scale(variance) + 32)), scale(variance))
END;

-- A bound for a range of integers, or NULL, which leaves the range open, where no integer is near.
CREATE OR REPLACE FUNCTION trellis.whole_bound(bound numeric) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(bound) < 9e18 THEN bound::bigint END;

-- A text that is the same exactly for equal documents: numbers lose their trailing zeros, and strings stay whole.
CREATE OR REPLACE FUNCTION trellis.spelling(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(value::text, E'("(?:[^"\\\\]|\\\\.)*")|([.][0-9]*[1-9])0*|[.]0+', E'\\1\\2', 'g');

-- What tells a long key from others that start with the same 128 characters. Indexes hold it.
CREATE OR REPLACE FUNCTION trellis.tail(value bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN length(value) >= 128 THEN sha256(value) END;

CREATE OR REPLACE FUNCTION trellis.tail(value text) RETURNS bytea
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN octet_length(value) >= 128 THEN sha256(decode(replace(value, E'\\', E'\\\\'), 'escape')) END;
$file$;

EXECUTE $file$
-- Snapshots, which say what has been applied.

-- The transactions that were running when the snapshot was taken.
CREATE OR REPLACE FUNCTION trellis.in_progress(snapshot pg_snapshot) RETURNS xid8[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
  RETURN string_to_array(split_part(snapshot::text, ':', 3), ',');
END $$;

-- Those of them that had ended by a later snapshot.
CREATE OR REPLACE FUNCTION trellis.finished(since pg_snapshot, until pg_snapshot) RETURNS xid8[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
  IF pg_snapshot_xmin(since) = pg_snapshot_xmax(since) THEN
    RETURN '{}';
  END IF;
  RETURN ARRAY(SELECT xid FROM pg_snapshot_xip(since) AS xid WHERE pg_visible_in_snapshot(xid, until));
END $$;

-- Whether snapshot sees every transaction that cut sees.
CREATE OR REPLACE FUNCTION trellis.covers(snapshot pg_snapshot, cut pg_snapshot) RETURNS boolean
LANGUAGE sql IMMUTABLE STRICT
RETURN pg_snapshot_xmax(snapshot) >= pg_snapshot_xmax(cut)
  AND NOT EXISTS (SELECT FROM pg_snapshot_xip(snapshot) AS xid WHERE pg_visible_in_snapshot(xid, cut));

-- A snapshot that sees what another does, but for some transactions.
CREATE OR REPLACE FUNCTION trellis.excluding(snapshot pg_snapshot, xids xid8[]) RETURNS pg_snapshot
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (
    SELECT concat(least(min(xid), pg_snapshot_xmin(snapshot)), ':', pg_snapshot_xmax(snapshot), ':', string_agg(xid::text, ',' ORDER BY xid))
    FROM (SELECT pg_snapshot_xip(snapshot) UNION SELECT unnest(xids)) AS unseen (xid)
    WHERE xid < pg_snapshot_xmax(snapshot));
END $$;

-- A snapshot that does not see this transaction. Every snapshot that is stored as applied must be one.
--
-- PostgreSQL never lists a snapshot's own transaction as running, so that counts as seen as soon as a later one has
-- ended. But a page may go on to write a source, through a trigger on its target, and no page would apply that write.
CREATE OR REPLACE FUNCTION trellis.without_self(snapshot pg_snapshot) RETURNS pg_snapshot
LANGUAGE sql STABLE
RETURN CASE WHEN pg_visible_in_snapshot(pg_current_xact_id_if_assigned(), snapshot)
  THEN trellis.excluding(snapshot, ARRAY[pg_current_xact_id_if_assigned()]) ELSE snapshot END;

-- A snapshot that does see this transaction, as this transaction's own queries do.
CREATE OR REPLACE FUNCTION trellis.with_self(snapshot pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  own constant bigint := pg_current_xact_id_if_assigned()::text;
BEGIN
  IF own IS NULL OR pg_visible_in_snapshot(pg_current_xact_id_if_assigned(), snapshot) THEN
    RETURN snapshot;
  END IF;
  RETURN trellis.excluding(
    concat(pg_snapshot_xmin(snapshot), ':', greatest(own + 1, pg_snapshot_xmax(snapshot)::text::bigint), ':')::pg_snapshot,
    array_remove(trellis.in_progress(snapshot), pg_current_xact_id_if_assigned())
      || ARRAY(SELECT generate_series(pg_snapshot_xmax(snapshot)::text::bigint, own - 1)::text::xid8));
END $$;
$file$;

EXECUTE $file$
-- What the system catalogs say about a relation.

-- Formats each name with pattern, and joins the results.
CREATE OR REPLACE FUNCTION trellis.each(names name[], pattern text, separator text DEFAULT '') RETURNS text
LANGUAGE sql STABLE
RETURN coalesce((SELECT string_agg(format(pattern, name), separator ORDER BY place)
                 FROM unnest(names) WITH ORDINALITY AS n (name, place)), '');

-- Which column of its table each column of an anchor reads. This follows renames and restores.
CREATE OR REPLACE FUNCTION trellis.anchored(anchor regclass)
RETURNS TABLE (place bigint, name name, relation oid, attnum smallint)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT origin.place, a.attname, origin.parts[1]::oid, origin.parts[2]::smallint
  FROM pg_rewrite AS r,
    regexp_matches(r.ev_action::text, ' :resorigtbl (\d+) :resorigcol (-?\d+)', 'g') WITH ORDINALITY AS origin (parts, place)
    JOIN pg_attribute AS a ON a.attrelid = anchor AND a.attnum = origin.place
  WHERE r.ev_class = anchor;
END;

CREATE OR REPLACE FUNCTION trellis.anchored_table(anchor regclass) RETURNS regclass
LANGUAGE sql STABLE
RETURN (
  SELECT d.refobjid FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
  WHERE r.ev_class = anchor AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> anchor
  LIMIT 1);

-- A column's present name, even for a transaction whose snapshot is older than a rename.
CREATE OR REPLACE FUNCTION trellis.column_name(relation oid, attnum integer) RETURNS text
LANGUAGE sql STABLE
RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, attnum)).object_names[3];

-- Whether a plain table has inheritance children, whose rows its statement triggers take for its own.
CREATE OR REPLACE FUNCTION trellis.has_children(relation oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhparent WHERE inhparent = relation AND relkind = 'r');

CREATE OR REPLACE FUNCTION trellis.leaves(relation regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- pg_partition_tree would lock every partition.
  RETURN ARRAY(
    WITH RECURSIVE tree (member) AS (
      SELECT inhrelid FROM pg_inherits WHERE inhparent = relation AND NOT inhdetachpending
      UNION ALL
      SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member AND NOT inhdetachpending)
    SELECT member FROM tree JOIN pg_class ON oid = member WHERE relkind <> 'p' ORDER BY 1);
END $$;

-- A column's type without domains and modifiers, and its collation. When packed, the array of that, if there is one.
CREATE OR REPLACE FUNCTION trellis.bare_type(relation regclass, attnum smallint, packed boolean DEFAULT false) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    WITH RECURSIVE chain (type, collated) AS (
      SELECT a.atttypid, a.attcollation FROM pg_attribute AS a WHERE a.attrelid = relation AND a.attnum = bare_type.attnum
      UNION ALL
      SELECT t.typbasetype, collated FROM chain JOIN pg_type AS t ON t.oid = type WHERE t.typtype = 'd')
    SELECT format_type(CASE WHEN NOT packed THEN type WHEN t.typelem = 0 THEN nullif(t.typarray, 0) END, -1)
      || CASE WHEN collated <> t.typcollation THEN ' COLLATE ' || collated::regcollation ELSE '' END
    FROM chain JOIN pg_type AS t ON t.oid = type
    WHERE t.typtype <> 'd');
END $$;

-- A qualified name without Unicode escapes, which parse_ident and to_regclass cannot read.
CREATE OR REPLACE FUNCTION trellis.unescaped(name text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(CASE WHEN starts_with(part[1], 'U&') THEN unistr(substr(part[1], 3)) ELSE part[1] END, '.' ORDER BY place)
        FROM regexp_matches(name, '(?:U&)?"(?:[^"]|"")*"|[^.]+', 'g') WITH ORDINALITY AS p (part, place));

-- A relation's schema and name, unquoted.
CREATE OR REPLACE FUNCTION trellis.address(relation regclass) RETURNS text[]
LANGUAGE sql STABLE
RETURN (pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names;

CREATE OR REPLACE FUNCTION trellis.columns_of(relation regclass) RETURNS TABLE (place bigint, attnum smallint, name name, type text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT row_number() OVER (ORDER BY a.attnum), a.attnum, a.attname,
    format_type(a.atttypid, a.atttypmod)
      || CASE WHEN a.attcollation <> t.typcollation THEN ' COLLATE ' || a.attcollation::regcollation ELSE '' END
  FROM pg_attribute AS a JOIN pg_type AS t ON t.oid = a.atttypid
  WHERE a.attrelid = relation AND a.attnum > 0;
END;
$file$;

EXECUTE $file$
-- Finding a view and its parts in the registry.

-- The quoted name of one of a view's hidden objects.
CREATE OR REPLACE FUNCTION trellis.hidden(v trellis.view, label name, suffix text) RETURNS text
LANGUAGE sql STABLE
RETURN format('%I.%I', v.home, label || '_' || suffix);

-- A live view is found by either of its names. This runs with the search_path of whoever calls a command.
CREATE OR REPLACE FUNCTION trellis.find_view(target regclass) RETURNS trellis.view
LANGUAGE plpgsql STABLE AS $$
DECLARE
  found_view trellis.view;
BEGIN
  SELECT * INTO found_view FROM trellis.view AS v
  WHERE v.target OPERATOR(pg_catalog.=) find_view.target OR v.live_view OPERATOR(pg_catalog.=) find_view.target;
  IF NOT FOUND THEN
    RAISE undefined_object USING
      MESSAGE = pg_catalog.format('%s is not a maintained view', target),
      HINT = 'trellis.status lists the maintained views.';
  END IF;
  RETURN found_view;
END $$;

-- The state that keeps a view from applying changes, or NULL if it can.
CREATE OR REPLACE FUNCTION trellis.hindrance(v trellis.view) RETURNS trellis.view_state
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN CASE
    WHEN v.detached THEN 'detached'::trellis.view_state
    WHEN v.error IS NOT NULL THEN 'stopped'
    WHEN v.paused THEN 'paused'
    WHEN NOT v.built OR v.successor IS NOT NULL THEN 'building'
  END;
END $$;

-- Whether the view's pages may run side by side.
CREATE OR REPLACE FUNCTION trellis.is_parallel(v trellis.view) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN v.concurrent AND v.workers > 1 AND NOT v.live;

CREATE OR REPLACE FUNCTION trellis.find_source(v trellis.view, relation regclass) RETURNS trellis.source
LANGUAGE plpgsql STABLE AS $$
DECLARE
  found_source trellis.source;
BEGIN
  SELECT s.* INTO found_source
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
  WHERE s.view = v.id AND c.relation = find_source.relation;
  IF NOT FOUND THEN
    RAISE undefined_object USING MESSAGE = format('%s does not read %s', v.target, relation);
  END IF;
  RETURN found_source;
END $$;

-- The time that a view shows in place of now().
CREATE OR REPLACE FUNCTION trellis.clock(home name) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT p.clock FROM trellis.view AS v JOIN trellis.progress AS p ON p.view = v.id WHERE v.home = clock.home);
$file$;

EXECUTE $file$
-- How errors are raised and answered.

-- Our own codes:
--   TR001  stops the view
--   TR002  rolls back a block on purpose, and is caught by that block
--   TR003  a page would cost more than a build; the message says why

-- How to answer an error: transient ones are retried, a costly page gives way to a build, structural
-- ones stop the view, and any other is blamed on a row. That includes a failed ASSERT, which WHEN OTHERS
-- does not catch: a handler of bad rows says WHEN OTHERS OR assert_failure.
CREATE OR REPLACE FUNCTION trellis.failure(code text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
  WHEN left(code, 2) IN ('08', '25', '40', '53', '57', '58', '72') OR code IN ('55P03', '55006') THEN 'transient'
  WHEN code = 'TR003' THEN 'costly'
  WHEN code = '42601' THEN 'row'  -- text that is no tsquery or jsonpath is a syntax error
  WHEN left(code, 2) IN ('28', '2B', '3F', '42', '55', 'TR') OR code IN ('XX001', 'XX002') THEN 'structural'
  ELSE 'row'
END;

-- Raises the error that stops a view.
CREATE OR REPLACE FUNCTION trellis.stop(reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE USING ERRCODE = 'TR001', MESSAGE = reason;
END $$;
$file$;

EXECUTE $file$
-- The locks of maintenance. None is advisory, as any role that can connect could take that one.

-- Makes installs, uninstalls and switches take turns, until this transaction ends. Format 1's
-- scripts take an advisory lock of their own first, and then come here through the routines that they call.
CREATE OR REPLACE FUNCTION trellis.queue_install() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  LOCK trellis.install_queue IN EXCLUSIVE MODE;
END $$;

-- Takes that turn only if it is free.
CREATE OR REPLACE FUNCTION trellis.try_queue_install() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  LOCK trellis.install_queue IN EXCLUSIVE MODE NOWAIT;
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- Whether nobody has the lock row to itself or is in line for that; with wait, once that is so. It keeps no lock.
CREATE OR REPLACE FUNCTION trellis.pass_line(view_id integer, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF wait THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE;
  ELSE
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE SKIP LOCKED;
  END IF;
  RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
EXCEPTION WHEN SQLSTATE 'TR002' THEN
  RETURN FOUND;
END $$;

-- Locks the view's lock row, FOR UPDATE or shared, and keeps its permit for the guard on the
-- target. Without wait it returns false at once when the row is taken.
--
-- PostgreSQL lets a shared row lock pass a waiting FOR UPDATE, so overlapping pages could keep that out for ever.
-- So pages share the row FOR KEY SHARE, and whoever wants it alone first gets in line with
-- FOR NO KEY UPDATE. The running pages do not conflict with that, but trellis.pass_line keeps new ones out.
CREATE OR REPLACE FUNCTION trellis.take_lock_row(view_id integer, exclusive boolean, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  taken uuid;
BEGIN
  IF exclusive THEN
    SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR UPDATE SKIP LOCKED;
    IF wait AND NOT FOUND THEN
      PERFORM FROM trellis.lock_row WHERE view = view_id FOR NO KEY UPDATE;
      SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR UPDATE;
    END IF;
  ELSIF NOT trellis.pass_line(view_id, wait) THEN
    RETURN false;
  ELSIF wait THEN
    SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR KEY SHARE;
  ELSE
    SELECT permit INTO taken FROM trellis.lock_row WHERE view = view_id FOR KEY SHARE SKIP LOCKED;
  END IF;
  RETURN FOUND AND set_config('trellis.permits', concat(current_setting('trellis.permits', true), taken), true) IS NOT NULL;
END $$;

-- Takes the view's lock row, and lets this transaction write the target.
CREATE OR REPLACE FUNCTION trellis.lock_view(view_id integer, exclusive boolean, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
    RAISE invalid_transaction_state USING MESSAGE = 'maintenance must run at READ COMMITTED';
  END IF;
  RETURN trellis.take_lock_row(view_id, exclusive, wait) AND set_config('trellis.maintaining', 'on', true) = 'on';
END $$;

-- Locks what a reader of the sources needs, and the target. Waiting for one table while
-- holding another would deadlock a user's TRUNCATE of both, so this fails instead. The lock
-- on the logs keeps their slots from being retired under the reader's snapshot.
CREATE OR REPLACE FUNCTION trellis.lock_sources(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  EXECUTE format('LOCK %I.target IN ACCESS SHARE MODE NOWAIT', v.home);
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('LOCK %s, trellis_log.%I IN ACCESS SHARE MODE NOWAIT',
      trellis.hidden(v, s.label, 'source'), s.stem || '_log');
  END LOOP;
END $$;
$file$;

EXECUTE $file$
-- Changes of a view's state. Once a view is registered, only these routines change whether it
-- is built, paused, stopped or detached, and which table it writes.

-- Has the next step build the view. The caller has made sure that no build is running.
CREATE OR REPLACE FUNCTION trellis.mark_unbuilt(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET built = false, build_reason = reason WHERE id = view_id;
  DELETE FROM trellis.cut WHERE top = view_id;
END $$;

-- The same, after waiting for whatever is writing the view.
CREATE OR REPLACE FUNCTION trellis.require_build(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  PERFORM trellis.mark_unbuilt(view_id, reason);
END $$;

-- Has a build take the place of a page that would have cost more, and keeps count of that.
CREATE OR REPLACE FUNCTION trellis.mark_costly(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET builds_for_cost = builds_for_cost + 1, cost_reason = reason WHERE id = view_id AND built;
  IF FOUND THEN
    PERFORM trellis.mark_unbuilt(view_id, reason);
  END IF;
END $$;

-- Records a build that read the sources in this snapshot, before this transaction wrote any of them.
CREATE OR REPLACE FUNCTION trellis.mark_built(view_id integer, snapshot pg_snapshot) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  applied constant pg_snapshot := trellis.without_self(snapshot);
BEGIN
  UPDATE trellis.progress SET drained = applied, sealed = applied, shown = NULL, interrupted_at = NULL, interruption = NULL, outlasts = false
  WHERE view = view_id;
  UPDATE trellis.view SET built = true, build_reason = NULL, littered = false WHERE id = view_id;
END $$;

-- Records whether a truncate has left J rows that count nothing.
CREATE OR REPLACE FUNCTION trellis.mark_littered(view_id integer, is_littered boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET littered = is_littered WHERE id = view_id AND littered <> is_littered;
END $$;

CREATE OR REPLACE FUNCTION trellis.mark_paused(view_id integer, is_paused boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET paused = is_paused WHERE id = view_id;
END $$;

-- Stops the view, and says so. An error that came of its hidden objects being replaced since v was read stops nothing.
CREATE OR REPLACE FUNCTION trellis.mark_stopped(v trellis.view, reason text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET error = reason WHERE id = v.id AND revision = v.revision;
  RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION trellis.clear_error(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET error = NULL WHERE id = view_id;
END $$;

-- Records that some of the view's hidden objects were replaced, which may fail a step that is running.
CREATE OR REPLACE FUNCTION trellis.mark_revised(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET revision = revision + 1 WHERE id = view_id;
END $$;

-- Records that the view's hidden objects are gone.
CREATE OR REPLACE FUNCTION trellis.mark_detached(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET detached = true, built = false, error = NULL, successor = NULL, awaited = NULL, revision = revision + 1
  WHERE id = view_id;
  DELETE FROM trellis.cut WHERE top = view_id;
END $$;

-- Records that the view has hidden objects, all empty, and which tables they are for.
CREATE OR REPLACE FUNCTION trellis.mark_installed(view_id integer, its_target regclass, its_successor regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET target = its_target, successor = its_successor, detached = false, built = false, build_reason = NULL
  WHERE id = view_id;
  INSERT INTO trellis.lock_row VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.fence VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.progress VALUES (view_id) ON CONFLICT (view) DO UPDATE SET drained = NULL, sealed = NULL, clock = NULL;
END $$;

-- Records the virtual transactions that the view's switch waits for.
CREATE OR REPLACE FUNCTION trellis.mark_awaiting(view_id integer, transactions text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET awaited = transactions WHERE id = view_id;
END $$;

-- Records that the successor has become the target.
CREATE OR REPLACE FUNCTION trellis.mark_switched(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET target = successor, successor = NULL, awaited = NULL WHERE id = view_id;
END $$;
$file$;

EXECUTE $file$
-- The guard on a target. It has two parts:
--
--   trellis_refuse_edit      refuses INSERT, UPDATE and DELETE. Like any ordinary trigger it can be passed,
--                            which test cleaners and loaders of seeds rely on.
--   trellis_note_edit(_row)  notes a TRUNCATE, and whatever else passed. The audit answers that with a build,
--                            and does the same if these triggers were off for a while.

CREATE OR REPLACE FUNCTION trellis.refuse_edit() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE object_not_in_prerequisite_state USING
    MESSAGE = format('%s is a maintained view and cannot be written to', TG_RELID::regclass),
    HINT = 'Write to the tables that it reads.';
END $$;

-- Anyone can set trellis.maintaining, but only whoever may take the view's lock row can know its permit.
CREATE OR REPLACE FUNCTION trellis.note_edit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  IF EXISTS (
    SELECT FROM trellis.view AS v JOIN trellis.lock_row AS l ON l.view = v.id
    WHERE TG_RELID IN (v.target, v.successor) AND strpos(current_setting('trellis.permits', true), l.permit::text) > 0
  ) THEN
    RETURN NULL;
  END IF;
  INSERT INTO trellis.edit (relation) VALUES (TG_RELID) ON CONFLICT DO NOTHING;
  -- A subscriber may receive the target and never drain, so this note replaces earlier ones. With an older snapshot that could fail.
  IF FOUND AND current_setting('transaction_isolation') = 'read committed' THEN
    DELETE FROM trellis.edit WHERE (relation, xid) IN (
      SELECT relation, xid FROM trellis.edit WHERE relation = TG_RELID AND xid <> pg_current_xact_id() FOR UPDATE SKIP LOCKED);
  END IF;
  RETURN NULL;
END $$;

-- Whether a relation is a target that an install made.
CREATE OR REPLACE FUNCTION trellis.is_target(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgfoid = 'trellis.refuse_edit()'::regprocedure);

-- Changes whenever a trigger that notes edits is dropped, replaced, disabled or enabled.
CREATE OR REPLACE FUNCTION trellis.guard_state(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT concat_ws(':', oid, xmin, tgenabled) FROM pg_trigger
    WHERE tgrelid = relation AND tgname IN ('trellis_note_edit', 'trellis_note_edit_row') ORDER BY tgname);
END $$;

-- Puts the guard on a table, or mends it. A refusing trigger that was disabled stays so, as a load may be under way.
CREATE OR REPLACE FUNCTION trellis.guard_target(target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = 'trellis_refuse_edit' AND tgenabled = 'D') THEN
    EXECUTE format($sql$
      CREATE OR REPLACE TRIGGER trellis_refuse_edit BEFORE INSERT OR UPDATE OR DELETE ON %s
      WHEN (current_setting('trellis.maintaining', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION trellis.refuse_edit()$sql$, target);
  END IF;
  -- A subscription fires only row triggers.
  EXECUTE format($sql$
    CREATE OR REPLACE TRIGGER trellis_note_edit BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s EXECUTE FUNCTION trellis.note_edit();
    CREATE OR REPLACE TRIGGER trellis_note_edit_row AFTER INSERT OR UPDATE OR DELETE ON %1$s FOR EACH ROW
    WHEN (current_setting('trellis.maintaining', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION trellis.note_edit();
    ALTER TABLE %1$s ENABLE ALWAYS TRIGGER trellis_note_edit, ENABLE REPLICA TRIGGER trellis_note_edit_row$sql$, target);
  DELETE FROM trellis.guard WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relation);
  DELETE FROM trellis.edit WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relation);
  INSERT INTO trellis.guard VALUES (target, trellis.guard_state(target)) ON CONFLICT (relation) DO UPDATE SET triggers = excluded.triggers;
END $$;

-- Whether anything but maintenance may have written the table that the view writes.
CREATE OR REPLACE FUNCTION trellis.is_edited(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  written constant regclass := coalesce(v.successor, v.target);
BEGIN
  RETURN EXISTS (SELECT FROM trellis.edit WHERE relation = written)
    OR trellis.guard_state(written) IS DISTINCT FROM (SELECT triggers FROM trellis.guard WHERE relation = written);
END $$;

-- Answers an edit with a build, and says whether there was one. An edit that commits later leaves a note of its own.
CREATE OR REPLACE FUNCTION trellis.audit_guard(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  written constant regclass := coalesce(v.successor, v.target);
  recorded text;
BEGIN
  IF NOT trellis.is_edited(v) THEN
    RETURN false;
  END IF;
  PERFORM trellis.lock_view(v.id, exclusive => true, wait => true);
  SELECT triggers INTO recorded FROM trellis.guard WHERE relation = written;
  IF recorded IS DISTINCT FROM trellis.guard_state(written) THEN
    PERFORM trellis.guard_target(written);
    PERFORM trellis.mark_unbuilt(id, 'the triggers of its table were disabled or changed')
    FROM trellis.view WHERE id = v.id AND built AND recorded IS NOT NULL;
  END IF;
  DELETE FROM trellis.edit WHERE relation = written;
  PERFORM trellis.mark_unbuilt(id, 'its table was emptied or written to') FROM trellis.view WHERE id = v.id AND built AND FOUND;
  RETURN true;
END $$;

-- Gives a view of format 1 this guard in place of its own.
CREATE OR REPLACE FUNCTION trellis.upgrade_guard(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.guard_target(relation) FROM unnest(ARRAY[v.target, v.successor]) AS relation WHERE trellis.is_target(relation);
END $$;
$file$;

EXECUTE $file$
-- Who may use what.

CREATE OR REPLACE FUNCTION trellis.role_name(role oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- Takes away every right on some relations, routines or schemas but their owner's, whatever the default privileges gave.
CREATE OR REPLACE FUNCTION trellis.revoke_all(kind text, object text, acl aclitem[], owner oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  grantees text := (
    SELECT string_agg(DISTINCT trellis.role_name(grantee), ', ')
    FROM aclexplode(acl) WHERE grantee <> owner);
BEGIN
  IF grantees IS NOT NULL THEN
    EXECUTE format('REVOKE ALL ON %s %s FROM %s', kind, object, grantees);
  END IF;
END $$;

-- Does so for a schema and its objects, or for those whose names have a prefix. Objects with the same rights share a statement.
CREATE OR REPLACE FUNCTION trellis.make_private(schema name, prefix text DEFAULT '') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  namespace constant oid := to_regnamespace(quote_ident(schema));
  -- The catalogs of objects have no index by schema.
  objects constant oid[] := ARRAY(SELECT objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = namespace);
BEGIN
  PERFORM trellis.revoke_all('SCHEMA', quote_ident(schema), nspacl, nspowner)
  FROM pg_namespace WHERE oid = namespace AND prefix = '';
  PERFORM trellis.revoke_all('TABLE', string_agg(oid::regclass::text, ', '), relacl, relowner)
  FROM pg_class WHERE oid = ANY (objects) AND relnamespace = namespace AND relacl IS NOT NULL AND starts_with(relname, prefix)
  GROUP BY relacl, relowner;
  PERFORM trellis.revoke_all('ROUTINE', string_agg(oid::regprocedure::text, ', '), coalesce(proacl, acldefault('f', proowner)), proowner)
  FROM pg_proc WHERE oid = ANY (objects) AND pronamespace = namespace AND starts_with(proname, prefix)
  GROUP BY proacl, proowner;
END $$;
$file$;

EXECUTE $file$
-- The sequences of a log. Unlike a table, a sequence shows its present value to a transaction with an old snapshot.
--
--   orders_slot      which slot writers use; 3 once they have abandoned the log
--   orders_position  a number that each TRUNCATE raises, and that writers copy into their images
--   orders_retired   the latest transaction whose images have been emptied out of a slot
--
-- A position only has to say whether an image came before or after a TRUNCATE of its table, whose lock
-- keeps every other writer out. It is stored as a pg_lsn, but has nothing to do with the WAL.

-- The quoted name of one of a capture's objects. A stem has only letters and digits.
CREATE OR REPLACE FUNCTION trellis.log_object(stem name, suffix text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'trellis_log.' || stem::text || '_' || suffix;

-- Positions start above any WAL position, which logs of format 1 hold. The sequence
-- itself starts at 1, so one that has been reset stays below this for the audit to see.
CREATE OR REPLACE FUNCTION trellis.first_position() RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN 1::bigint << 62;

-- The caller has locked the log: reading a sequence locks it until the transaction ends, and whatever drops both takes the log first.
CREATE OR REPLACE FUNCTION trellis.log_sequence(stem name, suffix text) RETURNS bigint
LANGUAGE sql
RETURN coalesce(pg_sequence_last_value(to_regclass(trellis.log_object(stem, suffix))), 0);

-- Sets one in a way that a rollback undoes, as RESTART gives it new storage.
CREATE OR REPLACE FUNCTION trellis.restart_sequence(stem name, suffix text, value bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER SEQUENCE %s RESTART', trellis.log_object(stem, suffix));
  PERFORM setval(trellis.log_object(stem, suffix), value) WHERE value IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION trellis.next_position(stem name) RETURNS pg_lsn
LANGUAGE sql
RETURN pg_lsn(nextval(trellis.log_object(stem, 'position')));

CREATE OR REPLACE FUNCTION trellis.active_slot(stem name) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
  IF to_regclass(trellis.log_object(stem, 'log')) IS NOT NULL THEN
    EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', trellis.log_object(stem, 'log'));
  END IF;
  RETURN trellis.log_sequence(stem, 'slot');
END $$;

CREATE OR REPLACE FUNCTION trellis.is_abandoned(stem name) RETURNS boolean
LANGUAGE sql
RETURN trellis.active_slot(stem) = 3;

-- Whether this transaction may point writers at another slot. No writer, reader or dump conflicts with this lock.
CREATE OR REPLACE FUNCTION trellis.try_lock_slots(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE NOWAIT', trellis.log_object(stem, 'log'));
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- Has writers stop logging once the active slot is twice as large as any view allows, which
-- workers would have prevented. A sequence is not rolled back, so the audit is sure to learn of it.
CREATE OR REPLACE FUNCTION trellis.abandon_if_neglected(log_stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  bytes constant bigint := pg_table_size(to_regclass(trellis.log_object(log_stem, 'log_' || trellis.active_slot(log_stem))));
BEGIN
  IF bytes < 8 * 1024 * 1024 THEN
    RETURN;
  END IF;
  IF bytes / 2 > (SELECT max(v.max_log_bytes) FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE s.stem = log_stem) THEN
    IF trellis.try_lock_slots(log_stem) THEN
      PERFORM setval(trellis.log_object(log_stem, 'slot'), 3);
    END IF;
  END IF;
END $$;
$file$;

EXECUTE $file$
-- The statements by which trigger functions append to a log. A row of the log is
-- one image, or a pack: up to 1,000 images of one sign, with an array per column.
-- A pack costs a writer a fraction of the heap rows and index entries that it replaces.

CREATE OR REPLACE FUNCTION trellis.pack_column(logged name) RETURNS name
LANGUAGE sql IMMUTABLE
RETURN 'p' || substr(logged, 2);

-- The numbers of the table's columns that an anchor reads, in order.
CREATE OR REPLACE FUNCTION trellis.read_columns(anchor regclass) RETURNS smallint[]
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN ARRAY(
    SELECT d.refobjsubid FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
    WHERE r.ev_class = anchor AND d.refclassid = 'pg_class'::regclass AND d.refobjsubid <> 0 ORDER BY 1);
END $$;

CREATE OR REPLACE FUNCTION trellis.logged_columns(stem name) RETURNS trellis.logged_column[]
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  anchor constant regclass := trellis.log_object(stem, 'anchor');
  log constant regclass := trellis.log_object(stem, 'log');
BEGIN
  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = anchor) THEN
    RAISE undefined_object USING MESSAGE = 'capture was set up after this transaction took its snapshot';
  END IF;
  RETURN ARRAY(
    SELECT (a.name, CASE WHEN a.attnum > 0 THEN trellis.column_name(a.relation, a.attnum) END,
            (SELECT attname FROM pg_attribute WHERE attrelid = log AND attname = trellis.pack_column(a.name)),
            (SELECT attlen < 0 FROM pg_attribute WHERE attrelid = log AND attname = a.name))::trellis.logged_column
    FROM trellis.anchored(anchor) AS a ORDER BY a.place);
END $$;

-- Formats each logged column with pattern, and joins the results. %1 is the column's
-- name in the log, %2 its present name in the table, and %3 the name of its array.
CREATE OR REPLACE FUNCTION trellis.each_logged(columns trellis.logged_column[], pattern text, leaf_pattern text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  c trellis.logged_column;
  joined text := '';
BEGIN
  FOREACH c IN ARRAY columns LOOP
    joined := joined || format(CASE WHEN c.present IS NULL THEN leaf_pattern ELSE pattern END, c.name, c.present, trellis.pack_column(c.name));
  END LOOP;
  RETURN joined;
END $$;

-- The values of _xid, _position and _logged_at. A variable in their place would have the statement planned again for each value.
CREATE OR REPLACE FUNCTION trellis.image_header(stem name) RETURNS text
LANGUAGE sql STABLE
RETURN format('pg_current_xact_id(), pg_lsn(pg_sequence_last_value(%L)), statement_timestamp()', trellis.log_object(stem, 'position'));

-- The statement that appends images to a slot. Each image is a sign, the name of
-- a row and an optional FROM clause; leaf is the expression for the row's partition.
CREATE OR REPLACE FUNCTION trellis.log_statement(
  stem name, columns trellis.logged_column[], slot bigint, images text[], leaf text DEFAULT 'TG_RELID'
) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  selects text[];
  image text[];
BEGIN
  FOREACH image SLICE 1 IN ARRAY images LOOP
    selects := selects || format('(SELECT %s, %s%s%s)',
      trellis.image_header(stem), image[1], trellis.each_logged(columns, ', ' || image[2] || '.%2$I', ', ' || leaf), image[3]);
  END LOOP;
  RETURN format(E'INSERT INTO %s (_xid, _position, _logged_at, _n%s)\n      %s',
    trellis.log_object(stem, 'log_' || slot), trellis.each_logged(columns, ', %I', ', %I'), array_to_string(selects, E'\n      UNION ALL '));
END $$;

-- The statement that appends the rows of a transition table after the first few, in
-- packs. Wide rows go singly, so that no array comes near the limit on a value's size.
-- A compressed value is wide, as an array would hold it in full.
CREATE OR REPLACE FUNCTION trellis.pack_statement(
  stem name, columns trellis.logged_column[], slot bigint, sign text, transition text, skipped integer
) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  wide constant text := (
    SELECT string_agg(format('pg_column_size(r.%1$I) > 256 OR pg_column_compression(r.%1$I) IS NOT NULL', c.name), ' OR ')
    FROM unnest(columns) AS c WHERE c.varying);
BEGIN
  RETURN format(
    CASE WHEN wide IS NOT NULL THEN $sql$WITH wide AS (
          INSERT INTO %1$s (_xid, _position, _logged_at, _n%3$s)
          SELECT %2$s%3$s
          FROM (SELECT %6$s FROM %7$s) AS r
          WHERE %8$s)
        $sql$ ELSE '' END || $sql$INSERT INTO %1$s (_xid, _position, _logged_at, _n, _packed%4$s)
        SELECT %2$s, count(*)%5$s
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, %6$s FROM %7$s) AS r
        WHERE (%8$s) IS NOT TRUE GROUP BY pack$sql$,
    trellis.log_object(stem, 'log_' || slot), trellis.image_header(stem) || ', ' || sign,
    trellis.each_logged(columns, ', %I'), trellis.each_logged(columns, ', %3$I'), trellis.each_logged(columns, ', array_agg(%I)'),
    'true' || trellis.each_logged(columns, ', r.%2$I AS %1$I'), format('%s AS r OFFSET %s', transition, skipped), coalesce(wide, 'false'));
END $$;

-- The statements that append whole transition tables, each given with its sign.
CREATE OR REPLACE FUNCTION trellis.append_transitions(stem name, columns trellis.logged_column[], slot bigint, transitions text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  singly constant integer := 16;
  packable constant boolean := NOT EXISTS (SELECT FROM unnest(columns) AS c WHERE c.pack IS NULL);
  transition text[];
  images text[];
  packs text[];
BEGIN
  FOREACH transition SLICE 1 IN ARRAY transitions LOOP
    images := images || ARRAY[[transition[1], 'r', format(' FROM %s AS r', transition[2]) || CASE WHEN packable THEN ' LIMIT ' || singly ELSE '' END]];
    packs := packs || trellis.pack_statement(stem, columns, slot, transition[1], transition[2], singly);
  END LOOP;
  RETURN format(CASE WHEN NOT packable THEN '%s;' ELSE $sql$%s;
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = %s THEN
        %s;
      END IF;$sql$ END,
    trellis.log_statement(stem, columns, slot, images), singly * cardinality(packs), array_to_string(packs, E';\n        '));
END $$;

-- The statements that append what one event changed. An old and a new image that are
-- the same bit for bit cancel, whichever rows they belong to. Pairing them off costs
-- a join, so a statement does so only if its first pair is such a one.
CREATE OR REPLACE FUNCTION trellis.append_event(stem name, columns trellis.logged_column[], slot bigint, event text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN CASE event
    WHEN 'insert' THEN trellis.append_transitions(stem, columns, slot, '{{1,new_rows}}')
    WHEN 'delete' THEN trellis.append_transitions(stem, columns, slot, '{{-1,old_rows}}')
    WHEN 'update' THEN format($sql$IF EXISTS (
      SELECT FROM (SELECT %1$s FROM old_rows AS r LIMIT 1) AS o, (SELECT %1$s FROM new_rows AS r LIMIT 1) AS n
      WHERE %2$s
    ) THEN
      IF EXISTS (SELECT FROM old_rows OFFSET 1) THEN
        WITH pairs AS (
          SELECT %3$s FROM (SELECT row_number() OVER () AS place, %1$s FROM old_rows AS r) AS o
            FULL JOIN (SELECT row_number() OVER () AS place, %1$s FROM new_rows AS r) AS n USING (place)
          WHERE NOT (%2$s))
        INSERT INTO %4$s (_xid, _position, _logged_at, _n%5$s)
        SELECT %8$s, image.*
        FROM pairs, LATERAL (VALUES (-1%6$s), (1%5$s)) AS image;
      END IF;
    ELSE
      %7$s
    END IF;$sql$,
      'true' || trellis.each_logged(columns, ', r.%2$I AS %1$I'),
      'true' || trellis.each_logged(columns, ' AND record_image_eq(ROW(o.%1$I), ROW(n.%1$I))'),
      'true' || trellis.each_logged(columns, ', o.%1$I AS %3$I, n.%1$I'),
      trellis.log_object(stem, 'log_' || slot), trellis.each_logged(columns, ', %I'), trellis.each_logged(columns, ', %3$I'),
      trellis.append_transitions(stem, columns, slot, '{{-1,old_rows},{1,new_rows}}'), trellis.image_header(stem))
    WHEN 'row' THEN format($sql$IF TG_OP = 'INSERT' THEN
      %s;
    ELSIF TG_OP = 'DELETE' THEN
      %s;
    ELSIF NOT (true%s) THEN
      %s;
    END IF;$sql$,
      trellis.log_statement(stem, columns, slot, '{{1,NEW,""}}'), trellis.log_statement(stem, columns, slot, '{{-1,OLD,""}}'),
      trellis.each_logged(columns, ' AND record_image_eq(ROW(OLD.%2$I), ROW(NEW.%2$I))'),
      trellis.log_statement(stem, columns, slot, '{{-1,OLD,""},{1,NEW,""}}'))
  END;
END $$;

-- The statement that a trigger runs once a column has been renamed, with OLD, NEW and TG_RELID as its parameters.
CREATE OR REPLACE FUNCTION trellis.renamed_statement(stem name, level text, operation text) RETURNS text
LANGUAGE sql
RETURN trellis.log_statement(stem, trellis.logged_columns(stem), trellis.active_slot(stem),
  (CASE level WHEN 'ROW' THEN ARRAY[['-1', '($1)', ''], ['1', '($2)', '']]
              ELSE ARRAY[['-1', 'r', ' FROM old_rows AS r'], ['1', 'r', ' FROM new_rows AS r']] END
  )[CASE operation WHEN 'INSERT' THEN 2 ELSE 1 END : CASE operation WHEN 'DELETE' THEN 1 ELSE 2 END],
  leaf => '$3');

-- The statement that appends every row of a table or a leaf.
CREATE OR REPLACE FUNCTION trellis.copy_statement(stem name, relation regclass) RETURNS text
LANGUAGE sql
RETURN trellis.log_statement(stem, trellis.logged_columns(stem), trellis.active_slot(stem),
  ARRAY[['1', 'r', format(' FROM ONLY %s AS r', relation)]], leaf => 'r.tableoid');
$file$;

EXECUTE $file$
-- Capture. The views that read a table share one set of triggers and one log, so
-- these are put together at install from the columns that the views' anchors read.
-- For a table orders, trellis_log holds:
--
--   orders_anchor         a plain view of the columns logged, which the triggers depend on
--   orders_table()        the table, under whatever name it has
--   orders_log            the parent of the slots orders_log_0, _1 and _2
--   orders_slot ...       the log's sequences
--   orders_insert() ...   the trigger functions
--   orders_probe()        how many images the log has between two snapshots
--
-- None of them holds an OID or a column's number, so a dump of them is the same from any database.

-- Whether the columns that an anchor reads still have these names, and the table no children. It is marked
-- IMMUTABLE so that a trigger function asks once per plan: a plan that holds a table's
-- OID as a constant is thrown away when that table is altered.
CREATE OR REPLACE FUNCTION trellis.is_unaltered(relation regclass, anchor regclass, names text[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  attnums constant smallint[] := trellis.read_columns(anchor);
BEGIN
  IF trellis.has_children(relation) THEN
    RETURN false;
  ELSIF attnums <> '{}' THEN
    RETURN names = ARRAY(SELECT trellis.column_name(relation, attnum) FROM unnest(attnums) AS attnum WHERE attnum > 0);
  END IF;
  -- This snapshot is older than the anchor. The names were right when that was made, and are if nothing has touched them since the snapshot.
  RETURN names <@ ARRAY(SELECT attname::text COLLATE "default" FROM pg_attribute WHERE attrelid = relation AND xmax = 0);
END $$;

-- Marks a table or a leaf as emptied, then logs whatever it holds: another TRUNCATE trigger may have put rows back.
CREATE OR REPLACE FUNCTION trellis.log_restart(stem name, relation regclass, leaf oid) RETURNS void
LANGUAGE plpgsql SET row_security = off AS $$
BEGIN
  INSERT INTO trellis.marker (stem, leaf, position) VALUES (stem, leaf, trellis.next_position(stem));
  IF pg_relation_size(relation) = 0 THEN
    RETURN;
  END IF;
  BEGIN
    EXECUTE trellis.copy_statement(stem, relation);
  EXCEPTION WHEN OTHERS THEN
    INSERT INTO trellis.marker (stem, gap) VALUES (stem, format('%s could not be read: %s', relation, SQLERRM));
  END;
END $$;

-- Statement triggers are the cheapest, but miss writes that go through a parent or straight to a partition.
CREATE OR REPLACE FUNCTION trellis.is_captured_by_row(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind = 'p') OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation);

-- The setting in which a session counts its writes to a live view's source that have begun and are not
-- logged yet. A rollback, also to a savepoint, takes back the count along with the writes.
--
-- Where capture is by statement, a BEFORE trigger counts each one. Elsewhere the WHEN clause of the AFTER trigger does, as that is
-- evaluated as soon as a row is written or a table emptied. The function that logs the write takes it off again. A count that is
-- left too high, as by a plain table's writes under the replica role, only has the rest of the transaction's live reads run the query.
CREATE OR REPLACE FUNCTION trellis.unlogged_writes(stem name) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'trellis.writing_' || stem::text;

-- The expression that adds to that count, or NULL where no live view needs it. It runs under the writer's search_path.
CREATE OR REPLACE FUNCTION trellis.count_write(c trellis.capture, step integer) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN c.live THEN format(
  $sql$pg_catalog.set_config(%1$L, pg_catalog.int8pl(CASE WHEN pg_catalog.textne(pg_catalog.current_setting(%1$L, true), '')
    THEN pg_catalog.current_setting(%1$L)::bigint ELSE 0 END, %2$s)::pg_catalog.text, true)$sql$, trellis.unlogged_writes(c.stem), step) END;

-- The body of a trigger function: static statements for each slot, and a dynamic one
-- for when the table has been altered since. It never fails a write: what it cannot
-- log it marks as a gap.
CREATE OR REPLACE FUNCTION trellis.capture_body(c trellis.capture, columns trellis.logged_column[], event text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN format($body$
DECLARE
  slot constant bigint := CASE
    -- Never true. It keeps the table in this expression's plan, which ALTER TABLE therefore ends.
    WHEN num_nulls(TG_RELID, %2$s()) > 0 THEN NULL
    WHEN trellis.is_unaltered(%2$s(), %3$L, %4$L) THEN pg_sequence_last_value(%5$L)
  END;
  started constant timestamptz := clock_timestamp();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    %6$s
  ELSIF slot = 1 THEN
    %7$s
  ELSIF slot = 2 THEN
    %8$s
  ELSIF NOT trellis.is_abandoned(%1$L) THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%1$L, TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement(%1$L, TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%1$L, 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- Once in 10 ms spent logging, whatever the size of a statement or a row.
  IF date_bin('10 ms', clock_timestamp(), to_timestamp(0)) > started THEN
    PERFORM trellis.abandon_if_neglected(%1$L);
  END IF;%9$s
  RETURN NULL;
END$body$,
    c.stem, trellis.log_object(c.stem, 'table'), trellis.log_object(c.stem, 'anchor'),
    ARRAY(SELECT present FROM unnest(columns) WHERE present IS NOT NULL), trellis.log_object(c.stem, 'slot'),
    trellis.append_event(c.stem, columns, 0, event), trellis.append_event(c.stem, columns, 1, event),
    trellis.append_event(c.stem, columns, 2, event),
    CASE WHEN event <> 'row' OR trellis.is_captured_by_row(c.relation) THEN E'\n  logged := ' || trellis.count_write(c, -1) || ';' END);
END $$;

-- A leaf's trigger has an argument, and outlives the leaf's DETACH until the next audit.
CREATE OR REPLACE FUNCTION trellis.truncate_body(c trellis.capture) RETURNS text
LANGUAGE sql STABLE
RETURN format($body$
BEGIN
  IF TG_NARGS = 0 THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, 0);
  ELSIF %2$s() IN (SELECT relid FROM pg_partition_ancestors(TG_RELID)) THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, TG_RELID);
  END IF;%3$s
  RETURN NULL;
END$body$, c.stem, trellis.log_object(c.stem, 'table'), E'\n  PERFORM ' || trellis.count_write(c, -1) || ';');

-- The table and its partitions at every level.
CREATE OR REPLACE FUNCTION trellis.members(relation regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    WITH RECURSIVE tree (member) AS (
      SELECT relation::oid UNION ALL SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
    SELECT member FROM tree ORDER BY 1);
END $$;

-- The roles that can add a partition. That gives it a copy of the row trigger, for which they need the right to execute its function.
CREATE OR REPLACE FUNCTION trellis.partitioners(relation regclass) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  members constant oid[] := trellis.members(relation);
BEGIN
  RETURN ARRAY(SELECT DISTINCT relowner FROM pg_class WHERE oid = ANY (members) AND relkind = 'p' ORDER BY 1);
END $$;

-- Makes or replaces the trigger functions, with the columns' present names. A plan
-- is kept from the first statement, so with JIT one huge write would slow all later ones.
CREATE OR REPLACE FUNCTION trellis.write_capture_functions(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
  columns constant trellis.logged_column[] := trellis.logged_columns(c.stem);
  event text;
  owner regrole;
BEGIN
  c.columns := trellis.column_state(c);
  c.column_versions := trellis.column_versions(c);
  c.owners := trellis.partitioners(c.relation);
  FOREACH event IN ARRAY CASE WHEN trellis.is_captured_by_row(c.relation) THEN '{row,truncate}' ELSE '{insert,update,delete,row,truncate}'::text[] END LOOP
    EXECUTE format(
      'CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS %L',
      trellis.log_object(c.stem, event), CASE event WHEN 'truncate' THEN trellis.truncate_body(c) ELSE trellis.capture_body(c, columns, event) END);
  END LOOP;
  IF c.live AND NOT trellis.is_captured_by_row(c.relation) THEN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', trellis.log_object(c.stem, 'begin'), format($body$
DECLARE
  unlogged constant pg_catalog.text := %s;
BEGIN
  RETURN NULL;
END$body$, trellis.count_write(c, 1)));
  END IF;
  PERFORM trellis.make_private('trellis_log', c.stem || '_');
  FOREACH owner IN ARRAY c.owners LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', trellis.log_object(c.stem, 'row'), owner);
  END LOOP;
  UPDATE trellis.capture
  SET functions = trellis.function_state(c), columns = c.columns, column_versions = c.column_versions, owners = c.owners, live = c.live
  WHERE stem = c.stem;
END $$;

-- Makes one trigger. Its WHEN clause ties it to the anchor, so that DROP … CASCADE takes it along.
-- A constant of the anchor's row type would do that too, but makes PostgreSQL refuse ALTER DOMAIN for a column that is read.
CREATE OR REPLACE FUNCTION trellis.create_trigger(
  c trellis.capture, relation regclass, event text, timing text, options text, mode text,
  condition text DEFAULT '', argument text DEFAULT ''
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  name constant name := 'trellis_' || c.stem || '_' || event;
BEGIN
  EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s WHEN (%L::regclass IS NOT NULL%s%s) EXECUTE FUNCTION %s(%s)',
    name, timing, relation, options, trellis.log_object(c.stem, 'anchor'), condition,
    CASE WHEN c.live AND trellis.is_captured_by_row(c.relation) THEN ' AND ' || trellis.count_write(c, 1) || ' IS NOT NULL' END,
    trellis.log_object(c.stem, event), argument);
  IF mode <> '' THEN
    EXECUTE format('ALTER TABLE %s ENABLE %s TRIGGER %I', relation, mode, name);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.watch_leaf(c trellis.capture, leaf regclass) RETURNS void
LANGUAGE sql
RETURN trellis.create_trigger(c, leaf, 'truncate', 'TRUNCATE', '', 'ALWAYS', argument => 'leaf');

-- Rows that a subscription applies fire no statement trigger, so they take the row trigger. Exactly one of the two kinds fires for any write.
CREATE OR REPLACE FUNCTION trellis.create_triggers(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.is_captured_by_row(c.relation) THEN
    PERFORM trellis.create_trigger(c, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'ALWAYS');
  ELSE
    PERFORM trellis.create_trigger(c, c.relation, 'insert', 'INSERT', 'REFERENCING NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c, c.relation, 'update', 'UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c, c.relation, 'delete', 'DELETE', 'REFERENCING OLD TABLE old_rows', '');
    PERFORM trellis.create_trigger(c, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'REPLICA',
      condition => ' AND current_setting(''session_replication_role'') = ''replica''');
    IF c.live THEN
      EXECUTE format('CREATE TRIGGER %1$I BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %2$s EXECUTE FUNCTION %3$s(); '
        'ALTER TABLE %2$s ENABLE ALWAYS TRIGGER %1$I',
        'trellis_' || c.stem || '_begin', c.relation, trellis.log_object(c.stem, 'begin'));
    END IF;
  END IF;
  IF (SELECT relkind = 'p' FROM pg_class WHERE oid = c.relation) THEN
    PERFORM trellis.watch_leaf(c, leaf) FROM unnest(trellis.leaves(c.relation)) AS leaf;
  ELSE
    PERFORM trellis.create_trigger(c, c.relation, 'truncate', 'TRUNCATE', '', 'ALWAYS');
  END IF;
END $$;
$file$;

EXECUTE $file$
-- The state of a capture in the catalogs, which the audit compares with what it left there. The parts tell what
-- has changed. The stamp tells only whether anything has, and is cheap enough for every step and every live read.

-- Changes whenever one of our triggers on the table is dropped, replaced, disabled
-- or enabled, with any logical restore, and when the table gains or loses a parent.
CREATE OR REPLACE FUNCTION trellis.trigger_state(stem name, relation oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN concat_ws(' ', relation,
    (SELECT string_agg(concat_ws(':', oid, xmin, tgenabled), ',' ORDER BY tgname)
     FROM pg_trigger WHERE tgrelid = relation AND starts_with(tgname, 'trellis_' || stem || '_')),
    (SELECT max(xmin::text) FROM pg_inherits WHERE inhrelid = relation));
END $$;

CREATE OR REPLACE FUNCTION trellis.trigger_functions(stem name) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT routine FROM unnest('{begin,insert,update,delete,row,truncate}'::text[]) AS event,
      to_regprocedure(trellis.log_object(stem, event) || '()') AS routine
    WHERE routine IS NOT NULL);
END $$;

CREATE OR REPLACE FUNCTION trellis.function_state(c trellis.capture) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  routines constant oid[] := trellis.trigger_functions(c.stem);
BEGIN
  RETURN (SELECT sum(hashtext(prosrc)) FROM pg_proc WHERE oid = ANY (routines));
END $$;

CREATE OR REPLACE FUNCTION trellis.column_state(c trellis.capture) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- Changes with each column's entry in the catalog.
CREATE OR REPLACE FUNCTION trellis.column_versions(c trellis.capture) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT concat(xmin, ':', attname) FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
END $$;

-- Whether the table may have gained a parent and lost it again. Writes through a parent fire none
-- of a plain table's statement triggers, and the one trace is that every column's entry is rewritten.
-- Recent servers do the same when the first column is retyped, which then costs a build.
CREATE OR REPLACE FUNCTION trellis.may_have_had_parent(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN c.column_versions <> '{}' AND NOT c.column_versions && trellis.column_versions(c) AND c.columns = trellis.column_state(c);
END $$;

CREATE OR REPLACE FUNCTION trellis.is_watched(stem name, leaf oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = leaf AND tgname = ('trellis_' || stem || '_truncate')::name);
END $$;

-- Until a leaf has its TRUNCATE trigger, its file stands in: a TRUNCATE gives it a new one.
CREATE OR REPLACE FUNCTION trellis.leaf_state(stem name, leaf oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN concat_ws(' file ', trellis.trigger_state(stem, leaf),
    (SELECT relfilenode FROM pg_class WHERE oid = leaf AND NOT trellis.is_watched(stem, leaf)));
END $$;

-- The state of each partition, in the order of trellis.leaves.
CREATE OR REPLACE FUNCTION trellis.leaf_states(c trellis.capture) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT trellis.leaf_state(c.stem, leaf) FROM unnest(trellis.leaves(c.relation)) AS leaf);
END $$;

-- Whether writers are still logging, and nobody has reset the positions. The caller has locked the log.
CREATE OR REPLACE FUNCTION trellis.is_logging(stem name) RETURNS boolean
LANGUAGE sql
RETURN trellis.log_sequence(stem, 'slot') <> 3 AND trellis.log_sequence(stem, 'position') >= trellis.first_position();

-- Whether recovery has not emptied the unlogged tables. A standby cannot read them at all.
CREATE OR REPLACE FUNCTION trellis.has_survived(log_stem name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF pg_is_in_recovery() THEN
    RETURN false;
  END IF;
  RETURN EXISTS (SELECT FROM trellis.survivor WHERE stem = log_stem);
END $$;

-- Whether capture has seen every write since it was set up.
CREATE OR REPLACE FUNCTION trellis.is_intact(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  logging boolean;
BEGIN
  IF (c.triggers = trellis.trigger_state(c.stem, c.relation) AND c.functions = trellis.function_state(c)) IS NOT TRUE THEN
    RETURN false;
  END IF;
  -- Unlike trellis.is_logging, this takes the log's lock first, and only locks that the rollback of a subtransaction frees.
  EXECUTE format('SELECT s.last_value <> 3 AND p.last_value >= $1 FROM ONLY %s RIGHT JOIN %s AS s ON false, %s AS p',
    trellis.log_object(c.stem, 'log'), trellis.log_object(c.stem, 'slot'), trellis.log_object(c.stem, 'position'))
  INTO logging USING trellis.first_position();
  RETURN logging AND NOT trellis.may_have_had_parent(c)
    AND (NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves || c.relation::oid) AND relpersistence = 'u') OR trellis.has_survived(c.stem));
END $$;

-- Whether the trigger functions have the columns' present names, and the right roles may execute them.
CREATE OR REPLACE FUNCTION trellis.has_current_functions(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (c.column_versions = trellis.column_versions(c) AND c.owners = trellis.partitioners(c.relation)) IS TRUE;
END $$;

-- Whether a transaction may have run after this snapshot was taken.
CREATE OR REPLACE FUNCTION trellis.is_recent(transaction xid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (transaction::text::bigint - pg_snapshot_xmin(pg_current_snapshot())::text::bigint) & (1::bigint << 31) = 0;
END $$;

-- What one entry of a catalog adds to a stamp. PostgreSQL obeys the latest entries, whatever a query's
-- snapshot, so for a reader one that has been replaced since then (its xmax says so) counts as changed.
CREATE OR REPLACE FUNCTION trellis.entry_stamp(written_by xid, place tid, replaced_by xid, reading boolean) RETURNS integer
LANGUAGE sql STABLE
RETURN CASE WHEN reading AND replaced_by <> '0'::xid AND trellis.is_recent(replaced_by) THEN 1 ELSE hashtext(written_by::text) # hashtid(place) END;

-- The planner would scan small catalogs whole, which takes longer than all the rest.
CREATE OR REPLACE FUNCTION trellis.capture_stamp(c trellis.capture, reading boolean) RETURNS bigint
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
  stamp bigint;
BEGIN
  SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading) # facts) INTO stamp
  FROM (
    SELECT xmin, ctid, xmax, 0 AS facts FROM pg_trigger WHERE tgrelid = ANY (c.members)
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_proc WHERE oid = ANY (c.routines)
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_attribute WHERE attrelid = c.relation AND attnum > 0
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_inherits WHERE inhparent = ANY (c.members)
    UNION ALL SELECT xmin, ctid, xmax, 0 FROM pg_inherits WHERE inhrelid = c.relation
    -- A TRUNCATE rewrites this entry, and need not wake the audit. So only some of what it says counts.
    UNION ALL SELECT '0', '(0,0)', xmax, hashtext(concat(relowner, relrowsecurity, relpersistence, CASE WHEN oid = ANY (c.unwatched) THEN relfilenode END))
      FROM pg_class WHERE oid = ANY (c.members)
  ) AS entry;
  RETURN stamp;
END $$;

-- Whether nothing has happened to a capture since it was last in order. The caller has locked the log.
CREATE OR REPLACE FUNCTION trellis.is_as_stamped(c trellis.capture, reading boolean DEFAULT false) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (c.stamp = trellis.capture_stamp(c, reading) AND trellis.is_logging(c.stem) AND (NOT c.unlogged OR trellis.has_survived(c.stem))) IS TRUE;
END $$;

-- The capture with its present stamp, or with one that matches nothing unless all is in order. Being STABLE, it judges and stamps in one snapshot.
CREATE OR REPLACE FUNCTION trellis.stamped(c trellis.capture) RETURNS trellis.capture
LANGUAGE plpgsql STABLE AS $$
BEGIN
  c.members := trellis.members(c.relation);
  c.unwatched := ARRAY(SELECT leaf FROM unnest(c.leaves) AS leaf WHERE NOT trellis.is_watched(c.stem, leaf));
  c.routines := trellis.trigger_functions(c.stem);
  SELECT bool_or(relrowsecurity), bool_or(relpersistence = 'u') INTO c.row_security, c.unlogged FROM pg_class WHERE oid = ANY (c.members);
  c.stamp := CASE WHEN trellis.is_intact(c) AND trellis.has_current_functions(c) AND NOT trellis.has_children(c.relation)
    AND NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves) AND relkind = 'f') AND c.leaf_states = trellis.leaf_states(c)
    THEN trellis.capture_stamp(c, reading => false) ELSE 0 END;
  RETURN c;
END $$;

CREATE OR REPLACE FUNCTION trellis.stamp_capture(log_stem name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.capture AS c
  SET (stamp, members, unwatched, routines, row_security, unlogged) =
    (SELECT stamp, members, unwatched, routines, row_security, unlogged FROM trellis.stamped(c))
  WHERE stem = log_stem;
END $$;
$file$;

EXECUTE $file$
-- What a log holds between two snapshots.

-- The most images of a small batch.
CREATE OR REPLACE FUNCTION trellis.few() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 500;

-- How many images a log has between two snapshots. It stops counting when there are enough.
CREATE OR REPLACE FUNCTION trellis.count_changes(stem name, since pg_snapshot, until pg_snapshot, enough integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
  finished constant xid8[] := trellis.finished(since, until);
  images bigint := 0;
BEGIN
  IF finished <> '{}' OR pg_snapshot_xmax(since) < pg_snapshot_xmax(until) THEN
    EXECUTE format('SELECT trellis_log.%I($1, $2, $3, $4)', stem || '_probe') INTO images USING since, until, finished, enough;
  END IF;
  RETURN images;
END $$;

CREATE OR REPLACE FUNCTION trellis.has_changes(stem name, since pg_snapshot, until pg_snapshot) RETURNS boolean
LANGUAGE sql STABLE
RETURN trellis.count_changes(stem, since, until, enough => 1) > 0;

-- The transactions whose images are pending, apart from those between the ends of drained and of the present snapshot:
-- the ones that drained saw running and that have finished since, and this one. It is not PARALLEL SAFE,
-- which also keeps a plan for a large slot from starting workers to read a few images.
CREATE OR REPLACE FUNCTION trellis.finished_or_own(drained pg_snapshot) RETURNS xid8[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  own constant xid8 := pg_current_xact_id_if_assigned();
  finished constant xid8[] := trellis.finished(drained, pg_current_snapshot());
BEGIN
  RETURN CASE WHEN NOT pg_visible_in_snapshot(own, drained) THEN array_append(finished, own) ELSE finished END;
END $$;

-- The marker of an adopted leaf raises no floor, as writers went on beside it. A view whose last page or build
-- ran between the marker's basis and its commit may have passed over images that the copy does not have.
CREATE OR REPLACE FUNCTION trellis.markers(view_id integer, since pg_snapshot, until pg_snapshot)
RETURNS TABLE (source name, leaf oid, "position" pg_lsn, gap text, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT s.label, m.leaf, CASE WHEN m.basis IS NULL THEN m.position ELSE '0/0' END,
    CASE WHEN m.basis IS NULL OR trellis.covers(m.basis, since) THEN m.gap ELSE 'a page ran while a new partition was being read' END,
    m.logged_at
  FROM trellis.source AS s JOIN trellis.marker AS m USING (stem)
  WHERE s.view = view_id AND m.xid >= pg_snapshot_xmin(since)
    AND NOT pg_visible_in_snapshot(m.xid, since) AND pg_visible_in_snapshot(m.xid, until);
END;

CREATE OR REPLACE FUNCTION trellis.pending_markers(view_id integer) RETURNS TABLE (source name, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT m.source, m.logged_at
  FROM trellis.progress AS p,
    LATERAL (SELECT p.sealed, trellis.with_self(pg_current_snapshot()) UNION ALL
             SELECT since, until FROM trellis.segment WHERE view = p.view AND NOT segment.drained) AS undrained (since, until),
    trellis.markers(p.view, undrained.since, undrained.until) AS m
  WHERE p.view = view_id;
END;
$file$;

EXECUTE $file$
-- The shortcut past the audit. Reading the catalogs would be most of a live read's time, and much of a small page's. So each
-- view has a function quick_batch, whose plan holds the stamps of its tables as constants. PostgreSQL ends that plan when one
-- of those tables or their trigger functions is altered. It returns the pending batch if all is in order.
-- Otherwise it returns NULL or fails, and the full checks decide.
--
-- The functions named planned_… are marked IMMUTABLE, so that they run once per plan. A snapshot that is older than some DDL sees the
-- catalog's entries as replaced, and gets a stamp that matches none. That is never NULL, which could fold the tables out of the plan.

-- A table of which more can change without ending the plan has no such stamp. Nor has a target, as views over views take turns.
CREATE OR REPLACE FUNCTION trellis.planned_stamp(log_stem name) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN coalesce((
    SELECT trellis.capture_stamp(c, reading => true) FROM trellis.capture AS c JOIN pg_class AS t ON t.oid = c.relation
    WHERE stem = log_stem AND NOT (t.relhassubclass OR t.relrowsecurity OR t.relpersistence <> 'p')
      AND NOT EXISTS (SELECT FROM trellis.view WHERE c.relation IN (target, successor))), 1);
END $$;

CREATE OR REPLACE FUNCTION trellis.planned_table(anchor regclass) RETURNS regclass
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN coalesce(trellis.anchored_table(anchor), anchor);
END $$;

CREATE OR REPLACE FUNCTION trellis.planned_guard(relation regclass) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN CASE WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND xmax <> '0'::xid AND trellis.is_recent(xmax))
    THEN '' ELSE trellis.guard_state(relation) END;
END $$;

-- Formats pattern for each of a view's sources, and joins the results. %1 is the source's label, %2 its
-- log's stem, %3 the start of the names of that log's objects, and %4 the setting that counts unlogged writes.
CREATE OR REPLACE FUNCTION trellis.each_source(view_id integer, pattern text, separator text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT string_agg(format(pattern, label, stem, trellis.log_object(stem, ''), trellis.unlogged_writes(stem)), separator ORDER BY label)
    FROM trellis.source WHERE view = view_id);
END $$;

-- Expressions for the objects that have to be there, and whose replacement has to end the plan.
CREATE OR REPLACE FUNCTION trellis.shortcut_dependencies(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT string_agg(format('%L::regclass, %s', trellis.hidden(v, s.label, 'source'), trellis.each(
      CASE WHEN trellis.is_captured_by_row(c.relation) THEN '{row,truncate}'
           ELSE '{insert,update,delete,row,truncate}'::name[] || CASE WHEN v.live THEN '{begin}'::name[] END END,
      trellis.log_object(c.stem, '%s()'), ', ')), E',\n      ' ORDER BY s.label)
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) WHERE s.view = v.id);
END $$;

CREATE OR REPLACE FUNCTION trellis.shortcut_body(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN format($body$
#variable_conflict use_column
DECLARE
  batch trellis.batch;
  retired xid8;
  images bigint;
  total bigint := 0;
BEGIN
  IF current_setting('transaction_isolation') = 'serializable'%2$s
     OR NOT %1$I.pass_gates() THEN
    RETURN NULL;
  END IF;
  SELECT v.id, 'changes', '{}', p.drained, pg_current_snapshot(), false, v.page_bytes
  INTO batch.view, batch.kind, batch.sources, batch.since, batch.until, batch.concurrent, batch.page_bytes
  FROM trellis.view AS v JOIN trellis.progress AS p ON p.view = v.id
  WHERE v.home = %1$L AND v.built AND v.error IS NULL AND v.successor IS NULL AND v.live = %3$L
    AND p.sealed::text = p.drained::text AND v.target = trellis.planned_table(%4$L) AND trellis.is_as_watched(v, reading => true)
    -- An old snapshot has neither a later version's objects, nor the rows that a later TRUNCATE took away.
    AND (SELECT count(*) FROM pg_class WHERE oid = ANY (ARRAY[v.target, %5$L::regclass]) AND relfilenode = coalesce(pg_relation_filenode(oid), 0)) = 2
    AND EXISTS (SELECT FROM trellis.guard WHERE relation = v.target AND triggers = trellis.planned_guard(trellis.planned_table(%4$L)))
    AND NOT EXISTS (
      SELECT FROM trellis.capture WHERE stem = ANY (%6$L) AND (live >= v.live AND CASE stem%7$s END) IS NOT TRUE
      UNION ALL SELECT FROM trellis.marker
        WHERE stem = ANY (%6$L) AND xid >= pg_snapshot_xmin(p.drained) AND NOT pg_visible_in_snapshot(xid, p.drained)
      UNION ALL SELECT FROM trellis.floor WHERE view = v.id AND position > pg_lsn(CASE source%10$s END)
      UNION ALL SELECT FROM trellis.edit WHERE relation = v.target
      UNION ALL SELECT FROM trellis.source WHERE view = v.id AND (held > 0 OR retry_at IS NOT NULL)
      UNION ALL SELECT FROM trellis.quarantine WHERE view = v.id
      UNION ALL SELECT FROM trellis.request WHERE view = v.id)
    -- Never evaluated.
    AND CASE WHEN false THEN num_nulls(
      %8$s) = 0 ELSE true END;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  batch.finished := trellis.finished_or_own(batch.since);%9$s
  batch.small := total <= trellis.few();
  RETURN batch;
END$body$,
    v.home, trellis.each_source(v.id, $sql$
     OR coalesce(current_setting(%4$L, true), '') NOT IN ('', '0')$sql$, ''), v.live,
    format('%I.target', v.home), format('%I.%I', v.home, CASE WHEN v.live THEN 'live' ELSE 'query' END),
    ARRAY(SELECT stem FROM trellis.source WHERE view = v.id ORDER BY label),
    trellis.each_source(v.id, E'\n        WHEN %2$L THEN relation = %3$stable() AND stamp = trellis.planned_stamp(%2$L)', ''),
    trellis.shortcut_dependencies(v),
    trellis.each_source(v.id, $sql$
  images := %3$sprobe(batch.since, batch.until, batch.finished, trellis.few() + 1);
  total := total + images;
  retired := coalesce(pg_sequence_last_value('%3$sretired'), 0)::text::xid8;
  IF (pg_sequence_last_value('%3$sslot') <> 3 AND pg_sequence_last_value('%3$sposition') >= trellis.first_position()
      AND retired < pg_snapshot_xmax(batch.since) AND retired < ALL (batch.finished)) IS NOT TRUE THEN
    RETURN NULL;
  ELSIF images > 0 THEN
    batch.sources := batch.sources || %1$L::name;
  END IF;$sql$, ''),
    trellis.each_source(v.id, E'\n        WHEN %1$L THEN pg_sequence_last_value(''%3$sposition'')', ''));
END $$;

-- Makes quick_batch, and pass_gates for it, as a STABLE function cannot LOCK.
CREATE OR REPLACE FUNCTION trellis.write_shortcut(v trellis.view) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
  possible constant boolean := (SELECT NOT bool_or(whole_row OR '_leaf' = ANY (columns)) FROM trellis.source WHERE view = v.id);
  routines regprocedure[];
BEGIN
  -- The audits of two of the view's sources share no other lock, and cannot both replace a function.
  PERFORM FROM trellis.view WHERE id = v.id FOR NO KEY UPDATE;
  EXECUTE format('CREATE OR REPLACE FUNCTION %I.pass_gates() RETURNS boolean LANGUAGE plpgsql AS %L',
    v.home, format('BEGIN %s RETURN true; END', 'LOCK ' || trellis.each_source(v.id, 'ONLY %3$slog', ', ') || ' IN ROW SHARE MODE;'));
  EXECUTE format($sql$
    CREATE OR REPLACE FUNCTION %I.quick_batch() RETURNS trellis.batch LANGUAGE plpgsql STABLE
    SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '20ms' AS %L$sql$,
    v.home, CASE WHEN possible THEN trellis.shortcut_body(v) ELSE 'BEGIN RETURN NULL; END' END);
  routines := ARRAY[format('%I.pass_gates()', v.home), format('%I.quick_batch()', v.home)];
  PERFORM trellis.revoke_all('ROUTINE', oid::regprocedure::text, coalesce(proacl, acldefault('f', proowner)), proowner)
  FROM pg_proc WHERE oid = ANY (routines);
END $$;
$file$;

EXECUTE $file$
-- How a view reads the images in a log.

-- The query for the images whose transactions lie between two snapshots, with the columns of a view's anchor.
-- Starting from xmax and the transactions that have finished since keeps it cheap beside an old open one.
-- It is a pattern for format: %1 is the earlier snapshot, %2 those transactions, %3 the later snapshot,
-- and %4 gives a row for each image in a row of the log.
CREATE OR REPLACE FUNCTION trellis.images_query(stem name, anchor regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  columns constant trellis.logged_column[] := trellis.logged_columns(stem);
  attnums constant smallint[] := trellis.read_columns(trellis.log_object(stem, 'anchor'));
  own record;
  shared trellis.logged_column;
  items text := '';
  unpacked text := '';
BEGIN
  FOR own IN SELECT * FROM trellis.anchored(anchor) ORDER BY place LOOP
    shared := columns[array_position(attnums, own.attnum)];
    items := items || format(CASE WHEN shared.pack IS NULL THEN ', %1$I AS %3$I' ELSE ', coalesce(%1$I, %2$I) AS %3$I' END,
      shared.name, shared.pack, own.name);
    unpacked := unpacked || format(CASE WHEN shared.pack IS NULL THEN ', %1$I' ELSE ', %1$I, pg_catalog.unnest(%2$I) AS %2$I' END, shared.name, shared.pack);
  END LOOP;
  RETURN format($sql$
      SELECT _xid, _position, _logged_at, _n%s
      FROM (
        SELECT _xid, _position, _logged_at, _n, %%4$s%s FROM %s
        WHERE _xid >= pg_snapshot_xmax(%%1$s) AND _xid < pg_snapshot_xmax(%%3$s) AND pg_visible_in_snapshot(_xid, %%3$s) OR _xid = ANY (%%2$s)
      ) AS unpacked$sql$, replace(items, '%', '%%'), replace(unpacked, '%', '%%'), trellis.log_object(stem, 'log'));
END $$;

-- The select list and GROUP BY list that net a source's images: equal ones that differ in spelling stay apart.
CREATE OR REPLACE FUNCTION trellis.netting(s trellis.source, OUT items text, OUT groups text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT
    coalesce(string_agg(format(CASE WHEN name = ANY (s.opaque) THEN ', trellis.any_of(i.%1$I) AS %1$I' ELSE ', i.%I' END, name),
                        '' ORDER BY place), ''),
    concat_ws(', ', '()', string_agg(format('i.%I', name), ', ' ORDER BY place) FILTER (WHERE name <> ALL (s.opaque)),
              'ROW(' || nullif(trellis.each(s.loose, 'i.%I', ', '), '') || ')::text')
  FROM unnest(s.columns) WITH ORDINALITY AS c (name, place);
END;

-- The condition that a page applies the image l. One from before a TRUNCATE is refused. So is one of
-- a leaf that the audit has not adopted, and one that the copy it made of the leaf already has.
CREATE OR REPLACE FUNCTION trellis.admission(s trellis.source) RETURNS text
LANGUAGE sql STABLE
RETURN format(CASE WHEN '_leaf' <> ALL (s.columns) THEN 'l._position >= (SELECT trellis.floor_of($1.view, %L))' ELSE
  $sql$l._leaf IN (SELECT pg_catalog.unnest(leaves) FROM trellis.capture WHERE stem = %2$L)
        AND NOT EXISTS (SELECT FROM trellis.floor AS f WHERE (f.view, f.source, f.leaf) = ($1.view, %1$L, l._leaf) AND l._position < f.position)
        AND NOT EXISTS (
          SELECT FROM trellis.marker AS m WHERE (m.stem, m.leaf) = (%2$L, l._leaf) AND m.basis IS NOT NULL
            AND CASE WHEN l._xid = m.xid THEN l._position < m.position ELSE pg_visible_in_snapshot(l._xid, m.basis) END)$sql$
  END, s.label, s.stem);

-- Whether a view has all its objects for reading a log, and they are no stand-ins.
CREATE OR REPLACE FUNCTION trellis.is_connected(view_id integer, label name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  changes constant oid := to_regprocedure(trellis.hidden(v, label, 'changes') || '(trellis.batch)');
BEGIN
  RETURN to_regclass(trellis.hidden(v, label, 'applied')) IS NOT NULL AND to_regproc(trellis.hidden(v, label, 'batched')) IS NOT NULL
    AND to_regproc(format('%I.quick_batch', v.home)) IS NOT NULL
    AND EXISTS (SELECT FROM pg_proc AS p JOIN pg_language AS l ON l.oid = p.prolang WHERE p.oid = changes AND l.lanname = 'sql');
END $$;

-- Makes the objects through which a view reads one source's log. For a source orders:
--
--   orders_changes(batch)  the rows that a batch applies: logged changes above the floor, or staged rows
--   orders_batched(batch)  those staged rows; a standby cannot plan a query that names their unlogged table
--   orders_pending         the logged changes that the reader sees and that are not applied yet, its own among them
--   orders_applied         the rows that the cells stand for: the table, less what is pending or held
--
-- Stand-ins have the same columns, and do not read the log. The functions run under the view's search
-- path, so they qualify what a closer overload could stand in for.
CREATE OR REPLACE FUNCTION trellis.connect_log(view_id integer, source_label name, stand_in boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET check_function_bodies = off AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  s constant trellis.source := (SELECT s FROM trellis.source AS s WHERE view = view_id AND label = source_label);
  anchor constant regclass := trellis.hidden(v, s.label, 'source');
  staged constant text := trellis.hidden(v, s.label, 'staged');
  batched constant text := trellis.hidden(v, s.label, 'batched');
  this_view constant text := format('(SELECT id FROM trellis.view WHERE home = %L)', v.home);
  columns constant text := trellis.each(s.columns, ', %I');
  net constant record := trellis.netting(s);
  images constant text := CASE WHEN NOT stand_in THEN trellis.images_query(s.stem, anchor) END;
  progress constant text := format('FROM trellis.progress WHERE view = %s', this_view);
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION %s(trellis.batch) RETURNS SETOF %s LANGUAGE plpgsql STABLE ROWS 10 AS %L', batched, staged,
    format($body$
BEGIN
  RETURN QUERY
  SELECT * FROM %1$s AS s WHERE s._id BETWEEN $1.first_id AND $1.last_id
  UNION ALL
  SELECT * FROM %1$s AS s WHERE s.ctid BETWEEN $1.first_place AND $1.last_place;
END$body$, staged));
  PERFORM trellis.revoke_all('ROUTINE', batched, coalesce(proacl, acldefault('f', proowner)), proowner) FROM pg_proc WHERE oid = batched::regproc;

  EXECUTE format('CREATE OR REPLACE FUNCTION %s(trellis.batch) RETURNS SETOF %s LANGUAGE %s STABLE AS %L',
    trellis.hidden(v, s.label, 'changes'), staged, CASE WHEN stand_in THEN 'plpgsql' ELSE 'sql' END,
    CASE WHEN stand_in THEN $sql$BEGIN PERFORM trellis.stop('its install did not finish; install the view again'); END$sql$ ELSE format($sql$
      SELECT NULL::bigint, _n%s FROM (%s) AS l
      WHERE $1.kind = 'changes' AND %s
      UNION ALL
      SELECT * FROM %s($1) WHERE $1.kind <> 'changes'$sql$,
      columns, format(images, '$1.since', '$1.finished', '$1.until', 'generate_series(1, coalesce(_packed, 1))'), trellis.admission(s), batched) END);

  EXECUTE format('CREATE OR REPLACE VIEW %s AS ', trellis.hidden(v, s.label, 'pending')) || CASE
    WHEN stand_in THEN format('SELECT NULL::timestamptz AS _logged_at, _n%s FROM %s WHERE false', columns, staged)
    ELSE format($sql$
      SELECT _logged_at, _n%s FROM (%s) AS l
      WHERE NOT EXISTS (
        SELECT FROM trellis.segment AS g
        WHERE g.view = %s AND g.drained
          AND pg_visible_in_snapshot(l._xid, g.until) AND NOT pg_visible_in_snapshot(l._xid, g.since))$sql$,
      columns,
      format(images, format('(SELECT drained %s)', progress),
        format('(SELECT trellis.finished_or_own(drained) %s)::xid8[]', progress), '(SELECT pg_current_snapshot())',
        -- Few images are pending, as a rule. The planner expects ten rows of unnest, and a thousand of generate_series.
        'unnest(array_fill(true, ARRAY[coalesce(_packed, 1)]))'),
      this_view) END;

  EXECUTE format($sql$
    CREATE OR REPLACE VIEW %1$s AS
    SELECT sum(i._n)::integer AS _n%2$s
    FROM (SELECT -_n AS _n%3$s FROM %4$s UNION ALL SELECT -_n%3$s FROM %5$s UNION ALL SELECT 1%6$s FROM %7$s) AS i
    GROUP BY %8$s HAVING sum(i._n) <> 0$sql$,
    trellis.hidden(v, s.label, 'applied'), net.items, columns,
    trellis.hidden(v, s.label, 'pending') || CASE WHEN '_leaf' <> ALL (s.columns) THEN ''
      ELSE format(' WHERE _leaf IN (SELECT unnest(leaves) FROM trellis.capture WHERE stem = %L)', s.stem) END,
    trellis.hidden(v, s.label, 'held'),
    (SELECT string_agg(format(', %I::%s', attname, trellis.bare_type(anchor, attnum)), '' ORDER BY attnum)
     FROM pg_attribute WHERE attrelid = anchor),
    anchor, net.groups);
  PERFORM trellis.write_shortcut(v);
END $$;

CREATE OR REPLACE FUNCTION trellis.floor_of(view_id integer, source_label name) RETURNS pg_lsn
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN coalesce((SELECT position FROM trellis.floor WHERE (view, source, leaf) = (view_id, source_label, 0)), '0/0');
END $$;
$file$;

EXECUTE $file$
-- Logs: their making, and the columns they hold.

-- Returns the capture of a table, and makes its empty log if there is none. A
-- schema-only restore leaves a log without a row, which its triggers lead back to.
CREATE OR REPLACE FUNCTION trellis.open_capture(relation regclass) RETURNS trellis.capture
LANGUAGE plpgsql AS $$
DECLARE
  c trellis.capture;
  base constant text := (SELECT left(regexp_replace(lower(relname), '[^a-z0-9]+', '', 'g'), 32) FROM pg_class WHERE oid = relation);
  chosen name := 't' || base;
  attempt integer := 1;
BEGIN
  SELECT * INTO c FROM trellis.capture WHERE capture.relation = open_capture.relation;
  IF FOUND THEN
    RETURN c;
  END IF;
  IF base ~ '^[a-z]' THEN
    chosen := base;
  END IF;
  c.stem := (
    SELECT left(relname, -length('_anchor')) FROM pg_class
    WHERE relnamespace = 'trellis_log'::regnamespace AND relkind = 'v' AND trellis.anchored_table(oid) = relation
      AND NOT EXISTS (SELECT FROM trellis.capture WHERE stem || '_anchor' = relname));
  IF c.stem IS NULL THEN
    c.stem := chosen;
    WHILE to_regclass(format('trellis_log.%I', c.stem || '_log')) IS NOT NULL LOOP
      attempt := attempt + 1;
      c.stem := chosen || attempt;
    END LOOP;
    PERFORM trellis.create_log(c.stem);
  END IF;
  PERFORM trellis.create_sequences(c.stem);
  INSERT INTO trellis.capture (stem, relation) VALUES (c.stem, relation) RETURNING * INTO c;
  RETURN c;
END $$;

-- A log that a schema-only restore left has them already, without their values.
CREATE OR REPLACE FUNCTION trellis.create_sequences(stem name) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  EXECUTE format('CREATE SEQUENCE IF NOT EXISTS %s MINVALUE 0 MAXVALUE 3; CREATE SEQUENCE IF NOT EXISTS %s; CREATE SEQUENCE IF NOT EXISTS %s',
    trellis.log_object(stem, 'slot'), trellis.log_object(stem, 'position'), trellis.log_object(stem, 'retired'));
  PERFORM setval(trellis.log_object(stem, 'slot'), 0), setval(trellis.log_object(stem, 'position'), trellis.first_position());
END $$;

CREATE OR REPLACE FUNCTION trellis.create_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log constant name := stem || '_log';
  slots constant name[] := ARRAY[log || '_0', log || '_1', log || '_2'];
  slot name;
BEGIN
  EXECUTE format('CREATE TABLE trellis_log.%I (_xid xid8, _position pg_lsn, _logged_at timestamptz, _n integer, _packed integer)', log);
  -- The parent stays empty. Its index lets a plan do without sequential scans.
  EXECUTE format('CREATE INDEX ON trellis_log.%I (_xid)', log);
  FOREACH slot IN ARRAY slots LOOP
    EXECUTE format('CREATE TABLE trellis_log.%I () INHERITS (trellis_log.%I) WITH (autovacuum_enabled = off)', slot, log);
    EXECUTE format('CREATE INDEX ON trellis_log.%I (_xid)', slot);
  END LOOP;
  -- Idle workers ask this many times a second, so it keeps one plan that is right at any size.
  EXECUTE format(
    'CREATE FUNCTION trellis_log.%I(since pg_snapshot, until pg_snapshot, finished xid8[], enough integer) RETURNS bigint '
    'LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS %L',
    stem || '_probe',
    format('
#variable_conflict use_variable
DECLARE
  images bigint := 0;
BEGIN
  IF finished <> ''{}'' THEN
    SELECT coalesce(sum(coalesce(_packed, 1)), 0) INTO images FROM (SELECT * FROM (%1$s) AS l WHERE _xid = ANY (finished) LIMIT enough) AS l;
  END IF;
  RETURN images + (
    SELECT coalesce(sum(coalesce(_packed, 1)), 0) FROM (
      SELECT * FROM (%1$s) AS l
      WHERE _xid >= pg_snapshot_xmax(since) AND _xid < pg_snapshot_xmax(until) AND pg_visible_in_snapshot(_xid, until) LIMIT enough) AS l);
END', trellis.each(slots, 'SELECT _xid, _packed FROM trellis_log.%I', ' UNION ALL ')));
END $$;

-- Adds columns of its table to a log, and returns their names there. Each gets an array for packs, unless its type has none or the log is very wide.
CREATE OR REPLACE FUNCTION trellis.add_log_columns(log regclass, relation regclass, attnums smallint[]) RETURNS name[]
LANGUAGE plpgsql AS $$
DECLARE
  place integer;
  width integer;
  wanted record;
  added name;
  names name[];
  actions text[];
BEGIN
  -- Dropped columns do not count towards a name, as a restored log has none.
  SELECT coalesce(max(substring(attname FROM '^c(\d+)_')::integer), 0), max(attnum) INTO place, width FROM pg_attribute WHERE attrelid = log;
  FOR wanted IN
    SELECT attnum, trellis.bare_type(relation, attnum) AS type, trellis.bare_type(relation, attnum, packed => true) AS packed FROM unnest(attnums) AS attnum
  LOOP
    place := place + 1;
    width := width + 2;
    added := 'c' || place || '_' || trellis.column_name(relation, wanted.attnum);
    names := names || added;
    actions := actions || format('ADD %I %s', added, wanted.type);
    IF wanted.packed IS NOT NULL AND width <= 200 THEN
      actions := actions || format('ADD %1$I %2$s, ALTER %1$I SET STORAGE EXTERNAL', trellis.pack_column(added), wanted.packed);
    END IF;
  END LOOP;
  IF actions IS NOT NULL THEN
    EXECUTE format('ALTER TABLE %s %s', log, array_to_string(actions, ', '));
  END IF;
  RETURN names;
END $$;

CREATE OR REPLACE FUNCTION trellis.drop_capture(stem name) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', stem || '_anchor');
  EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE',
    trellis.each('{begin,insert,update,delete,row,truncate,probe}', 'trellis_log.' || stem || '_%s', ', '));
  EXECUTE format('DROP TABLE IF EXISTS trellis_log.%I CASCADE', stem || '_log');
  EXECUTE format('DROP SEQUENCE IF EXISTS %s', trellis.each('{slot,position,retired}', 'trellis_log.' || stem || '_%s', ', '));
  DELETE FROM trellis.marker WHERE marker.stem = drop_capture.stem;
  DELETE FROM trellis.survivor WHERE survivor.stem = drop_capture.stem;
  DELETE FROM trellis.capture WHERE capture.stem = drop_capture.stem;
END $$;

CREATE OR REPLACE FUNCTION trellis.log_bytes(stem name) RETURNS bigint
LANGUAGE sql
RETURN (SELECT sum(pg_total_relation_size(to_regclass(format('trellis_log.%I', stem || '_log_' || slot))))
        FROM generate_series(0, 2) AS slot);
$file$;

EXECUTE $file$
-- Bringing a capture into line with the views that read it. An install prepares each reader without
-- holding up a writer, and locks the table only for what is left, if anything is.

-- The anchors of the views that read a captured table, but for any that has been dropped.
CREATE OR REPLACE FUNCTION trellis.readers(stem name) RETURNS TABLE (view integer, label name, anchor regclass)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT v.id, s.label, anchor
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view, to_regclass(trellis.hidden(v, s.label, 'source')) AS anchor
  WHERE s.stem = readers.stem AND anchor IS NOT NULL;
END;

CREATE OR REPLACE FUNCTION trellis.has_live_reader(log_stem name) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE s.stem = log_stem AND v.live);
END $$;

-- The numbers of the columns that a log's readers need, in order.
CREATE OR REPLACE FUNCTION trellis.needed_columns(stem name) RETURNS smallint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT DISTINCT unnest(trellis.read_columns(r.anchor)) FROM trellis.readers(stem) AS r ORDER BY 1);
END $$;

-- Gives a log these columns of its table, and makes the anchor anew, which drops the triggers.
CREATE OR REPLACE FUNCTION trellis.anchor_log(c trellis.capture, attnums smallint[]) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  anchor constant text := trellis.log_object(c.stem, 'anchor');
  logged smallint[];
  names name[];
  missing smallint[];
  items text;
BEGIN
  SELECT array_agg(attnum), array_agg(name) INTO logged, names
  FROM trellis.anchored(to_regclass(anchor)) WHERE relation = c.relation AND attnum = ANY (attnums);
  missing := ARRAY(SELECT unnest(attnums) EXCEPT SELECT unnest(logged) ORDER BY 1);
  names := names || trellis.add_log_columns(trellis.log_object(c.stem, 'log'), c.relation, missing);
  SELECT string_agg(format('%I AS %I', trellis.column_name(c.relation, attnum), name), ', ' ORDER BY attnum) INTO items
  FROM unnest(logged || missing, names) AS wanted (attnum, name);
  EXECUTE format('DROP VIEW IF EXISTS %s CASCADE', anchor);
  EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE', trellis.each('{begin,insert,update,delete}', trellis.log_object(c.stem, '%s()'), ', '));
  EXECUTE format('CREATE VIEW %s AS SELECT %s FROM %s', anchor, items, c.relation);
  -- PostgreSQL stores this body with the table's OID and dumps it with its name. The anchor takes it along, as it does the triggers.
  EXECUTE format('CREATE FUNCTION %s() RETURNS regclass LANGUAGE sql IMMUTABLE RETURN CASE WHEN %L::regclass IS NOT NULL THEN %L::regclass END',
    trellis.log_object(c.stem, 'table'), anchor, c.relation);
END $$;

-- Whether a capture has never had triggers, so that no writer uses any part of it. A restored one has some that its row knows nothing of.
CREATE OR REPLACE FUNCTION trellis.is_unstarted(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN c.triggers IS NULL AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.relation AND starts_with(tgname, 'trellis_' || c.stem || '_'));
END $$;

-- Makes the objects through which a view reads one source's log, with no lock that a writer conflicts with. Where a log
-- that is in use lacks a column, they are stand-ins of the same shape, which trellis.sync_capture replaces.
CREATE OR REPLACE FUNCTION trellis.prepare_reader(view_id integer, label name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  c trellis.capture := (
    SELECT k FROM trellis.source AS s JOIN trellis.capture AS k USING (stem) WHERE s.view = view_id AND s.label = prepare_reader.label);
  anchor constant regclass := to_regclass(trellis.log_object(c.stem, 'anchor'));
  logged boolean := anchor IS NOT NULL AND trellis.read_columns(trellis.hidden(v, label, 'source')) <@ trellis.read_columns(anchor);
BEGIN
  IF trellis.is_unstarted(c) AND (NOT logged OR (v.live AND NOT c.live)) THEN
    c.live := trellis.has_live_reader(c.stem);
    PERFORM trellis.anchor_log(c, trellis.needed_columns(c.stem));
    PERFORM trellis.write_capture_functions(c);
    logged := true;
  END IF;
  PERFORM trellis.connect_log(view_id, label, stand_in => NOT logged);
END $$;

-- Whether the anchor and the trigger functions are for the very columns that the readers need, and for live views if there are any.
CREATE OR REPLACE FUNCTION trellis.fits_readers(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := to_regclass(trellis.log_object(c.stem, 'anchor'));
BEGIN
  RETURN anchor IS NOT NULL AND c.live = trellis.has_live_reader(c.stem) AND trellis.read_columns(anchor) = trellis.needed_columns(c.stem);
END $$;

-- Whether trellis.sync_capture has anything to do that the audit would not, and so whether an install has to lock the table.
CREATE OR REPLACE FUNCTION trellis.needs_sync(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
  RETURN NOT (trellis.is_intact(c) AND trellis.fits_readers(c))
    OR (SELECT bool_and(trellis.is_connected(r.view, r.label)) FROM trellis.readers(c.stem) AS r) IS NOT TRUE;
END $$;

-- Empties a log that has missed writes, and has its views built again.
CREATE OR REPLACE FUNCTION trellis.restart_log(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  reason constant text := format(
    CASE WHEN trellis.is_abandoned(c.stem) THEN 'nothing drained the log of %s, so writers gave it up' ELSE 'the capture of %s was interrupted' END,
    c.relation);
BEGIN
  -- After a restore the log's transaction ids may be another cluster's.
  IF EXISTS (SELECT FROM generate_series(0, 2) AS slot WHERE pg_relation_size(trellis.log_object(c.stem, 'log_' || slot)) > 0) THEN
    EXECUTE format('TRUNCATE %s', trellis.log_object(c.stem, 'log'));
  END IF;
  DELETE FROM trellis.marker WHERE stem = c.stem;
  PERFORM trellis.mark_unbuilt(id, reason) FROM trellis.view WHERE built AND id IN (SELECT view FROM trellis.source WHERE stem = c.stem);
  IF NOT trellis.is_logging(c.stem) THEN
    PERFORM trellis.restart_sequence(c.stem, 'slot', 0), trellis.restart_sequence(c.stem, 'position', trellis.first_position());
  END IF;
  IF trellis.log_sequence(c.stem, 'retired') > 0 THEN
    PERFORM trellis.restart_sequence(c.stem, 'retired', NULL);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.drop_unread_columns(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log constant regclass := trellis.log_object(stem, 'log');
  anchor constant regclass := trellis.log_object(stem, 'anchor');
  unread name;
BEGIN
  FOR unread IN
    SELECT attname FROM pg_attribute WHERE attrelid = log AND attnum > 5 AND NOT attisdropped
    EXCEPT SELECT unnest(ARRAY[attname, trellis.pack_column(attname)]) FROM pg_attribute WHERE attrelid = anchor
  LOOP
    EXECUTE format('ALTER TABLE %s DROP %I CASCADE', log, unread);
  END LOOP;
END $$;

-- Makes a log hold the columns that its readers need, connects them to it, and makes the triggers anew unless they will do as they
-- are. The caller holds the locks of trellis.lock_captures, so no transaction that has written the table is open.
CREATE OR REPLACE FUNCTION trellis.sync_capture(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  stamped constant boolean := trellis.is_as_stamped(c);
  prepared constant boolean := trellis.is_unstarted(c) AND c.functions IS NOT NULL;
  intact constant boolean := stamped OR trellis.is_intact(c);
  fits constant boolean := (stamped OR prepared) AND trellis.fits_readers(c);
  undisturbed constant oid[] := ARRAY(
    SELECT leaf FROM unnest(c.leaves, c.leaf_states) AS known (leaf, state) WHERE stamped OR state = trellis.leaf_state(c.stem, leaf));
BEGIN
  c.relation := (SELECT trellis.anchored_table(r.anchor) FROM trellis.readers(c.stem) AS r LIMIT 1);
  IF c.relation IS NULL THEN
    PERFORM trellis.drop_capture(c.stem);
    RETURN;
  END IF;
  IF NOT fits THEN
    c.live := trellis.has_live_reader(c.stem);
    PERFORM trellis.anchor_log(c, trellis.needed_columns(c.stem));
    PERFORM trellis.write_capture_functions(c);
  END IF;
  PERFORM trellis.connect_log(r.view, r.label) FROM trellis.readers(c.stem) AS r
  WHERE NOT ((stamped OR prepared) AND trellis.is_connected(r.view, r.label));
  IF fits AND stamped THEN
    RETURN;
  END IF;
  PERFORM trellis.drop_unread_columns(c.stem);
  IF NOT intact THEN
    PERFORM trellis.restart_log(c);
    c.leaves := trellis.leaves(c.relation);
  END IF;
  PERFORM trellis.create_triggers(c);
  -- Partitions that came, went or were tampered with are left to the audit, which needs no lock on the table for them.
  UPDATE trellis.capture
  SET relation = c.relation, triggers = trellis.trigger_state(c.stem, c.relation), leaves = c.leaves, leaf_states = ARRAY(
    SELECT CASE WHEN NOT intact OR leaf = ANY (undisturbed) THEN trellis.leaf_state(c.stem, leaf) ELSE 'new' END FROM unnest(c.leaves) AS leaf)
  WHERE stem = c.stem;
  INSERT INTO trellis.survivor VALUES (c.stem) ON CONFLICT DO NOTHING;
  PERFORM trellis.stamp_capture(c.stem);
END $$;

-- Makes a capture's triggers and its readers' objects as this version does. It keeps the log, and costs a build only if capture was interrupted.
CREATE OR REPLACE FUNCTION trellis.upgrade_capture(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  c.stamp := NULL;
  PERFORM trellis.sync_capture(c);
END $$;
$file$;

EXECUTE $file$
-- Locks on the user's tables and on logs, taken so that the application does not queue behind them for long.

-- Autovacuum gives way only to a lock that has waited for deadlock_timeout, which is too long to
-- stall writers. This waits for it with the one lock that it conflicts with and they do not.
CREATE OR REPLACE FUNCTION trellis.displace_autovacuum(relations oid[]) RETURNS void
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
  vacuumed regclass;
BEGIN
  PERFORM set_config('lock_timeout', (setting::bigint + 2000)::text, true), pg_stat_clear_snapshot() FROM pg_settings WHERE name = 'deadlock_timeout';
  FOR vacuumed IN
    SELECT l.relation FROM pg_locks AS l JOIN pg_stat_activity AS a USING (pid)
    WHERE l.relation = ANY (relations) AND l.mode = 'ShareUpdateExclusiveLock' AND a.datname = current_database() AND a.usesysid IS NULL
  LOOP
    EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', vacuumed);
  END LOOP;
END $$;

-- pg_dump --jobs aborts if an exclusive lock is so much as queued on a table that it dumps. Such a lock could not be had anyway.
CREATE OR REPLACE FUNCTION trellis.yield_to_dump(relation oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  dump integer;
BEGIN
  PERFORM pg_stat_clear_snapshot();
  FOR dump IN SELECT pid FROM pg_stat_activity WHERE application_name = 'pg_dump' AND datname = current_database() LOOP
    IF EXISTS (SELECT FROM pg_locks AS l WHERE l.pid = dump AND l.relation = yield_to_dump.relation) THEN
      RAISE lock_not_available USING MESSAGE = format('pg_dump is reading %s', relation::regclass);
    END IF;
  END LOOP;
END $$;

-- Takes the exclusive lock of one relation. LOCK refuses a materialized view, and would take the tables under a plain one.
CREATE OR REPLACE FUNCTION trellis.lock_relation(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.yield_to_dump(relation);
  EXECUTE format('ALTER TABLE %s OWNER TO %s', relation, (SELECT relowner::regrole FROM pg_class WHERE oid = relation));
END $$;

-- Locks tables and their logs for a change of capture. A waiting lock stalls every
-- writer behind it, so each attempt waits briefly and lets go of everything on failure.
CREATE OR REPLACE FUNCTION trellis.lock_captures(relations regclass[], patience interval DEFAULT '1 minute') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
  deadline constant timestamptz := clock_timestamp() + patience;
  pause double precision := 0.02;
  wanted record;
  busy regclass := relations[1];
BEGIN
  LOOP
    BEGIN
      PERFORM trellis.displace_autovacuum(relations::oid[] || ARRAY(SELECT unnest(trellis.leaves(r)) FROM unnest(relations) AS r));
      FOR wanted IN
        SELECT t.oid::regclass AS relation, t.relkind, c.stem, c.stem IS NOT NULL AND NOT trellis.is_unstarted(c) AS started
        FROM pg_class AS t LEFT JOIN trellis.capture AS c ON c.relation = t.oid WHERE t.oid = ANY (relations) ORDER BY t.oid
      LOOP
        busy := wanted.relation;
        IF wanted.started THEN
          PERFORM trellis.yield_to_dump(wanted.relation);
          EXECUTE format('LOCK %s, trellis_log.%I', wanted.relation, wanted.stem || '_log');
        ELSIF wanted.relkind IN ('v', 'm') OR trellis.is_target(wanted.relation) THEN
          PERFORM trellis.lock_relation(wanted.relation);  -- it may have to lend its name
        ELSIF wanted.relkind IN ('r', 'p') THEN
          EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', wanted.relation);
        END IF;
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      IF clock_timestamp() >= deadline THEN
        RAISE lock_not_available USING
          MESSAGE = format('could not lock %s to set up its capture', busy),
          HINT = 'A long transaction or a build is using the table. Try again when it has ended.';
      END IF;
    END;
    PERFORM pg_sleep(pause);
    pause := least(pause * 2, 1);
  END LOOP;
END $$;

-- The parent of a log's slots is their gate. Steps and live reads pass it with a shared lock before they read the slots, and
-- trellis.lock_slot can close it for a moment. Writers and pg_dump take no lock that conflicts. Returns false if the log is gone.
CREATE OR REPLACE FUNCTION trellis.pass_gate(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF to_regclass(trellis.log_object(stem, 'log')) IS NULL THEN
    RETURN false;
  END IF;
  EXECUTE 'LOCK ONLY ' || trellis.log_object(stem, 'log') || ' IN ROW SHARE MODE';
  RETURN true;
END $$;

-- Takes a slot's exclusive lock without ever queueing for it, which would abort pg_dump --jobs. Overlapping
-- pages could keep it from that for ever, so a large slot is worth holding them at the gate for a moment.
CREATE OR REPLACE FUNCTION trellis.lock_slot(stem name, slot regclass) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
  IF pg_table_size(slot) >= 32 * 1024 * 1024 THEN
    PERFORM trellis.yield_to_dump(slot);
    EXECUTE format('LOCK ONLY %s IN EXCLUSIVE MODE', trellis.log_object(stem, 'log'));
    -- Whoever only asks whether there is work goes round the gate, and is soon done.
    FOR attempt IN 1..10 LOOP
      BEGIN
        EXECUTE format('LOCK %s NOWAIT', slot);
        RETURN;
      EXCEPTION WHEN lock_not_available THEN
        PERFORM pg_sleep(0.001);
      END;
    END LOOP;
  END IF;
  EXECUTE format('LOCK %s NOWAIT', slot);
END $$;
$file$;

EXECUTE $file$
-- Partitions that come and go. A leaf is part of its cells' keys, so each costs only its own cells.
--
-- A new leaf has the row trigger from the start, but may have come with rows, and has no TRUNCATE trigger. Giving it one
-- has to wait for its writers, so the audit first adopts it by snapshot, which waits for none of them.

-- Takes a lock on a leaf if it is still there and nobody is in the way.
CREATE OR REPLACE FUNCTION trellis.try_lock_leaf(leaf regclass, mode text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_class WHERE oid = leaf AND pg_has_role(relowner, 'USAGE') AND pg_relation_filenode(oid) IS NOT NULL) THEN
    RETURN false;
  END IF;
  EXECUTE format('LOCK ONLY %s IN %s MODE NOWAIT', leaf, mode);
  RETURN true;
EXCEPTION WHEN lock_not_available OR undefined_table THEN
  RETURN false;
END $$;

-- Logs a leaf's rows, and a marker with the snapshot that they were read in. A page clears the leaf's cells at the
-- marker, and refuses the images that the snapshot sees, since the copy has them. A leaf that is a large part of
-- its table is cheaper to build from.
CREATE OR REPLACE FUNCTION trellis.adopt_leaf(c trellis.capture, leaf regclass) RETURNS void
LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
  most constant bigint := (SELECT greatest(sum(reltuples) / 10, 100000) FROM pg_class WHERE oid = ANY (c.leaves));
  large boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s OFFSET $1)', leaf) INTO large USING most;
  IF large THEN
    INSERT INTO trellis.marker (stem, gap) VALUES (c.stem, format('the large partition %s was attached', leaf));
    RETURN;
  END IF;
  EXECUTE format('WITH copied AS (%s) INSERT INTO trellis.marker (stem, leaf, position, basis) VALUES ($1, $2, $3, pg_current_snapshot())',
    trellis.copy_statement(c.stem, leaf))
  USING c.stem, leaf, trellis.next_position(c.stem);
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
  -- A build reads it through its parent. One that was dropped meanwhile is left to the next audit.
  INSERT INTO trellis.marker (stem, gap) SELECT c.stem, format('%s could not be read: %s', leaf, SQLERRM) FROM pg_class WHERE oid = leaf;
END $$;

-- The leaves on which one of our triggers has been disabled or replaced.
CREATE OR REPLACE FUNCTION trellis.tampered_leaves(c trellis.capture) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT DISTINCT leaf
    FROM unnest(trellis.leaves(c.relation)) AS leaf, unnest('{row,truncate}'::text[]) AS event, pg_trigger
    WHERE tgrelid = leaf AND tgname = ('trellis_' || c.stem || '_' || event)::name
      AND (tgenabled <> 'A' OR tgfoid <> to_regprocedure(trellis.log_object(c.stem, event) || '()')));
END $$;

-- Catches up with partitions that came, went or were tampered with. Mending a trigger
-- holds up the leaf's writers, so it is a transaction of its own, before the copy.
CREATE OR REPLACE FUNCTION trellis.sync_leaves(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' SET client_min_messages = warning AS $$
DECLARE
  present oid[];
  states text[];
  tampered oid[];
  leaf regclass;
BEGIN
  -- Whatever happens to a leaf after this shows in its state, and has it adopted again.
  SELECT trellis.leaves(c.relation), trellis.leaf_states(c), trellis.tampered_leaves(c) INTO present, states, tampered;
  IF tampered <> '{}' THEN
    PERFORM trellis.displace_autovacuum(tampered);
    FOREACH leaf IN ARRAY tampered LOOP
      PERFORM trellis.watch_leaf(c, leaf);
      EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', leaf, 'trellis_' || c.stem || '_row');
    END LOOP;
    RETURN;
  END IF;
  FOR leaf IN SELECT l FROM (SELECT * FROM unnest(present, states) EXCEPT SELECT * FROM unnest(c.leaves, c.leaf_states)) AS changed (l) ORDER BY l LOOP
    PERFORM trellis.adopt_leaf(c, leaf);
  END LOOP;
  FOR leaf IN SELECT unnest(c.leaves) EXCEPT SELECT unnest(present) LOOP
    INSERT INTO trellis.marker (stem, leaf) VALUES (c.stem, leaf);
    -- If it is in use the trigger stays. It does nothing outside the tree, and goes with the anchor.
    IF trellis.try_lock_leaf(leaf, 'ACCESS EXCLUSIVE') THEN
      EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', 'trellis_' || c.stem || '_truncate', leaf);
    END IF;
  END LOOP;
  UPDATE trellis.capture SET leaves = present, leaf_states = states WHERE stem = c.stem;
END $$;

-- Gives their TRUNCATE trigger to the adopted leaves that nobody is writing, and says whether there were any.
CREATE OR REPLACE FUNCTION trellis.watch_idle_leaves(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
  idle constant oid[] := ARRAY(SELECT leaf FROM unnest(c.unwatched) AS leaf WHERE trellis.try_lock_leaf(leaf, 'SHARE ROW EXCLUSIVE'));
  leaf oid;
  place integer;
BEGIN
  IF idle = '{}' THEN
    RETURN false;
  END IF;
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  FOREACH leaf IN ARRAY idle LOOP
    place := array_position(c.leaves, leaf);
    IF c.leaf_states[place] = trellis.leaf_state(c.stem, leaf) THEN
      PERFORM trellis.watch_leaf(c, leaf);
      c.leaf_states[place] := trellis.leaf_state(c.stem, leaf);
    END IF;
  END LOOP;
  UPDATE trellis.capture SET leaf_states = c.leaf_states WHERE stem = c.stem;
  PERFORM trellis.stamp_capture(c.stem);
  RETURN true;
END $$;

-- Makes the next audit deal with the partitions that have come since the last. A build may
-- have read one, and its cells would stay if it left again unseen.
CREATE OR REPLACE FUNCTION trellis.note_new_leaves(v trellis.view) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  UPDATE trellis.capture AS c
  SET stamp = 0, (leaves, leaf_states) = (
    SELECT c.leaves || array_agg(leaf), c.leaf_states || array_agg('new'::text)
    FROM unnest(trellis.leaves(c.relation)) AS leaf WHERE leaf <> ALL (c.leaves))
  WHERE c.stem IN (SELECT s.stem FROM trellis.source AS s WHERE s.view = v.id AND '_leaf' = ANY (s.columns))
    AND NOT trellis.leaves(c.relation) <@ c.leaves;
END;

-- The labels of a view's sources whose partitions have changed since the last audit.
CREATE OR REPLACE FUNCTION trellis.repartitioned(view_id integer) RETURNS name[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT s.label FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
  WHERE s.view = view_id AND '_leaf' = ANY (s.columns) AND c.leaf_states <> trellis.leaf_states(c));
$file$;

EXECUTE $file$
-- The part of the audit that watches what a view's query was compiled against.

-- Everything but PostgreSQL's built-in objects that a view's result depends on, and how each is reached:
--
--   query    the query names it, or a plain view that it reads through does
--   routine  a function uses it
--   column   it is the type or the collation of a column that is read, or part of one
CREATE OR REPLACE FUNCTION trellis.used_objects(home name) RETURNS TABLE (class regclass, object oid, attnum integer, via text)
LANGUAGE plpgsql STABLE ROWS 20 SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY
  WITH RECURSIVE used (class, object, attnum, via) AS (
    -- The anchors name the columns that the query reads as a whole row.
    SELECT 'pg_class'::regclass, c.oid, 0, 'query'
    FROM pg_depend AS d, LATERAL (SELECT oid, relname FROM pg_class WHERE oid = d.objid AND relkind = 'v' OFFSET 0) AS c
    WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = to_regnamespace(quote_ident(home)) AND d.classid = 'pg_class'::regclass
      AND (c.relname IN ('query', 'inlined', 'inlined_uses') OR c.relname LIKE '%\_source')
    UNION
    SELECT next.* FROM used AS u, LATERAL (
      SELECT d.refclassid::regclass, d.refobjid, d.refobjsubid, u.via
      FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
      WHERE u.class = 'pg_class'::regclass AND r.ev_class = u.object AND r.rulename = '_RETURN'
      UNION ALL
      SELECT d.refclassid, d.refobjid, d.refobjsubid, CASE WHEN u.class = d.refclassid AND u.class = 'pg_type'::regclass THEN u.via ELSE 'routine' END
      FROM pg_depend AS d
      WHERE u.class <> 'pg_class'::regclass AND d.classid = u.class AND d.objid = u.object
        AND (d.deptype IN ('n', 'e') OR d.refclassid = 'pg_type'::regclass) AND d.refclassid NOT IN ('pg_namespace'::regclass, 'pg_language'::regclass)
      UNION ALL
      SELECT part.class, part.object, 0, CASE WHEN u.class = 'pg_type'::regclass AND part.class = u.class THEN u.via ELSE 'column' END
      FROM pg_attribute AS a, LATERAL (VALUES ('pg_type'::regclass, a.atttypid), ('pg_collation', a.attcollation)) AS part (class, object)
      WHERE a.attrelid = CASE u.class WHEN 'pg_class'::regclass THEN u.object WHEN 'pg_type'::regclass THEN (SELECT typrelid FROM pg_type WHERE oid = u.object) END
        AND (u.class = 'pg_type'::regclass OR a.attnum = u.attnum)
      UNION ALL
      -- A domain's checks run where a value is cast to it.
      SELECT 'pg_constraint'::regclass, oid, 0, 'routine' FROM pg_constraint WHERE u.class = 'pg_type'::regclass AND u.via <> 'column' AND contypid = u.object
      UNION ALL
      -- to_json, quote_literal and their kin look for such a cast each time, as sorting and hashing do for these functions.
      SELECT 'pg_proc'::regclass, castfunc, 0, 'routine' FROM pg_cast
      WHERE u.class = 'pg_type'::regclass AND castsource = u.object AND casttarget IN ('json'::regtype, 'text'::regtype)
      UNION ALL
      SELECT 'pg_proc'::regclass, p.amproc, 0, 'routine'
      FROM pg_opclass AS c JOIN pg_amproc AS p ON p.amprocfamily = c.opcfamily AND p.amproclefttype = c.opcintype
      WHERE u.class = 'pg_type'::regclass AND c.opcintype = u.object AND c.opcdefault
        AND c.opcmethod IN (SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash'))
      UNION ALL
      -- PostgreSQL records nothing for a body in quotes, so any function of the same owner with a name that it calls counts.
      SELECT 'pg_proc'::regclass, called.oid, 0, 'routine'
      FROM pg_proc AS p, regexp_matches(p.prosrc, '(?:"((?:[^"]|"")+)"|([[:alnum:]_$]+))\s*\(', 'g') AS word, pg_proc AS called
      WHERE u.class = 'pg_proc'::regclass AND p.oid = u.object AND called.proname = coalesce(replace(word[1], '""', '"'), lower(word[2]))::name
        AND called.proowner = p.proowner AND called.pronamespace::regnamespace::text !~ '^trellis($|_)'
    ) AS next (class, object, attnum, via)
    -- Lower OIDs are pinned. A live view stands for its table, whatever its definition is at the moment.
    WHERE next.object >= 12000 AND NOT EXISTS (SELECT FROM trellis.view AS v WHERE (next.class, next.object) = ('pg_class'::regclass, v.live_view)))
  SELECT * FROM used;
END $$;

-- A catalog entry's hash, without the places in the statement at which its expressions stood.
CREATE OR REPLACE FUNCTION trellis.entry_hash(entry text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended(regexp_replace(entry, ':(\w*location|stmt_len|\w*list_start|\w*list_end) -?\d+', '', 'g'), 0);

-- The tables, clocks and volatile functions that a function's body names. The compiler accepts one
-- that is not declared IMMUTABLE only if it has none, and a new body must not bring any.
CREATE OR REPLACE FUNCTION trellis.changing_inputs(routine oid) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  body constant text := (
    SELECT lower(regexp_replace(coalesce(pg_get_function_sqlbody(oid), prosrc), '--[^\n]*|''[^'']*''', ' ', 'g'))
    FROM pg_proc WHERE oid = routine AND provolatile <> 'i');
BEGIN
  RETURN QUERY
  SELECT word[1]
  FROM regexp_matches(body,
    '\m(current_(?:date|time|timestamp|setting)|localtime(?:stamp)?|(?:statement|transaction)_timestamp|now(?=\s*\())\M', 'g') AS word
  UNION
  SELECT word[1] FROM regexp_matches(body, '(\w+)\s*\(', 'g') AS word
  WHERE (SELECT bool_and(provolatile = 'v') FROM pg_proc WHERE proname = word[1]::name AND pronamespace = 'pg_catalog'::regnamespace)
  UNION
  SELECT word[1] FROM regexp_matches(body, '\m(?:from|join|table)\s+(?:only\s+)?(?:"?\w+"?\.)?"?(\w+)', 'g') AS word
  WHERE EXISTS (SELECT FROM pg_class WHERE lower(relname) = word[1] AND relkind IN ('r', 'p', 'v', 'm', 'f'));
END $$;

-- Hashes of what a view's query is made of, or NULLs if that is only tables and built-in objects. The first covers what
-- is compiled in, and a change to it stops the view. The second covers what a build can catch up with.
CREATE OR REPLACE FUNCTION trellis.dependencies(home name, OUT read_through text, OUT definitions text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET quote_all_identifiers = off AS $$
DECLARE
  own_query constant regclass := format('%I.query', home);
  spelled constant regclass := to_regclass(format('%I.spelled', home));
  -- The SQL of format 1 looks its casts up at every plan. Later SQL binds them at install, and has this function.
  looks_casts_up constant boolean := to_regprocedure(format('%I.run_query()', home)) IS NULL;
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.watched_entries(home)) THEN
    RETURN;
  END IF;
  WITH used AS MATERIALIZED (SELECT * FROM trellis.used_objects(home)),
    types AS MATERIALIZED (SELECT t.*, via FROM used JOIN pg_type AS t ON class = 'pg_type'::regclass AND t.oid = object),
    rules AS MATERIALIZED (
      SELECT r.ev_class, r.ev_action::text AS tree FROM pg_rewrite AS r JOIN pg_class AS c ON c.oid = r.ev_class
      WHERE r.ev_class = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_class'::regclass))
        AND (c.oid = own_query OR c.relnamespace <> to_regnamespace(quote_ident(home)))),
    compiled (entry) AS (
      SELECT tree FROM rules WHERE ev_class <> own_query
      UNION ALL
      -- The names that generated SQL may use.
      SELECT concat(object, (pg_identify_object_as_address(class, object, attnum)).object_names) FROM used
      WHERE via = 'query' AND class = ANY ('{pg_proc,pg_operator,pg_collation,pg_ts_config,pg_ts_dict}'::regclass[])
      UNION ALL
      SELECT concat(object, ' ', attnum, trellis.column_name(object, attnum)) FROM used
      WHERE via = 'query' AND class = 'pg_class'::regclass AND attnum > 0 AND object IN (SELECT typrelid FROM types)
      UNION ALL
      -- The casts that the query uses, and those that would take the place of one that it makes through text.
      SELECT concat_ws(' ', castsource, casttarget, castfunc) FROM pg_cast
      WHERE looks_casts_up AND oid >= 16384 AND castmethod <> 'i' AND (
        castfunc IN (SELECT object FROM used WHERE via = 'query' AND class = 'pg_proc'::regclass)
        OR EXISTS (SELECT FROM rules WHERE tree ~ format(':resulttype %s ', casttarget) AND tree ~ format('type %s ', castsource)))
      UNION ALL
      -- The functions whose bodies were written into the view.
      SELECT concat_ws(' ', p.oid, prosrc, prosqlbody, proisstrict, proconfig, proargdefaults, proargnames)
      FROM pg_rewrite AS r JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        JOIN pg_proc AS p ON d.refclassid = 'pg_proc'::regclass AND p.oid = d.refobjid
      WHERE r.ev_class = to_regclass(format('%I.inlined', home))
      UNION ALL
      SELECT concat(object, trellis.changing_inputs(object)) FROM used WHERE class = 'pg_proc'::regclass),
    defined (entry) AS (
      -- The whole entry less what is known to be harmless, so that what a later PostgreSQL adds to it counts.
      SELECT concat(
        to_jsonb(p) - '{proname,pronamespace,proowner,proacl,procost,prorows,proparallel,proleakproof}'::text[],
        CASE WHEN prosecdef THEN proowner END, (SELECT to_jsonb(a) - 'aggfnoid' FROM pg_aggregate AS a WHERE aggfnoid = p.oid))
      FROM pg_proc AS p WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass))
      UNION ALL
      -- SET EXPRESSION rewrites a generated column, and fires no trigger.
      SELECT d.oid::text FROM used JOIN pg_attrdef AS d ON class = 'pg_class'::regclass AND d.adrelid = object AND d.adnum = used.attnum
        JOIN pg_attribute AS a ON a.attrelid = object AND a.attnum = used.attnum AND a.attgenerated <> ''
      UNION ALL
      SELECT concat_ws(' ', attrelid, attnum, attname, atttypid, atttypmod, attcollation) FROM pg_attribute
      WHERE attrelid = ANY (ARRAY(SELECT typrelid FROM types)) AND attnum > 0
      UNION ALL
      SELECT concat(oid, enumlabel) FROM pg_enum
      WHERE enumtypid = ANY (ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = spelled UNION SELECT oid FROM types WHERE via = 'routine'))
      UNION ALL
      SELECT DISTINCT concat(oid, 'not null') FROM types WHERE typnotnull AND via <> 'column'
      UNION ALL
      SELECT concat(contypid, conbin) FROM pg_constraint WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_constraint'::regclass))
      UNION ALL
      SELECT concat_ws(' ', castsource, casttarget, castfunc) FROM pg_cast
      WHERE castsource IN (SELECT oid FROM types) AND casttarget IN ('json'::regtype, 'text'::regtype) AND castmethod <> 'i'
      UNION ALL
      SELECT concat_ws(' ', oid, collversion) FROM pg_collation WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_collation'::regclass))
      UNION ALL
      SELECT m::text FROM pg_ts_config_map AS m WHERE mapcfg = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_ts_config'::regclass))
      UNION ALL
      SELECT concat(oid, dictinitoption) FROM pg_ts_dict WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_ts_dict'::regclass))
      UNION ALL
      SELECT concat(extname, extversion) FROM pg_extension WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_extension'::regclass)))
  SELECT
    -- The rule's OID comes first, to tell a restored database from a changed view.
    concat((SELECT oid FROM pg_rewrite WHERE ev_class = own_query), ' ', (SELECT sum(trellis.entry_hash(entry)) FROM compiled)),
    concat((SELECT sum(trellis.entry_hash(entry)) FROM defined))
  INTO read_through, definitions;
END $$;

-- A composite value's hash, order and equality change when its type gains or loses an attribute, and a build mends no index.
-- So those that may hold such values are made again, without the rows that have become equal. The view is about to be built.
CREATE OR REPLACE FUNCTION trellis.reindex_composites(v trellis.view) RETURNS void
LANGUAGE plpgsql SET enable_indexscan = off SET enable_indexonlyscan = off AS $$
DECLARE
  stale record;
BEGIN
  FOR stale IN
    SELECT i.indexrelid::regclass AS index, i.indrelid::regclass AS relation,
      (SELECT string_agg(pg_get_indexdef(i.indexrelid, place, false), ', ') FROM generate_series(1, i.indnkeyatts) AS place WHERE i.indisunique) AS key
    FROM pg_index AS i JOIN pg_class AS t ON t.oid = i.indrelid
    WHERE (t.oid = v.target OR t.relnamespace = to_regnamespace(quote_ident(v.home)))
      AND EXISTS (SELECT FROM trellis.watch WHERE view = v.id AND catalog = 'pg_attribute')
      AND (strpos(i.indexprs::text, format(':funcid %s ', 'hash_record_extended'::regproc::oid)) > 0 OR EXISTS (
        SELECT FROM pg_attribute AS a JOIN pg_type AS y ON y.oid = a.atttypid
        WHERE a.attrelid = i.indexrelid AND y.typnamespace <> 'pg_catalog'::regnamespace AND y.typcategory IN ('C', 'A', 'R')))
  LOOP
    IF stale.key IS NOT NULL THEN
      EXECUTE format($sql$
        DELETE FROM %1$s WHERE ctid = ANY (ARRAY(
          SELECT place FROM (SELECT ctid, row_number() OVER (PARTITION BY %2$s) FROM %1$s) AS r (place, copy) WHERE copy > 1))$sql$,
        stale.relation, stale.key);
    END IF;
    EXECUTE format('REINDEX INDEX %s', stale.index);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trellis.audit_dependencies(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  present constant record := trellis.dependencies(v.home);
  routine pg_proc;
BEGIN
  IF (present.read_through, present.definitions) IS NOT DISTINCT FROM (v.read_through, v.definitions) THEN
    RETURN;
  END IF;
  IF present.read_through <> v.read_through AND split_part(present.read_through, ' ', 1) = split_part(v.read_through, ' ', 1) THEN
    PERFORM trellis.stop('a plain view, an inlined function or a cast that it uses was replaced, something that it names was renamed, '
      'or a function that it calls has come to depend on more than its arguments; compile it again, then detach and install it');
  END IF;
  IF present.definitions IS DISTINCT FROM v.definitions THEN
    PERFORM trellis.require_build(v.id, 'a function, a generated column or a type that it uses has changed');
    PERFORM trellis.reindex_composites(v);
    -- A kept plan may hold the old function's result as a constant. Altering a routine ends its plans in every session.
    FOR routine IN SELECT * FROM pg_proc WHERE pronamespace = to_regnamespace(quote_ident(v.home)) AND prokind = 'f' LOOP
      EXECUTE format('ALTER FUNCTION %s COST %s', routine.oid::regprocedure, routine.procost);
    END LOOP;
  END IF;
  UPDATE trellis.view SET read_through = present.read_through, definitions = present.definitions WHERE id = v.id;
END $$;

-- Stops the view unless each key that it relies on is enforced.
CREATE OR REPLACE FUNCTION trellis.audit_keys(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  key record;
BEGIN
  FOR n IN 1..v.relied_on LOOP
    SELECT min(relation)::regclass AS relation, array_agg(attnum) AS attnums,
      string_agg(quote_ident(trellis.column_name(relation, attnum)), ', ' ORDER BY place) AS names
    INTO key FROM trellis.anchored(trellis.hidden(v, 'unique', n::text)::regclass);
    IF NOT EXISTS (
      SELECT FROM pg_index JOIN pg_class AS t ON t.oid = indrelid
      WHERE indrelid = key.relation AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
        AND (indkey::smallint[])[0:indnkeyatts - 1] <@ key.attnums AND (t.relkind = 'p' OR trellis.leaves(t.oid) = '{}')
    ) THEN
      PERFORM trellis.stop(format('%s was compiled for a unique key on %s (%s), and there is none; add it, or compile and install the view again',
        v.name, key.relation, key.names));
    END IF;
  END LOOP;
END $$;
$file$;

EXECUTE $file$
-- Finding and hashing all that a view depends on takes milliseconds. So the audit keeps a stamp of the
-- catalog entries that it read, and does that again only when one of them has been written.

-- Where the things that trellis.dependencies hashes are stored. Nothing, for a view of tables and built-in objects.
CREATE OR REPLACE FUNCTION trellis.watched_entries(home name) RETURNS TABLE (catalog name, key name, object oid)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
  RETURN QUERY
  SELECT entry.* FROM trellis.used_objects(home) AS u, LATERAL (
    SELECT u.class::text::name, 'oid'::name, u.object WHERE u.class NOT IN ('pg_class'::regclass, 'pg_type'::regclass, 'pg_constraint'::regclass)
    UNION ALL
    SELECT 'pg_rewrite', 'ev_class', oid FROM pg_class
    WHERE u.class = 'pg_class'::regclass AND oid = u.object AND relkind = 'v' AND relnamespace <> to_regnamespace(quote_ident(home))
    UNION ALL
    SELECT 'pg_attrdef', 'adrelid', attrelid FROM pg_attribute
    WHERE u.class = 'pg_class'::regclass AND attrelid = u.object AND attnum = u.attnum AND attgenerated <> ''
    UNION ALL
    SELECT 'pg_namespace', 'oid', refobjid FROM pg_depend
    WHERE u.via = 'query' AND u.class NOT IN ('pg_class'::regclass, 'pg_type'::regclass)
      AND classid = u.class AND objid = u.object AND refclassid = 'pg_namespace'::regclass
    UNION ALL
    SELECT 'pg_ts_config_map', 'mapcfg', u.object WHERE u.class = 'pg_ts_config'::regclass
    UNION ALL
    SELECT 'pg_cast', 'oid', 0 WHERE u.class IN ('pg_type'::regclass, 'pg_proc'::regclass)
    UNION ALL
    SELECT part.catalog, part.key, part.object FROM pg_type AS t, LATERAL (VALUES
      ('e', 'pg_enum', 'enumtypid', t.oid), ('c', 'pg_attribute', 'attrelid', t.typrelid),
      ('d', 'pg_type', 'oid', t.oid), ('d', 'pg_constraint', 'contypid', t.oid)) AS part (kind, catalog, key, object)
    WHERE u.class = 'pg_type'::regclass AND t.oid = u.object AND t.typtype::text = part.kind
  ) AS entry;
END $$;

-- The common catalogs have a statement each, for its kept plan. Every cast that a user has made counts.
CREATE OR REPLACE FUNCTION trellis.watch_stamp(catalog name, key name, objects oid[], reading boolean) RETURNS bigint
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
  stamp bigint;
BEGIN
  CASE catalog
  WHEN 'pg_rewrite' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_rewrite WHERE ev_class = ANY (objects);
  WHEN 'pg_proc' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_proc WHERE oid = ANY (objects);
  WHEN 'pg_namespace' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_namespace WHERE oid = ANY (objects);
  WHEN 'pg_enum' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_enum WHERE enumtypid = ANY (objects);
  WHEN 'pg_cast' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_cast WHERE oid >= 16384;
  WHEN 'pg_index' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_index WHERE indrelid = ANY (objects);
  WHEN 'pg_inherits' THEN
    SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, reading)) INTO stamp FROM pg_inherits WHERE inhparent = ANY (objects);
  ELSE
    EXECUTE format('SELECT sum(trellis.entry_stamp(xmin, ctid, xmax, $2)) FROM pg_catalog.%I WHERE %I = ANY ($1)', catalog, key)
    INTO stamp USING objects, reading;
  END CASE;
  RETURN coalesce(stamp, 0);
END $$;

CREATE OR REPLACE FUNCTION trellis.has_watched_stamps(view_id integer, reading boolean) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT bool_and(stamp = trellis.watch_stamp(catalog, key, objects, reading)) IS TRUE FROM trellis.watch WHERE view = view_id);
END $$;

-- Whether nothing that a view's meaning rests on has been written since the audit last looked.
CREATE OR REPLACE FUNCTION trellis.is_as_watched(v trellis.view, reading boolean DEFAULT false) RETURNS boolean
LANGUAGE sql STABLE
RETURN (v.read_through IS NULL AND v.definitions IS NULL AND v.relied_on = 0) OR trellis.has_watched_stamps(v.id, reading);

-- The audit does this before it judges, so that a change in between is seen by the next one. The view's own
-- query is always watched, which ends the stamp with a new version of the view and with a restore.
CREATE OR REPLACE FUNCTION trellis.renew_watch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_view(v.id, exclusive => true, wait => true);
  DELETE FROM trellis.watch WHERE view = v.id;
  INSERT INTO trellis.watch
  SELECT v.id, catalog, key, array_agg(DISTINCT object), trellis.watch_stamp(catalog, key, array_agg(DISTINCT object), reading => false)
  FROM (
    SELECT * FROM trellis.watched_entries(v.home)
    UNION ALL SELECT 'pg_rewrite', 'ev_class', format('%I.query', v.home)::regclass
    UNION ALL SELECT e.catalog, e.key, trellis.anchored_table(trellis.hidden(v, 'unique', n::text)::regclass)
      FROM generate_series(1, v.relied_on) AS n, (VALUES ('pg_index', 'indrelid'), ('pg_inherits', 'inhparent')) AS e (catalog, key)
  ) AS entry
  GROUP BY catalog, key;
END $$;
$file$;

EXECUTE $file$
-- The audit: what can change a view's result without passing through capture.

-- Mends one capture, as far as can be done in one transaction.
CREATE OR REPLACE FUNCTION trellis.audit_capture(c trellis.capture, partitioned boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  IF NOT trellis.is_intact(c) OR (trellis.has_live_reader(c.stem) AND NOT c.live) THEN
    PERFORM trellis.lock_captures(ARRAY[c.relation], patience => '0');
    SET LOCAL lock_timeout = '50ms';  -- writers now wait behind this transaction
    PERFORM trellis.sync_capture(c);
    RETURN;
  END IF;
  IF NOT trellis.has_current_functions(c) THEN
    PERFORM trellis.write_capture_functions(c);
  END IF;
  IF partitioned AND c.leaf_states <> trellis.leaf_states(c) THEN
    PERFORM trellis.sync_leaves(c);
  END IF;
  PERFORM trellis.stamp_capture(c.stem);
END $$;

-- Says why a source cannot be maintained as it now is, if it cannot.
CREATE OR REPLACE FUNCTION trellis.source_fault(v trellis.view, s trellis.source, c trellis.capture, t pg_class) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF t.oid IS NULL OR to_regclass(trellis.hidden(v, s.label, 'source')) IS NULL THEN
    RETURN format('its source %s, or a column that it reads there, was dropped; install the view again', s.label);
  END IF;
  IF t.relrowsecurity THEN
    IF EXISTS (
      SELECT FROM pg_namespace AS n JOIN pg_roles AS r ON r.oid = n.nspowner
      WHERE n.nspname = v.home AND NOT (r.rolsuper OR r.rolbypassrls)
        AND (t.relforcerowsecurity OR NOT pg_has_role(r.oid, t.relowner, 'USAGE'))
    ) THEN
      RETURN format('row security on %s hides rows from the role that maintains the view', c.relation);
    END IF;
  END IF;
  IF t.relhassubclass THEN
    IF t.relkind = 'r' AND trellis.leaves(t.oid) <> '{}' THEN
      RETURN format('%s has inheritance children, whose writes are not captured', c.relation);
    ELSIF EXISTS (SELECT FROM pg_class WHERE oid = ANY (trellis.leaves(t.oid)) AND relkind = 'f') THEN
      RETURN format('%s has a foreign table as a partition, whose writes are not captured', c.relation);
    END IF;
  END IF;
  IF s.whole_row THEN
    IF trellis.column_state(c) <> ARRAY(
      SELECT attname FROM pg_attribute WHERE attrelid = trellis.hidden(v, s.label, 'columns')::regclass ORDER BY attnum)::text
    THEN
      RETURN format('the view uses whole rows of %s, whose columns have changed; compile and install it again', c.relation);
    END IF;
  END IF;
  RETURN NULL;
END $$;

-- The same, looking only where the capture's stamp does not vouch for the answer.
CREATE OR REPLACE FUNCTION trellis.find_fault(v trellis.view, s trellis.source, c trellis.capture, stamped boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF stamped AND NOT (s.whole_row OR c.row_security) AND to_regclass(trellis.hidden(v, s.label, 'source')) IS NOT NULL THEN
    RETURN NULL;
  END IF;
  RETURN trellis.source_fault(v, s, c, (SELECT t FROM pg_class AS t WHERE t.oid = c.relation));
END $$;

-- Stops the view, or mends one thing and returns true. The caller commits at once, as mending may lock a source.
CREATE OR REPLACE FUNCTION trellis.audit(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  read record;
  c trellis.capture;
  stamped boolean;
  fault text;
BEGIN
  FOR read IN
    SELECT s, k, (SELECT max(f.position) FROM trellis.floor AS f WHERE f.view = s.view AND f.source = s.label) AS floor
    FROM trellis.source AS s LEFT JOIN trellis.capture AS k USING (stem) WHERE s.view = v.id
  LOOP
    c := read.k;
    stamped := trellis.pass_gate(c.stem) AND trellis.is_as_stamped(c);
    fault := trellis.find_fault(v, read.s, c, stamped);
    IF fault IS NOT NULL THEN
      PERFORM trellis.stop(fault);
    END IF;
    IF NOT stamped OR (v.live AND NOT c.live) THEN
      PERFORM trellis.audit_capture(c, partitioned => '_leaf' = ANY ((read.s).columns));
      RETURN true;
    ELSIF v.built AND read.floor IS NOT NULL AND read.floor > pg_lsn(trellis.log_sequence(c.stem, 'position')) THEN
      PERFORM trellis.require_build(v.id, format('the positions in the log of %s were set back', c.relation));
      RETURN true;
    ELSIF c.unwatched <> '{}' AND trellis.watch_idle_leaves(c) THEN
      RETURN true;
    END IF;
  END LOOP;
  IF to_regclass(format('%I.target', v.home)) IS NULL OR to_regclass(format('%I.query', v.home)) IS NULL THEN
    PERFORM trellis.stop('its table, or something that its query uses, was dropped; install the view again');
  END IF;
  IF trellis.is_as_watched(v) THEN
    RETURN false;
  END IF;
  PERFORM trellis.renew_watch(v);
  PERFORM trellis.audit_keys(v), trellis.audit_dependencies(v);
  RETURN true;
END $$;
$file$;

EXECUTE $file$
-- Whether a live read may take a view's cells and its pending images for the whole truth.

-- Passes the gate and locks the slots, so that none is emptied under the reader. Emptying one
-- takes a few milliseconds, which is worth waiting for; anything longer is not.
CREATE OR REPLACE FUNCTION trellis.try_lock_log(stem name) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
BEGIN
  EXECUTE 'LOCK ' || trellis.log_object(stem, 'log') || ' IN ROW SHARE MODE';
  RETURN true;
EXCEPTION WHEN lock_not_available OR undefined_table THEN
  RETURN false;
END $$;

-- Whether a slot was emptied of images that are pending in this snapshot. TRUNCATE takes them from older snapshots too.
CREATE OR REPLACE FUNCTION trellis.has_lost_images(stem name, drained pg_snapshot) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  retired constant xid8 := trellis.log_sequence(stem, 'retired')::text::xid8;
BEGIN
  IF (retired >= pg_snapshot_xmax(drained) OR retired >= ANY (trellis.finished(drained, pg_current_snapshot()))) IS NOT TRUE THEN
    RETURN false;
  END IF;
  -- A snapshot that sees each slot's present file also sees the pages that had drained the former ones.
  RETURN (
    SELECT count(*) < 3 FROM pg_class
    WHERE oid = ANY (ARRAY(SELECT trellis.log_object(stem, 'log_' || slot)::regclass::oid FROM generate_series(0, 2) AS slot))
      AND relfilenode = pg_relation_filenode(oid));
END $$;

-- Says why one of a view's captures cannot be trusted, if one cannot.
CREATE OR REPLACE FUNCTION trellis.distrust_captures(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  read record;
  c trellis.capture;
  reason text;
BEGIN
  FOR read IN
    SELECT s, k, p.drained, EXISTS (
      SELECT FROM trellis.marker AS m
      WHERE m.stem = s.stem AND m.xid >= pg_snapshot_xmin(p.drained) AND NOT pg_visible_in_snapshot(m.xid, p.drained)) AS marked,
      (SELECT max(f.position) FROM trellis.floor AS f WHERE f.view = s.view AND f.source = s.label) AS floor
    FROM trellis.source AS s JOIN trellis.capture AS k USING (stem) JOIN trellis.progress AS p USING (view) WHERE s.view = v.id
  LOOP
    c := read.k;
    reason := CASE
      WHEN NOT c.live THEN 'the capture of %s is not set up for live reads yet'
      WHEN current_setting(trellis.unlogged_writes(c.stem), true) NOT IN ('', '0') THEN 'a statement of this session is still writing %s'
      WHEN read.marked THEN '%s was truncated, or its partitions changed, or a write to it was not logged'
      WHEN NOT trellis.try_lock_log(c.stem) THEN 'the log of %s is locked'
      WHEN NOT trellis.is_as_stamped(c, reading => true) THEN '%s or its capture has changed since the last audit, or since this snapshot'
      WHEN trellis.has_lost_images(c.stem, read.drained) THEN 'the log of %s was emptied after this snapshot'
      WHEN read.floor > pg_lsn(trellis.log_sequence(c.stem, 'position')) THEN 'the positions in the log of %s were set back'
    END;
    -- A partition that was attached after the snapshot has no entry in it, and the query reads it all the same.
    IF reason IS NULL AND '_leaf' = ANY ((read.s).columns) AND current_setting('transaction_isolation') <> 'read committed' THEN
      SELECT '%s gained a partition after this snapshot' INTO reason FROM pg_partition_tree(c.relation) WHERE relid <> ALL (c.members);
    END IF;
    reason := coalesce(format(reason, c.relation), trellis.find_fault(v, read.s, c, stamped => true));
    IF reason IS NOT NULL THEN
      RETURN reason;
    END IF;
  END LOOP;
  RETURN NULL;
END $$;

-- Says why the sources of a built view may differ from its cells by more than the images in its _pending
-- relations, or returns NULL if they cannot. It writes nothing, and works on a standby.
--
-- It locks the logs, which keeps their slots from being emptied. So a reader calls it and reads the images in
-- one subtransaction, and rolls that back.
CREATE OR REPLACE FUNCTION trellis.distrust(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT trellis.is_as_watched(v, reading => true) THEN
    RETURN 'something that its query uses has changed since the last audit';
  END IF;
  RETURN trellis.distrust_captures(v);
END $$;
$file$;

EXECUTE $file$
-- Emptying the slots that every view has drained.

-- The drained snapshots of the views that still need a log.
CREATE OR REPLACE FUNCTION trellis.frontiers(stem name) RETURNS SETOF pg_snapshot
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT p.drained
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view JOIN trellis.progress AS p ON p.view = v.id
  WHERE s.stem = frontiers.stem AND v.built;
END;

CREATE OR REPLACE FUNCTION trellis.slot_needed(stem name, slot regclass) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  drained pg_snapshot;
  needed boolean;
BEGIN
  FOR drained IN SELECT trellis.frontiers(stem) LOOP
    EXECUTE format('SELECT EXISTS (SELECT FROM %1$s WHERE _xid >= $1) OR EXISTS (SELECT FROM %1$s WHERE _xid = ANY ($2))', slot)
    INTO needed USING pg_snapshot_xmax(drained), trellis.in_progress(drained);
    IF needed THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN false;
END $$;

-- Empties a slot that writers have left and every view has drained. A build holds
-- a lock on the slots, so none can be running with a snapshot that misses these rows.
CREATE OR REPLACE FUNCTION trellis.retire_slot(stem name, slot regclass) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
  latest bigint;
BEGIN
  IF trellis.slot_needed(stem, slot) THEN
    RETURN false;
  END IF;
  PERFORM trellis.lock_slot(stem, slot);
  IF trellis.slot_needed(stem, slot) THEN
    RETURN false;
  END IF;
  EXECUTE format('SELECT _xid::text FROM %s AS l ORDER BY l._xid DESC LIMIT 1', slot) INTO latest;
  PERFORM setval(trellis.log_object(stem, 'retired'), latest) WHERE latest > trellis.log_sequence(stem, 'retired');
  EXECUTE format('TRUNCATE %s', slot);
  DELETE FROM trellis.marker AS m
  WHERE m.stem = retire_slot.stem
    AND NOT EXISTS (SELECT FROM trellis.frontiers(m.stem) AS drained WHERE NOT pg_visible_in_snapshot(m.xid, drained));
  RETURN true;
END $$;

-- Whether a view's pending images of one source take more than some bytes.
CREATE OR REPLACE FUNCTION trellis.lags_by(v trellis.view, label name, bytes bigint) RETURNS boolean
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
  lags boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM (SELECT sum(pg_column_size(p.*)) OVER (ROWS UNBOUNDED PRECEDING) FROM %s AS p) AS r WHERE sum > $1)',
    trellis.hidden(v, label, 'pending'))
  INTO lags USING bytes;
  RETURN lags;
END $$;

-- Gives up the log for each view that has let it outgrow its bound. Views share a log, so one that
-- is running is spared unless its own backlog, which takes under four times its size, could be the cause.
CREATE OR REPLACE FUNCTION trellis.bound_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  bytes constant bigint := trellis.log_bytes(stem);
  reader record;
  v trellis.view;
BEGIN
  FOR reader IN
    SELECT w, s.label FROM trellis.source AS s JOIN trellis.view AS w ON w.id = s.view
    WHERE s.stem = bound_log.stem AND built AND max_log_bytes < bytes
  LOOP
    v := reader.w;
    IF v.paused OR v.error IS NOT NULL THEN
      CONTINUE WHEN NOT (SELECT trellis.has_changes(stem, drained, pg_current_snapshot()) FROM trellis.progress WHERE view = v.id);
    ELSE
      CONTINUE WHEN NOT trellis.lags_by(v, reader.label, v.max_log_bytes / 4);
    END IF;
    IF trellis.lock_view(v.id, exclusive => true, wait => false) THEN
      PERFORM trellis.require_build(v.id, format('its log outgrew max_log_bytes (%s)', pg_size_pretty(v.max_log_bytes)));
    END IF;
  END LOOP;
END $$;

-- Retires one slot of a log, or else moves writers on to an empty one.
-- Never both: they would wait for the truncate to commit.
CREATE OR REPLACE FUNCTION trellis.tidy_log(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  active bigint;
  slots regclass[];
  sizes bigint[];
  empty integer;
BEGIN
  FOR slot IN 1..3 LOOP
    slots[slot] := trellis.log_object(stem, 'log_' || slot - 1);
    sizes[slot] := CASE WHEN pg_relation_size(slots[slot]) > 0 THEN pg_table_size(slots[slot]) ELSE 0 END;
  END LOOP;
  IF greatest(sizes[1], sizes[2], sizes[3]) < 1024 * 1024 AND greatest(sizes[1], sizes[2], sizes[3]) = sizes[1] + sizes[2] + sizes[3] THEN
    RETURN false;
  END IF;
  IF NOT trellis.try_lock_slots(stem) OR trellis.is_abandoned(stem) THEN
    RETURN false;
  END IF;
  active := trellis.active_slot(stem) + 1;
  PERFORM trellis.bound_log(stem);
  FOR slot IN 1..3 LOOP
    CONTINUE WHEN slot = active;
    IF sizes[slot] = 0 THEN
      empty := slot;
      CONTINUE;
    END IF;
    BEGIN
      IF trellis.retire_slot(stem, slots[slot]) THEN
        RETURN true;
      END IF;
    EXCEPTION WHEN lock_not_available THEN
      NULL;  -- a slow writer or a reader still has it
    END;
  END LOOP;
  IF empty IS NULL OR sizes[active] < 1024 * 1024 THEN
    RETURN false;
  END IF;
  PERFORM setval(format('trellis_log.%I', stem || '_slot'), empty - 1);
  RETURN true;
END $$;
$file$;

EXECUTE $file$
-- How pages are planned. Planning would be most of a small page's time, so it uses
-- plans that are kept. Those are made for a few rows and for the tables' sizes at
-- the time, so a larger page plans each statement anew, and a table that grows is analyzed.

-- Raises work_mem to four rounds of deltas for the rest of the transaction, as hashing a backlog into cells would spill at the default.
CREATE OR REPLACE FUNCTION trellis.make_room(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF pg_size_bytes(current_setting('work_mem')) < 4::bigint * v.page_bytes THEN
    PERFORM set_config('work_mem', (v.page_bytes / 256)::text, true);
  END IF;
END $$;

-- Gives up the kept plans for the rest of a page in which a few changes have fanned out into many.
CREATE OR REPLACE FUNCTION trellis.mind_fan_out(deltas integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF deltas > trellis.few() THEN
    SET LOCAL plan_cache_mode = force_custom_plan;
  END IF;
END $$;

-- Analyzes each table that has doubled since it last was, which also ends every session's plans for it.
CREATE OR REPLACE FUNCTION trellis.analyze_outgrown(v trellis.view) RETURNS void
LANGUAGE plpgsql SET default_statistics_target = 10 SET client_min_messages = error AS $$
DECLARE
  outgrown regclass;
BEGIN
  FOR outgrown IN
    SELECT oid FROM pg_class
    WHERE oid = ANY (v.target::oid || ARRAY(SELECT to_regclass(format('%I.%I', v.home, cells))::oid FROM trellis.side WHERE view = v.id))
      AND pg_relation_size(oid) > (2 * relpages::bigint + 4) * current_setting('block_size')::integer
  LOOP
    EXECUTE format('ANALYZE (SKIP_LOCKED) %s', outgrown);
  END LOOP;
END $$;

-- glibc hands a backend's memory back after each transaction, and faulting it in again is a quarter of a small page's time.
-- Once a block has been freed, it keeps up to twice that much. This frees one, and is marked IMMUTABLE to do so once per plan.
CREATE OR REPLACE FUNCTION trellis.keep_memory() RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN repeat('        ', 131072) IS NOT NULL;

-- Makes the settings for a batch that SET clauses should not: kept plans if it is small, and timezone_abbreviations,
-- whose file PostgreSQL would read at every call. trellis.apply takes the latter back, as a live read's rollback does.
CREATE OR REPLACE FUNCTION trellis.begin_batch(batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF batch.small AND trellis.keep_memory() THEN
    SET LOCAL plan_cache_mode = force_generic_plan;
  END IF;
  IF current_setting('timezone_abbreviations') <> 'Default' THEN
    SET LOCAL timezone_abbreviations = 'Default';
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Batches: what a view's generated apply function is asked to do.

CREATE OR REPLACE FUNCTION trellis.new_batch(v trellis.view, kind text, sources name[]) RETURNS trellis.batch
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  batch trellis.batch;
BEGIN
  batch.view := v.id;
  batch.kind := kind::trellis.batch_kind;
  batch.sources := sources;
  batch.concurrent := false;
  batch.small := false;
  batch.page_bytes := v.page_bytes;
  RETURN batch;
END $$;

CREATE OR REPLACE FUNCTION trellis.apply(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  abbreviations constant text := current_setting('timezone_abbreviations');
BEGIN
  IF NOT batch.small AND v.state_fingerprint IS NOT NULL THEN
    PERFORM trellis.weigh(batch);
  END IF;
  EXECUTE format('SELECT %I.apply($1)', v.home) USING batch;
  IF current_setting('timezone_abbreviations') <> abbreviations THEN
    PERFORM set_config('timezone_abbreviations', abbreviations, true);
  END IF;
END $$;

-- The batch of a view's logged changes between two snapshots.
CREATE OR REPLACE FUNCTION trellis.changes_between(v trellis.view, since pg_snapshot, until pg_snapshot) RETURNS trellis.batch
LANGUAGE plpgsql STABLE AS $$
DECLARE
  batch trellis.batch := trellis.new_batch(v, 'changes', '{}');
  read record;
  total bigint := 0;
BEGIN
  FOR read IN SELECT label, trellis.count_changes(stem, since, until, trellis.few() + 1) AS images FROM trellis.source WHERE view = v.id LOOP
    CONTINUE WHEN read.images = 0;
    batch.sources := batch.sources || read.label;
    total := total + read.images;
  END LOOP;
  batch.since := since;
  batch.until := until;
  batch.finished := trellis.finished(since, until);
  batch.small := total <= trellis.few();
  RETURN batch;
END $$;

-- The batch of all that is pending, if the view's shortcut finds nothing else to do. Otherwise it is NULL, and no lock is kept.
CREATE OR REPLACE FUNCTION trellis.quick_batch(v trellis.view) RETURNS trellis.batch
LANGUAGE plpgsql AS $$
DECLARE
  batch trellis.batch;
BEGIN
  EXECUTE format('SELECT * FROM %I.quick_batch()', v.home) INTO batch;
  IF batch.view IS NULL THEN
    RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
  END IF;
  RETURN batch;
EXCEPTION WHEN OTHERS THEN
  RETURN NULL;
END $$;
$file$;

EXECUTE $file$
-- The bound on a page: one that would cost more than a build gives way to a build.

CREATE OR REPLACE FUNCTION trellis.give_way(reason text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RAISE SQLSTATE 'TR003' USING MESSAGE = reason;
END $$;

CREATE OR REPLACE FUNCTION trellis.is_forced() RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('trellis.force_incremental', true), '')::boolean, false);

-- The tables that a build of the view would read, with the partitions in place of their parents.
CREATE OR REPLACE FUNCTION trellis.read_tables(view_id integer) RETURNS SETOF pg_class
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT t.* FROM pg_class AS t WHERE t.oid = ANY (ARRAY(
    SELECT unnest(c.leaves || c.relation::oid) FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) WHERE s.view = view_id));
END;

-- About how many rows those have. A table that was never analyzed is taken to have one per 100 bytes.
CREATE OR REPLACE FUNCTION trellis.source_rows(view_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT coalesce(sum(pg_relation_size(oid) * CASE WHEN reltuples > 0 AND relpages > 0
      THEN reltuples / relpages / current_setting('block_size')::integer ELSE 0.01 END), 0)
    FROM trellis.read_tables(view_id));
END $$;

-- How many bytes of deltas or looked-up rows in one step of a page cost as much as a build. A byte on its way
-- through a page costs about what a build spends on 50 bytes of a source, or on 25 that it writes, and more
-- where it passes many lookups. NULL where no build can stand in.
CREATE OR REPLACE FUNCTION trellis.build_cost(v trellis.view) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT v.built OR trellis.is_forced() THEN
    RETURN NULL;
  END IF;
  RETURN ((SELECT coalesce(sum(pg_relation_size(oid)), 0) FROM trellis.read_tables(v.id)) / 50
    + (SELECT coalesce(sum(pg_relation_size(to_regclass(format('%I.%I', v.home, cells)))), 0) FROM trellis.side WHERE view = v.id) / 25
    + pg_relation_size(coalesce(v.successor, v.target)) / 25)
    / (SELECT greatest(1, count(*) / 2) FROM trellis.lookup WHERE view = v.id);
END $$;

-- How many such bytes a step may hold in memory.
CREATE OR REPLACE FUNCTION trellis.memory_limit(batch trellis.batch) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN greatest(2::bigint * (batch).page_bytes, 16 * 1024 * 1024);

-- How many bytes one step of this batch may make. A batch that is a part of a page has its share of the page's cost.
CREATE OR REPLACE FUNCTION trellis.budget(batch trellis.batch) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET enable_seqscan = on AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = batch.view);
BEGIN
  IF NOT v.built AND batch.first_id = batch.last_id THEN
    RETURN 1024 * 1024 * 1024;  -- a build that applies one row has nothing to give way to
  END IF;
  RETURN least(trellis.memory_limit(batch), trellis.build_cost(v));
END $$;

-- Ends a batch that has overrun its budget. Where only memory is short, the error has the batch split as one with a bad row is.
CREATE OR REPLACE FUNCTION trellis.overrun(batch trellis.batch) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = on AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = batch.view);
  divisible constant boolean := batch.kind IN ('changes', 'staged') AND batch.sources <> '{}' AND batch.cleared IS NULL
    AND (batch.first_id = batch.last_id) IS NOT TRUE;
BEGIN
  IF NOT v.built OR (divisible AND (trellis.build_cost(v) * coalesce(batch.share, 1) <= trellis.memory_limit(batch)) IS NOT TRUE) THEN
    RAISE program_limit_exceeded USING MESSAGE = 'the changes reach more rows than fit in memory at once';
  END IF;
  RETURN trellis.give_way('a change reaches so many rows that a build costs less');
END $$;

-- True, unless a step has made more bytes than its budget. The first few are free, so that a small page never asks for that.
CREATE OR REPLACE FUNCTION trellis.affords(batch trellis.batch, bytes bigint, budget bigint) RETURNS boolean
LANGUAGE sql
RETURN bytes <= 262144 OR bytes <= budget OR trellis.overrun(batch);

-- Gives way if a batch has more than one image for every two rows of the sources, as reading the log then takes longer than reading them.
CREATE OR REPLACE FUNCTION trellis.weigh(batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  free constant integer := 20000;
  room bigint;
BEGIN
  IF batch.kind <> 'changes' OR batch.concurrent OR trellis.is_forced() THEN
    RETURN;
  END IF;
  FOR attempt IN 1..2 LOOP
    room := coalesce(room, free);
    IF (SELECT coalesce(sum(trellis.count_changes(stem, batch.since, batch.until, least(room + 1, 2147483647)::integer)), 0)
        FROM trellis.source WHERE view = batch.view AND label = ANY (batch.sources)) <= room THEN
      RETURN;
    END IF;
    room := greatest(free, trellis.source_rows(batch.view) / 2);
  END LOOP;
  PERFORM trellis.give_way('so many rows have changed that a build costs less');
END $$;

-- Gives way unless each looked-up source, less its unapplied images, is what the view has applied. The caller has locked them.
CREATE OR REPLACE FUNCTION trellis.require_past(batch trellis.batch) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  broken regclass;
BEGIN
  SELECT c.relation INTO broken
  FROM trellis.view AS v JOIN trellis.progress AS p ON p.view = v.id JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
  WHERE v.id = batch.view AND v.built AND EXISTS (SELECT FROM trellis.lookup AS l WHERE l.view = v.id AND l.source = s.label) AND (
    EXISTS (SELECT FROM trellis.marker AS m WHERE m.stem = s.stem AND m.xid >= pg_snapshot_xmin(p.drained) AND NOT pg_visible_in_snapshot(m.xid, p.drained))
    OR EXISTS (SELECT FROM trellis.request AS r WHERE r.view = v.id AND r.source = s.label)
    OR CASE WHEN '_leaf' = ANY (s.columns) THEN s.label = ANY (trellis.repartitioned(v.id)) END);
  IF FOUND THEN
    PERFORM trellis.give_way(format('%s is not stored, and was truncated, has other partitions or is to be recomputed', broken));
  END IF;
END $$;
$file$;

EXECUTE $file$
-- The limits of a recursive query, in levels, rows and megabytes.

-- The limit in some unit: the setting trellis.max_recursion_UNIT, or else the default that the view brings.
CREATE OR REPLACE FUNCTION trellis.recursion_limit(unit text, by_default bigint) RETURNS bigint
LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('trellis.max_recursion_' || unit, true), '')::bigint, by_default);

-- Stops the view whose recursive query has passed that limit.
CREATE OR REPLACE FUNCTION trellis.stop_recursion(query text, unit text, by_default bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.stop(format(
    'recursive query %I passes its limit of %s %s: look for a cycle that it does not guard against, or raise trellis.max_recursion_%3$s',
    query, trellis.recursion_limit(unit, by_default), unit));
  RETURN false;
END $$;
$file$;

EXECUTE $file$
-- Seals and segments, and whether a view has work to do.

-- Whether the view has work that only a page running alone may do.
CREATE OR REPLACE FUNCTION trellis.has_repairs(view_id integer, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.request WHERE view = view_id AND pg_visible_in_snapshot(xid, cut))
    OR EXISTS (SELECT FROM trellis.source WHERE view = view_id AND (retry_at <= coalesce(as_of, clock_timestamp()) OR tried_at < as_of));
END $$;

-- Whether the logs hold anything that cut sees and the view has not applied.
CREATE OR REPLACE FUNCTION trellis.has_unapplied(view_id integer, cut pg_snapshot) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  sealed constant pg_snapshot := (SELECT sealed FROM trellis.progress WHERE view = view_id);
BEGIN
  RETURN EXISTS (SELECT FROM trellis.source WHERE view = view_id AND trellis.has_changes(stem, sealed, cut))
    OR EXISTS (SELECT FROM trellis.markers(view_id, sealed, cut))
    OR EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND NOT drained AND NOT trellis.covers(since, cut));
END $$;

-- Whether anything that cut sees is not applied yet, or the clock is earlier than as_of. Writes nothing.
CREATE OR REPLACE FUNCTION trellis.is_behind(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT v.built OR v.successor IS NOT NULL THEN
    RETURN true;
  ELSIF v.clock_tick IS NOT NULL THEN
    IF (SELECT clock FROM trellis.progress WHERE view = v.id) < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN
      RETURN true;
    END IF;
  END IF;
  RETURN trellis.has_unapplied(v.id, cut) OR trellis.has_repairs(v.id, cut, as_of);
END $$;

-- Moves the drained snapshot over the oldest segments that are drained. Takes the row that seals queue on.
CREATE OR REPLACE FUNCTION trellis.fold_segments(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.progress WHERE view = view_id FOR UPDATE;
  WITH folded AS (
    DELETE FROM trellis.segment AS g
    WHERE view = view_id AND drained
      AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND id < g.id AND NOT drained)
    RETURNING id, until)
  UPDATE trellis.progress SET drained = last.until, shown = NULL, interrupted_at = NULL, interruption = NULL, outlasts = false
  FROM (SELECT until FROM folded ORDER BY id DESC LIMIT 1) AS last
  WHERE view = view_id;
END $$;

-- Closes a segment at the present snapshot, if it would hold anything. One that holds a truncate is a barrier.
CREATE OR REPLACE FUNCTION trellis.seal(view_id integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  previous pg_snapshot;
  present pg_snapshot;
  marked boolean;
BEGIN
  PERFORM trellis.fold_segments(view_id);
  SELECT sealed, trellis.without_self(pg_current_snapshot()) INTO previous, present FROM trellis.progress WHERE view = view_id;
  marked := EXISTS (SELECT FROM trellis.markers(view_id, previous, present));
  IF NOT marked AND NOT EXISTS (SELECT FROM trellis.source WHERE view = view_id AND trellis.has_changes(stem, previous, present)) THEN
    RETURN false;
  END IF;
  INSERT INTO trellis.segment (view, since, until, barrier) VALUES (view_id, previous, present, marked);
  UPDATE trellis.progress SET sealed = present WHERE view = view_id;
  RETURN true;
END $$;

-- Forgets the segments after the last one drained, so that one page applies them all. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.unseal(view_id integer) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  WITH forgotten AS (
    DELETE FROM trellis.segment AS g
    WHERE view = view_id AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND id >= g.id AND drained)
    RETURNING id, since)
  UPDATE trellis.progress SET sealed = first.since
  FROM (SELECT since FROM forgotten ORDER BY id LIMIT 1) AS first
  WHERE view = view_id;
END;
$file$;

EXECUTE $file$
-- Stacks: maintained views that read maintained views.

-- The maintained views that a view reads, with the log through which it does.
CREATE OR REPLACE FUNCTION trellis.lowers(view_id integer) RETURNS TABLE (id integer, stem name, parallel boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT v.id, s.stem, trellis.is_parallel(v)
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) JOIN trellis.view AS v ON c.relation IN (v.target, v.successor)
  WHERE s.view = view_id;
END;

-- A view and the views under it, each with its longest way down. Installs can make a cycle, which ends at depth 100.
-- A view whose pages run side by side shows no one snapshot, so with in_step it is left out, as if it were a table.
CREATE OR REPLACE FUNCTION trellis.stack(view_id integer, in_step boolean) RETURNS TABLE (id integer, depth integer)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE under (id, depth) AS (
    SELECT view_id, 0
    UNION
    SELECT l.id, depth + 1 FROM under, trellis.lowers(under.id) AS l WHERE depth < 100 AND NOT (in_step AND l.parallel))
  SELECT under.id, max(under.depth) FROM under GROUP BY under.id;
END;

-- Whether the view reads a maintained view, or is read by one.
CREATE OR REPLACE FUNCTION trellis.is_stacked(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.capture WHERE relation IN (v.target, v.successor)) OR EXISTS (SELECT FROM trellis.lowers(v.id));
END $$;

-- Whether a maintained view meets another source in this one. Only then can its inputs stand at different snapshots.
CREATE OR REPLACE FUNCTION trellis.is_meeting(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN NOT trellis.is_parallel(v) AND (SELECT count(*) FROM trellis.source WHERE view = v.id) > 1
    AND (SELECT max(depth) > 0 AND max(depth) FILTER (WHERE id = v.id) = 0 FROM trellis.stack(v.id, in_step => true));
END $$;

-- Whether the view's table shows its sources as this snapshot sees them.
CREATE OR REPLACE FUNCTION trellis.is_level(v trellis.view, snapshot pg_snapshot) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT v.built OR v.successor IS NOT NULL OR v.error IS NOT NULL THEN
    RETURN false;
  END IF;
  RETURN NOT trellis.has_unapplied(v.id, snapshot) AND NOT EXISTS (SELECT FROM trellis.edit WHERE relation = v.target);
END $$;

-- The views under one that do not stand at the caller's snapshot: those that are not level, and those over such a one.
CREATE OR REPLACE FUNCTION trellis.lagging(view_id integer) RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  present constant pg_snapshot := trellis.with_self(pg_current_snapshot());
  under record;
  lagging integer[] := '{}';
BEGIN
  FOR under IN
    SELECT v, ARRAY(SELECT id FROM trellis.lowers(v.id)) AS lowers
    FROM trellis.stack(view_id, in_step => true) AS s JOIN trellis.view AS v USING (id) WHERE depth > 0 ORDER BY depth DESC, id
  LOOP
    IF under.lowers && lagging OR NOT trellis.is_level(under.v, present) THEN
      lagging := lagging || (under.v).id;
    END IF;
  END LOOP;
  RETURN lagging;
END $$;

-- Of some lagging views, deepest first, one that cannot be brought to a cut: one that is halted if there is any, or else one that is building.
CREATE OR REPLACE FUNCTION trellis.first_unready(lagging integer[]) RETURNS trellis.view
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT v FROM unnest(lagging) WITH ORDINALITY AS l (id, place) JOIN trellis.view AS v USING (id)
    WHERE trellis.hindrance(v) IS NOT NULL ORDER BY trellis.hindrance(v) = 'building', place LIMIT 1);
END $$;

-- The view under this one for which it waits, if there is one.
CREATE OR REPLACE FUNCTION trellis.awaited_view(v trellis.view) RETURNS trellis.view
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN CASE WHEN trellis.is_meeting(v) THEN trellis.first_unready(trellis.lagging(v.id)) END;
END $$;

-- That in words, or NULL.
CREATE OR REPLACE FUNCTION trellis.waiting_note(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  awaited constant trellis.view := trellis.awaited_view(v);
BEGIN
  RETURN 'waits for ' || awaited.name || ', which is ' || trellis.hindrance(awaited);
END $$;
$file$;

EXECUTE $file$
-- Cuts: how all that a view reads comes to stand at one snapshot.
--
-- The images of a maintained view carry its page's transaction, not the user's. So when the views under a
-- top lag, it stores a cut at the present snapshot. Each of them makes that the end of its next page, records
-- that it has reached it, and goes on. When all have, the top applies what the cut sees of its tables,
-- and what the views under it wrote until they reached it. A view under several tops takes their cuts in order.

-- Stores a cut for the views under a top. It holds their fences from before its snapshot until it commits,
-- so that no page of theirs can go past the cut without having seen it.
CREATE OR REPLACE FUNCTION trellis.open_cut(top_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.fence WHERE view IN (SELECT id FROM trellis.stack(top_id, in_step => true)) ORDER BY view FOR UPDATE;
  WITH present AS MATERIALIZED (
    SELECT trellis.without_self(pg_current_snapshot()) AS snapshot, clock_timestamp() AS made_at, top_id || trellis.lagging(top_id) AS views)
  INSERT INTO trellis.cut (view, top, depth, snapshot, made_at)
  SELECT id, top_id, depth, snapshot, made_at FROM present JOIN trellis.stack(top_id, in_step => true) ON id = ANY (views);
END $$;

-- Waits for a cut that is being stored for this view. It keeps no lock.
CREATE OR REPLACE FUNCTION trellis.pass_fence(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.fence WHERE view = view_id FOR SHARE;
  RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
EXCEPTION WHEN SQLSTATE 'TR002' THEN
  NULL;
END $$;

-- Whether every view that has yet to reach a top's cut can. One that was built since has gone past it,
-- and so has the copy of a partition that was adopted since, which stands in for the images before it.
CREATE OR REPLACE FUNCTION trellis.is_reachable(top_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN NOT EXISTS (
    SELECT FROM trellis.cut AS c JOIN trellis.view AS v ON v.id = c.view JOIN trellis.progress AS p ON p.view = c.view
    WHERE c.top = top_id AND c.reached IS NULL AND (
      trellis.is_parallel(v) OR (c.view <> c.top AND trellis.hindrance(v) IS NOT NULL)
      OR (v.built AND NOT trellis.covers(c.snapshot, coalesce(p.shown, p.sealed)))
      OR EXISTS (
        SELECT FROM trellis.source AS s JOIN trellis.marker AS m USING (stem)
        WHERE s.view = c.view AND m.basis IS NOT NULL AND NOT pg_visible_in_snapshot(m.xid, c.snapshot))));
END $$;

-- The cut at which the view's next page has to end, if there is one.
CREATE OR REPLACE FUNCTION trellis.next_cut(view_id integer) RETURNS trellis.cut
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT c FROM trellis.cut AS c WHERE view = view_id AND reached IS NULL AND trellis.is_reachable(top) ORDER BY made_at LIMIT 1);
END $$;

-- The deepest view under this cut's view that has yet to reach it, if there is one.
CREATE OR REPLACE FUNCTION trellis.straggler(own trellis.cut) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT view FROM trellis.cut
    WHERE top = own.top AND reached IS NULL AND depth > own.depth AND view IN (SELECT id FROM trellis.stack(own.view, in_step => true))
    ORDER BY depth DESC, view LIMIT 1);
END $$;

-- The transactions that have images or markers in a log, and that a snapshot does not see.
CREATE OR REPLACE FUNCTION trellis.logged_after(log_stem name, snapshot pg_snapshot) RETURNS SETOF xid8
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
  RETURN QUERY SELECT xid FROM trellis.marker WHERE stem = log_stem AND NOT pg_visible_in_snapshot(xid, snapshot);
  IF trellis.has_changes(log_stem, snapshot, pg_current_snapshot()) THEN
    RETURN QUERY EXECUTE format('SELECT DISTINCT _xid FROM trellis_log.%I WHERE _xid >= $1 OR _xid = ANY ($2)', log_stem || '_log')
    USING pg_snapshot_xmax(snapshot), trellis.in_progress(snapshot);
  END IF;
END $$;

-- The snapshot in which a view's sources stand at a cut that those under it have reached. No transaction ever
-- had it: it is a later one, less the transactions that wrote a table after the cut, and the pages that took a
-- view past it. So it differs from the cut only in pages, and its size follows the backlog and not the time.
-- It sees all that applied does, which is NULL for a build.
CREATE OR REPLACE FUNCTION trellis.snapshot_at(own trellis.cut, later pg_snapshot, applied pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN trellis.excluding(later, ARRAY(
    SELECT xid
    FROM trellis.source AS s
      LEFT JOIN (trellis.lowers(own.view) AS l JOIN trellis.cut AS theirs ON theirs.view = l.id AND theirs.top = own.top) USING (stem),
      trellis.logged_after(s.stem, own.snapshot) AS xid
    WHERE s.view = own.view AND pg_visible_in_snapshot(xid, applied) IS NOT TRUE
    -- A page whose trigger wrote one of the tables has to be applied whole.
    GROUP BY xid HAVING bool_or(pg_visible_in_snapshot(xid, theirs.reached)) IS NOT TRUE));
END $$;

-- Records that this transaction has brought a view to a cut.
CREATE OR REPLACE FUNCTION trellis.reach_cut(own trellis.cut) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.progress SET shown = own.snapshot WHERE view = own.view;
  IF own.view = own.top THEN
    DELETE FROM trellis.cut WHERE top = own.top;
  ELSE
    UPDATE trellis.cut SET reached = trellis.with_self(pg_current_snapshot()) WHERE (view, top, made_at) = (own.view, own.top, own.made_at);
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Live reads: whether a view's table and its pending changes can stand in for its query, in the reader's snapshot.
-- All of it only reads, and works on a standby.

-- Why they cannot, or NULL. It locks the logs, so the caller rolls its subtransaction back once it has read them.
CREATE OR REPLACE FUNCTION trellis.live_obstacle(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  reason text;
BEGIN
  IF NOT v.built OR v.error IS NOT NULL THEN
    RETURN CASE WHEN v.built THEN 'it is stopped' ELSE 'it is not built' END;
  END IF;
  SELECT CASE
    WHEN t.relfilenode IS DISTINCT FROM pg_relation_filenode(t.oid) OR trellis.is_edited(v) THEN 'its table may have been written by hand'
    WHEN EXISTS (SELECT FROM trellis.source WHERE view = v.id AND held > 0) OR EXISTS (SELECT FROM trellis.quarantine WHERE view = v.id)
      THEN 'it holds rows or values that fail'
    WHEN EXISTS (SELECT FROM trellis.request WHERE view = v.id) THEN 'a recompute is pending'
    WHEN v.concurrent AND EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND drained) THEN 'its pages have landed out of order'
  END INTO reason
  FROM pg_class AS t WHERE t.oid = coalesce(v.successor, v.target);
  RETURN CASE WHEN NOT FOUND THEN 'its table is gone' ELSE coalesce(reason, trellis.distrust(v)) END;
END $$;

-- The batch of all that the caller sees and the view has not applied, its own writes included, or why the query has to run.
-- Beyond 1,000 images, and one for every 20 rows of the sources, the query is faster.
CREATE OR REPLACE FUNCTION trellis.live_batch(v trellis.view, OUT batch trellis.batch, OUT obstacle text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  read record;
  lower record;
  images bigint;
  total bigint := 0;
  room bigint := 1000;
BEGIN
  obstacle := trellis.live_obstacle(v);
  IF obstacle IS NOT NULL THEN
    RETURN;
  END IF;
  batch := trellis.new_batch(v, 'changes', '{}');
  batch.until := pg_current_snapshot();
  FOR read IN
    SELECT s.label, s.stem, p.drained, (SELECT l FROM trellis.view AS l WHERE l.live AND c.relation IN (l.target, l.successor)) AS lower
    FROM trellis.source AS s JOIN trellis.progress AS p USING (view) JOIN trellis.capture AS c USING (stem) WHERE s.view = v.id
  LOOP
    IF (read.lower).id IS NOT NULL THEN
      lower := trellis.live_batch(read.lower);
      IF lower.obstacle IS NOT NULL OR (lower.batch).sources <> '{}' OR (read.lower).clock_tick IS NOT NULL THEN
        obstacle := format('it reads the live view %s, whose table is behind', (read.lower).name);
        RETURN;
      END IF;
    END IF;
    IF batch.since IS NULL THEN
      batch.since := read.drained;
      batch.finished := trellis.finished_or_own(read.drained);
    END IF;
    CONTINUE WHEN batch.finished = '{}' AND pg_snapshot_xmax(batch.since) >= pg_snapshot_xmax(batch.until);
    LOOP
      EXECUTE 'SELECT trellis_log.' || quote_ident(read.stem || '_probe') || '($1, $2, $3, $4)'
      INTO images USING batch.since, batch.until, batch.finished, least(room + 1, 2147483647)::integer;
      EXIT WHEN total + images <= room OR trellis.is_forced();
      IF room > 1000 THEN
        obstacle := 'it is so far behind that its query is faster';
        RETURN;
      END IF;
      room := greatest(1001, trellis.source_rows(v.id) / 20);
    END LOOP;
    IF images > 0 THEN
      batch.sources := batch.sources || read.label;
      total := total + images;
    END IF;
  END LOOP;
  batch.small := total <= trellis.few();
END $$;

-- What a live view's generated SQL calls when its shortcut gives no small batch. It returns NULL where the query has to run.
CREATE OR REPLACE FUNCTION trellis.unapplied_batch(view_home name) RETURNS trellis.batch
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v trellis.view;
  answer record;
BEGIN
  -- The query takes the predicate locks that a serializable reader relies on.
  IF current_setting('transaction_isolation') = 'serializable' THEN
    RETURN NULL;
  END IF;
  -- An old snapshot has the registry as it was before the version whose SQL is running.
  SELECT * INTO v FROM trellis.view WHERE home = view_home AND live
    AND EXISTS (SELECT FROM pg_class WHERE oid = to_regclass(quote_ident(view_home) || '.live'));
  IF v.id IS NULL THEN
    RETURN NULL;
  END IF;
  answer := trellis.live_batch(v);
  RETURN CASE WHEN answer.obstacle IS NULL THEN answer.batch END;
END $$;

-- Sets one of 8,192 bits for each place. Testing a row's bit takes half as long as looking for it among the places, and spares most rows that.
CREATE OR REPLACE FUNCTION trellis.sieve(places tid[]) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
  bits bytea := decode(repeat('00', 1024), 'hex');
  place tid;
BEGIN
  FOREACH place IN ARRAY places LOOP
    bits := set_bit(bits, hashtid(place) & 8191, 1);
  END LOOP;
  RETURN bits;
END $$;

-- Why a read of a live view would run its query now, or NULL. It keeps no lock.
CREATE OR REPLACE FUNCTION trellis.why_query_runs(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  reason text;
BEGIN
  IF NOT v.live THEN
    RETURN NULL;
  END IF;
  reason := (trellis.live_batch(v)).obstacle;
  RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
EXCEPTION
  WHEN SQLSTATE 'TR002' THEN
    RETURN reason;
  WHEN OTHERS THEN
    RETURN SQLERRM;
END $$;

-- Fails as a read of a live view would for a role that may not read it.
CREATE OR REPLACE FUNCTION trellis.require_reader(view_home name, reader name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.view WHERE home = view_home AND has_table_privilege(reader, live_view, 'SELECT')) THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for view %s', (SELECT name FROM trellis.view WHERE home = view_home));
  END IF;
END $$;
$file$;

EXECUTE $file$
-- The registry of hidden tables, which builds, verify and repair work from.

-- Registers the table <label>_<kind>. The view <label>_expected says what it should hold.
CREATE OR REPLACE FUNCTION trellis.add_table(
  home name, label name, kind trellis.table_kind, identity name[], partials name[], source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side (view, label, cells, expected, source, locators, kind, identity, partials)
  SELECT v.id, label, label || '_' || kind::text, label || '_expected', source, locators, kind, identity, partials
  FROM trellis.view AS v WHERE v.home = add_table.home;
END;

-- The columns of a hidden table in order, without some of them.
CREATE OR REPLACE FUNCTION trellis.columns_except(stored regclass, left_out name[]) RETURNS name[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = stored AND attnum > 0 AND attname <> ALL (left_out) ORDER BY attnum);
$file$;

EXECUTE $file$
-- The registry of the ways in which pages read sources.

CREATE OR REPLACE FUNCTION trellis.add_lookup(home name, source name, columns name[]) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.lookup SELECT v.id, source, columns FROM trellis.view AS v WHERE v.home = add_lookup.home ON CONFLICT DO NOTHING;
END;

-- Names each index that the view's pages rely on and the server lacks. The view stays exact without it.
CREATE OR REPLACE FUNCTION trellis.index_notes(v trellis.view) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT format('is slow: its pages look rows up in %s, which has no index on (%s)', relation, names)
    FROM trellis.lookup AS l, LATERAL (
      SELECT min(a.relation)::regclass AS relation, array_agg(a.attnum) AS attnums,
        string_agg(quote_ident(trellis.column_name(a.relation, a.attnum)), ', ' ORDER BY array_position(l.columns, a.name)) AS names
      FROM trellis.anchored(to_regclass(trellis.hidden(v, l.source, 'source'))) AS a WHERE a.name = ANY (l.columns)) AS sought
    WHERE l.view = v.id AND relation IS NOT NULL AND NOT EXISTS (
      SELECT FROM pg_index WHERE indrelid = relation AND indisvalid AND indpred IS NULL AND indkey[0] = ANY (attnums))
    ORDER BY 1);
END $$;
$file$;

EXECUTE $file$
-- Keys and images: how a user names the rows of a source, and how held rows are shown.
--
-- A view reads a table's primary key only if its query names all of it, so that any other can be widened or
-- replaced. Without it, maintenance knows a row by the columns that it does read. The routines here translate,
-- by looking the row up in the table under whatever primary key that has at the time.

-- The primary key of a source's table, unless the view reads it or there is none.
CREATE OR REPLACE FUNCTION trellis.unread_key(s trellis.source) RETURNS TABLE (name name, type text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT a.attname, trellis.bare_type(a.attrelid, a.attnum)
  FROM trellis.capture AS c
    JOIN pg_constraint AS k ON k.conrelid = c.relation AND k.contype = 'p'
    JOIN pg_attribute AS a ON a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey)
  WHERE c.stem = s.stem AND s.key = '{}'
  ORDER BY array_position(k.conkey, a.attnum);
END;

CREATE OR REPLACE FUNCTION trellis.has_unread_key(s trellis.source) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM trellis.unread_key(s));

-- The columns that a source's rows are found by: its key, or else all that have an equality.
CREATE OR REPLACE FUNCTION trellis.finding_columns(s trellis.source) RETURNS name[]
LANGUAGE sql IMMUTABLE
RETURN coalesce(nullif(s.key, '{}'), ARRAY(SELECT name FROM unnest(s.columns) AS name WHERE name <> ALL (s.opaque)));

-- A value as its type prints it, and so reads it back. A user's cast to text may do anything.
CREATE OR REPLACE FUNCTION trellis.printed(value anyelement) RETURNS text
LANGUAGE sql STABLE AS 'SELECT CASE pg_catalog.num_nulls(value) WHEN 0 THEN pg_catalog.concat(value) END';

-- The condition that a column has one of these values, NULL included. Constants let an index find the rows.
-- An extension's type has its operators in its own schema.
CREATE OR REPLACE FUNCTION trellis.among(name name, type regtype, items text[]) RETURNS text
LANGUAGE sql STABLE
RETURN '(' || concat_ws(' OR ',
  (SELECT format(CASE WHEN t.typtype = 'b' AND t.typelem = 0 THEN '%1$I::%2$s OPERATOR(%4$s.=) ANY (ARRAY[%3$s])' ELSE '%1$I::%2$s IN (%3$s)' END,
            among.name, format_type(type, -1), string_agg(format('%L::%s', item, format_type(type, -1)), ', '), t.typnamespace::regnamespace)
   FROM unnest(items) AS item, pg_type AS t
   WHERE item IS NOT NULL AND t.oid = type GROUP BY t.typtype, t.typelem, t.typnamespace),
  CASE WHEN array_position(items, NULL) > 0 THEN format('%I IS NULL', name) END,
  -- An image cannot tell a JSON null from none.
  CASE WHEN array_position(items, NULL) > 0 AND type = 'jsonb'::regtype THEN format('%I::jsonb = ''null''', name) END) || ')';

-- A query for the condition that selects at least the rows of a relation, by some of its columns. NULL if it is empty.
CREATE OR REPLACE FUNCTION trellis.region_query(columns name[], relation text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT concat_ws('' AND '', ''true''%s) FROM %s AS r HAVING count(*) > 0',
  trellis.each(columns, ', trellis.among(%1$L, pg_typeof(trellis.any_of(r.%1$I)), array_agg(DISTINCT trellis.printed(r.%1$I)))'), relation);

-- The condition that selects at least a source's rows with one of some keys. Without a primary key, a key is any of the columns.
CREATE OR REPLACE FUNCTION trellis.key_scope(v trellis.view, s trellis.source, keys jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  alike record;
  region text;
  regions text[];
BEGIN
  FOR alike IN
    SELECT coalesce(nullif(s.key, '{}'), ARRAY(SELECT name FROM unnest(s.columns) AS name WHERE k.value ? name AND name <> ALL (s.opaque))) AS columns,
           jsonb_agg(k.value) AS keys
    FROM jsonb_array_elements(keys) AS k GROUP BY 1
  LOOP
    EXECUTE trellis.region_query(alike.columns, format('jsonb_populate_recordset(NULL::%s, $1)', trellis.hidden(v, s.label, 'staged')))
    INTO region USING alike.keys;
    regions := regions || region;
  END LOOP;
  RETURN '(' || array_to_string(regions, ' OR ') || ')';
END $$;

-- The condition that selects at least the held rows of a source, and the rows like them. NULL if none is held.
CREATE OR REPLACE FUNCTION trellis.held_scope(v trellis.view, s trellis.source) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  scope text;
BEGIN
  EXECUTE trellis.region_query(trellis.finding_columns(s), trellis.hidden(v, s.label, 'held')) INTO scope;
  RETURN scope;
END $$;

-- The expression for a row r of a source as JSON that can be read back. A user's type goes as text, since
-- it may have a cast to JSON that its input function does not understand, as hstore has.
CREATE OR REPLACE FUNCTION trellis.image_expression(v trellis.view, s trellis.source) RETURNS text
LANGUAGE sql STABLE
RETURN (
  SELECT format('(to_jsonb(r.*) - ''{_id,_n,_key}''::text[] || jsonb_object(%L::text[], ARRAY[%s]::text[]))',
    coalesce(array_agg(attname ORDER BY attnum), '{}'), string_agg(format('trellis.printed(r.%I)', attname), ', ' ORDER BY attnum))
  FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
  WHERE attrelid = trellis.hidden(v, s.label, 'staged')::regclass AND t.typnamespace <> 'pg_catalog'::regnamespace);

-- The query for the rows of a source's table that meet a condition: the unread key as _key, and the columns read.
CREATE OR REPLACE FUNCTION trellis.keyed_rows_query(v trellis.view, s trellis.source, condition text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT jsonb_build_object(%s) AS _key%s FROM %s AS t WHERE %s',
  (SELECT string_agg(format('%1$L, t.%1$I', name), ', ') FROM trellis.unread_key(s)),
  (SELECT string_agg(format(', t.%I::%s AS %I', trellis.column_name(relation, attnum), trellis.bare_type(anchor, place::smallint), name), '')
   FROM to_regclass(trellis.hidden(v, s.label, 'source')) AS anchor, trellis.anchored(anchor)),
  (SELECT relation FROM trellis.capture WHERE stem = s.stem), condition);

-- A user's object of column values as the view's hidden tables would show it:
-- under their names, in their types' own spelling, and without unread columns.
CREATE OR REPLACE FUNCTION trellis.import_image(v trellis.view, s trellis.source, image jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := trellis.hidden(v, s.label, 'source');
  stranger text;
  typed jsonb;
BEGIN
  IF jsonb_typeof(image) IS DISTINCT FROM 'object' THEN
    RAISE invalid_parameter_value USING MESSAGE = format('a key or image is a JSON object by column name, not %s', coalesce(image::text, 'NULL'));
  END IF;
  SELECT name INTO stranger FROM jsonb_object_keys(image) AS name
  WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = trellis.anchored_table(anchor) AND attname = name);
  IF FOUND THEN
    RAISE undefined_column USING MESSAGE = format('%s has no column %I', trellis.anchored_table(anchor), stranger);
  END IF;
  SELECT coalesce(jsonb_object_agg(a.name, given.value), '{}') INTO image
  FROM trellis.anchored(anchor) AS a JOIN jsonb_each(image) AS given ON given.key = trellis.column_name(a.relation, a.attnum);
  EXECUTE format('SELECT %s FROM jsonb_populate_record(NULL::%s, $1) AS r', trellis.image_expression(v, s), trellis.hidden(v, s.label, 'staged'))
  INTO typed USING image;
  RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(typed) WHERE image ? key);
END $$;

-- A user's key as the columns by which maintenance knows its row. For an unread key those are what the row
-- holds, or if it is gone what the user gave. A held row that the table lacks is shown by, and can be named by, all of them.
CREATE OR REPLACE FUNCTION trellis.import_key(v trellis.view, s trellis.source, key jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  imported constant jsonb := trellis.import_image(v, s, key);
  wanted name[];
  lacking boolean;
  definitions text;
  condition text;
  image jsonb;
BEGIN
  SELECT array_agg(name), string_agg(format('%I %s', name, type), ', '), bool_or(NOT key ? name OR (key -> name = 'null' AND type <> 'jsonb'))
  INTO wanted, definitions, lacking FROM trellis.unread_key(s);
  IF wanted IS NULL THEN
    wanted := s.key;
    SELECT bool_or(NOT imported ? attname OR (imported -> attname = 'null' AND atttypid <> 'jsonb'::regtype)) INTO lacking
    FROM pg_attribute WHERE attrelid = trellis.hidden(v, s.label, 'staged')::regclass AND attname = ANY (s.key);
  ELSIF lacking AND imported ?& array_remove(trellis.finding_columns(s), '_leaf')::text[] THEN
    RETURN imported;
  END IF;
  IF lacking THEN
    RAISE invalid_parameter_value USING MESSAGE = format('the key %s lacks a column of the primary key (%s)', key, trellis.each(wanted, '%I', ', '));
  ELSIF definitions IS NULL THEN
    RETURN imported;
  END IF;
  EXECUTE trellis.region_query(wanted, format('(SELECT * FROM jsonb_to_record($1) AS given (%s))', definitions)) INTO condition USING key;
  EXECUTE format('SELECT %s FROM (%s) AS r', trellis.image_expression(v, s), trellis.keyed_rows_query(v, s, condition)) INTO image;
  RETURN coalesce(image, (SELECT jsonb_object_agg(name, imported -> name) FROM unnest(s.columns) AS name), '{}');
END $$;

-- The images of the held rows that an unread key cannot name, as the table no longer has them. Those with a
-- positive count were changed without capture's knowledge, and the others are removals.
CREATE OR REPLACE FUNCTION trellis.stray_rows(v trellis.view, s trellis.source, OUT images jsonb, OUT uncaptured boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  images := '[]';
  uncaptured := false;
  IF s.held > 0 AND trellis.has_unread_key(s) THEN
    EXECUTE format($sql$
      SELECT coalesce(jsonb_agg(%1$s), '[]'), count(*) FILTER (WHERE _n > 0) > 0
      FROM (SELECT -_n AS _n%2$s FROM %3$s WHERE _n < 0 AND %5$s UNION ALL SELECT _n%2$s FROM %4$s WHERE _n < 0) AS r$sql$,
      trellis.image_expression(v, s), trellis.each(s.columns, ', %I'),
      trellis.hidden(v, s.label, 'applied'), trellis.hidden(v, s.label, 'held'), coalesce(trellis.held_scope(v, s), 'false'))
    INTO images, uncaptured;
  END IF;
END $$;

-- A source's held rows as trellis.held shows them, under the present names of their columns. Rows that differ only
-- in an unread key are held as one, and are listed by the keys of as many such rows of the table.
CREATE OR REPLACE FUNCTION trellis.list_held(v trellis.view, s trellis.source)
RETURNS TABLE (key jsonb, error text, attempts integer, held_at timestamptz, retry_at timestamptz, image jsonb, n integer)
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 SET DateStyle = 'ISO' SET jit = off AS $$
DECLARE
  anchor constant regclass := to_regclass(trellis.hidden(v, s.label, 'source'));
  alike text := 'SELECT NULL::text, NULL::jsonb[] WHERE false';
BEGIN
  IF s.held = 0 THEN
    RETURN;
  END IF;
  IF trellis.has_unread_key(s) AND has_table_privilege(trellis.anchored_table(anchor), 'SELECT') THEN
    alike := format('SELECT ROW(%s)::text, array_agg(_key ORDER BY _key DESC) FROM (%s) AS r WHERE %s GROUP BY 1',
      trellis.each(s.columns, 'r.%I', ', '), trellis.keyed_rows_query(v, s, 'true'), coalesce(trellis.held_scope(v, s), 'false'));
  END IF;
  RETURN QUERY EXECUTE format($sql$
    WITH names AS MATERIALIZED (
      SELECT name, trellis.column_name(relation, attnum) AS present FROM trellis.anchored($1) WHERE attnum > 0),
    alike (_row, _keys) AS MATERIALIZED (%s)
    SELECT listed.key, h._error, h._attempts, h._held_at, h._retry_at, shown.image || listed.key, listed.n
    FROM %s AS h LEFT JOIN alike ON alike._row = ROW(%s)::text,
      LATERAL (
        SELECT coalesce(jsonb_object_agg(present, to_jsonb(h.*) -> name) FILTER (WHERE $2 = '{}' OR name = ANY ($2)), '{}'),
               coalesce(jsonb_object_agg(present, to_jsonb(h.*) -> name), '{}')
        FROM names) AS shown (key, image),
      LATERAL (
        SELECT key, 1 FROM unnest(alike._keys[:h._n]) AS key
        UNION ALL SELECT shown.key, h._n - coalesce(cardinality(alike._keys[:h._n]), 0)) AS listed (key, n)
    WHERE listed.n <> 0$sql$, alike, trellis.hidden(v, s.label, 'held'), trellis.each(s.columns, 'h.%I', ', '))
  USING anchor, s.key;
END $$;
$file$;

EXECUTE $file$
-- What only the views that release 1 installed need. Their SQL has no correction
-- functions, and registers its hidden tables without their structure.

-- The columns of a hidden table: all in order, those of its unique index, and its partials, which alone are NOT NULL.
CREATE OR REPLACE FUNCTION trellis.layout(cells regclass, OUT columns name[], OUT identity name[], OUT partials name[])
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT array_agg(attname ORDER BY attnum),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnum = ANY (i.indkey)),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnotnull)
  FROM pg_attribute JOIN pg_index AS i ON i.indrelid = attrelid AND i.indisunique
  WHERE attrelid = cells AND attnum > 0;
END;

-- Completes what trellis.add_side registered, which it did before the tables were made.
CREATE OR REPLACE FUNCTION trellis.describe_release1_tables(v trellis.view) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  UPDATE trellis.side AS s
  SET kind = CASE WHEN s.cells = s.label || '_matches' THEN 'matches' ELSE 'cells' END::trellis.table_kind,
    (identity, partials) = (SELECT l.identity, l.partials FROM trellis.layout(format('%I.%I', v.home, s.cells)::regclass) AS l)
  WHERE s.view = v.id AND s.kind IS NULL;
END;

-- The deltas that make right those cells of a side that agree in their locators with a staged row.
CREATE OR REPLACE FUNCTION trellis.corrections(cell anyelement, batch trellis.batch) RETURNS SETOF anyelement
LANGUAGE plpgsql AS $$
DECLARE
  stored constant regclass := (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(cell));
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = batch.view);
  layout constant record := trellis.layout(stored);
  side trellis.side;
  region text;
BEGIN
  SELECT * INTO side FROM trellis.side WHERE view = v.id AND cells = (SELECT relname FROM pg_class WHERE oid = stored);
  EXECUTE trellis.region_query(side.locators, trellis.hidden(v, side.label, 'named')) INTO region;
  IF region IS NULL THEN
    RETURN;
  END IF;
  RETURN QUERY EXECUTE format($sql$
    SELECT (cell).* FROM (
      SELECT ROW(%1$s)::%2$s AS cell
      FROM (SELECT 1 AS _sign, * FROM %3$I.%4$I WHERE %5$s UNION ALL SELECT -1, * FROM %2$s WHERE %5$s) AS c
      GROUP BY %6$s HAVING %7$s) AS correction$sql$,
    (SELECT string_agg(format(CASE WHEN name = ANY (layout.identity) THEN 'c.%I'
                                   WHEN name = ANY (layout.partials) THEN 'sum(c._sign * c.%I)'
                                   ELSE 'trellis.any_of(c.%I)' END, name), ', ' ORDER BY place)
     FROM unnest(layout.columns) WITH ORDINALITY AS c (name, place)),
    stored, v.home, side.expected, region,
    trellis.each(layout.identity, 'c.%I', ', '), trellis.each(layout.partials, 'sum(c._sign * c.%I) <> 0', ' OR '));
END $$;
$file$;

EXECUTE $file$
-- Quarantine. A row that cannot be applied is kept, with its sign, in the table
-- <source>_held. Deltas add up in any order, so the cells stay exact for all other
-- rows, and the change that deletes or mends a held row cancels it.

-- The expression that identifies a row: its primary key, or else all that is read of it.
CREATE OR REPLACE FUNCTION trellis.row_key(s trellis.source, alias text) RETURNS text
LANGUAGE sql STABLE
RETURN format('ROW(%s)::text', trellis.each(CASE WHEN s.key = '{}' THEN s.columns ELSE s.key END, alias || '.%I', ', '));

-- The expression for how many of a source's rows one held row stands for in trellis.held.
CREATE OR REPLACE FUNCTION trellis.held_weight(s trellis.source) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN trellis.has_unread_key(s) THEN 'greatest(_n, 1)' ELSE '1' END;

-- Brings the registry's count of held rows up to date.
CREATE OR REPLACE FUNCTION trellis.count_held(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('SELECT coalesce(sum(%s), 0), min(_retry_at), min(_tried_at) FILTER (WHERE _dependent) FROM %s',
      trellis.held_weight(s), trellis.hidden(v, s.label, 'held'))
    INTO s.held, s.retry_at, s.tried_at;
    UPDATE trellis.source SET held = s.held, retry_at = s.retry_at, tried_at = s.tried_at
    WHERE view = v.id AND label = s.label AND (held, retry_at, tried_at) IS DISTINCT FROM (s.held, s.retry_at, s.tried_at);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trellis.writes_held_key(v trellis.view, batch trellis.batch) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  s trellis.source;
  written boolean;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND held > 0 AND label = ANY (batch.sources) LOOP
    EXECUTE format('SELECT EXISTS (SELECT FROM %s($1) AS c WHERE (%s IN (SELECT %s FROM %s AS h)) IS TRUE)',
      trellis.hidden(v, s.label, 'changes'), trellis.row_key(s, 'c'), trellis.row_key(s, 'h'), trellis.hidden(v, s.label, 'held'))
    INTO written USING batch;
    IF written THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN false;
END $$;

-- Moves one staged row to its source's held rows. A flood stops the view, which rolls the page back.
CREATE OR REPLACE FUNCTION trellis.hold(v trellis.view, staged_id bigint, error text, dependent boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  moved integer;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format($sql$
      WITH bad AS (DELETE FROM %1$s WHERE _id = $1 RETURNING *)
      INSERT INTO %2$s (_n, _error, _dependent%3$s) SELECT _n, $2, $3%3$s FROM bad RETURNING %4$s$sql$,
      trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'held'), trellis.each(s.columns, ', %I'), trellis.held_weight(s))
    INTO moved USING staged_id, error, dependent;
    EXIT WHEN moved > 0;
  END LOOP;
  UPDATE trellis.source SET held = held + coalesce(moved, 0) WHERE view = v.id AND label = s.label;
  IF (SELECT sum(held) FROM trellis.source WHERE view = v.id) > v.max_held THEN
    PERFORM trellis.stop(format(
      'more than %s rows cannot be applied, the latest in %s with: %s; mend them or raise trellis.view.max_held, then resume the view',
      v.max_held, (SELECT relation FROM trellis.capture WHERE stem = s.stem), error));
  END IF;
END $$;

-- Stages the held rows, h, that meet a condition. Returns their history for back_off, by source and key.
CREATE OR REPLACE FUNCTION trellis.restage(v trellis.view, s trellis.source, condition text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  history jsonb;
BEGIN
  EXECUTE format($sql$
    WITH retried AS (DELETE FROM %1$s AS h WHERE %2$s RETURNING *),
    staged AS (INSERT INTO %3$s SELECT NULL, _n%4$s FROM retried)
    SELECT jsonb_object_agg(%5$s, jsonb_build_object('attempts', _attempts, 'held_at', _held_at, 'retry_at', _retry_at))
    FROM retried AS h$sql$,
    trellis.hidden(v, s.label, 'held'), condition, trellis.hidden(v, s.label, 'staged'),
    trellis.each(s.columns, ', %I'), trellis.row_key(s, 'h'))
  INTO history;
  RETURN jsonb_strip_nulls(jsonb_build_object(s.label, history));
END $$;

-- Gives the rows that failed again their history back. The wait of one that was due doubles, up to an hour.
CREATE OR REPLACE FUNCTION trellis.back_off(v trellis.view, history jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND held > 0 AND history ? label LOOP
    EXECUTE format($sql$
      UPDATE %s AS h
      SET _attempts = was.attempts + (was.retry_at <= $2)::integer,
          _held_at = was.held_at,
          _retry_at = CASE WHEN was.retry_at > $2 THEN was.retry_at
                           ELSE $2 + least(interval '10 seconds' * 2 ^ least(was.attempts, 9), interval '1 hour') END
      FROM jsonb_each($1) AS tried, jsonb_to_record(tried.value) AS was (attempts integer, held_at timestamptz, retry_at timestamptz)
      WHERE tried.key = %s$sql$,
      trellis.hidden(v, s.label, 'held'), trellis.row_key(s, 'h'))
    USING history -> s.label, clock_timestamp();
  END LOOP;
  PERFORM trellis.count_held(v);
END $$;

-- Counts an output value that failed for a row of the target. The row's removal fails alike, and cancels it.
CREATE OR REPLACE FUNCTION trellis.quarantine_value(home name, output name, key jsonb, error text, n bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  view_id constant integer := (SELECT id FROM trellis.view WHERE view.home = quarantine_value.home);
BEGIN
  INSERT INTO trellis.quarantine AS q (view, output, digest, key, n, error)
  VALUES (view_id, $2, trellis.digest($3::text), $3, $5, $4)
  ON CONFLICT (view, output, digest) DO UPDATE
  SET n = q.n + excluded.n, error = CASE WHEN excluded.n > 0 THEN excluded.error ELSE q.error END;
  DELETE FROM trellis.quarantine WHERE (view, output, digest, n) = (view_id, $2, trellis.digest($3::text), 0);
END $$;

CREATE OR REPLACE FUNCTION trellis.held_count(view_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT coalesce(sum(held), 0) FROM trellis.source WHERE view = view_id)
    + (SELECT count(*) FROM trellis.quarantine WHERE view = view_id);
END $$;
$file$;

EXECUTE $file$
-- Finding the rows that fail a batch. They are copied to <source>_staged, where a
-- probe evaluates them without writing. Most bad rows fail by themselves, and probes
-- find those. The rest are dependent: they fail with other rows, or when stored.
--
-- A copy has no _id and is found by its place in the table, which is cheap. Only rows
-- under suspicion are netted and numbered, so that they can be halved down to one.

CREATE OR REPLACE FUNCTION trellis.sources_by_size(view_id integer) RETURNS SETOF trellis.source
LANGUAGE sql
BEGIN ATOMIC
  SELECT s.* FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
  WHERE s.view = view_id ORDER BY c.leaves <> '{}', pg_relation_size(c.relation), s.label;
END;

-- A batch for one source or all, which is yet to be told its staged rows. A release runs it beside other pages.
CREATE OR REPLACE FUNCTION trellis.staged_batch(v trellis.view, kind text, source name DEFAULT NULL) RETURNS trellis.batch
LANGUAGE plpgsql STABLE AS $$
DECLARE
  batch trellis.batch := trellis.new_batch(v, kind,
    ARRAY(SELECT label FROM trellis.source WHERE view = v.id AND label = coalesce(staged_batch.source, label)));
BEGIN
  batch.concurrent := v.concurrent AND v.workers > 1;
  RETURN batch;
END $$;

CREATE OR REPLACE FUNCTION trellis.unstage(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staged regclass;
BEGIN
  FOR staged IN SELECT trellis.hidden(v, label, 'staged') FROM trellis.source WHERE view = v.id LOOP
    IF pg_relation_size(staged) > 1024 * 1024 THEN
      BEGIN
        EXECUTE format('LOCK %1$s NOWAIT; TRUNCATE %1$s', staged);
      EXCEPTION WHEN lock_not_available THEN
        NULL;  -- another page or a dump has it
      END;
    END IF;
    EXECUTE format('DELETE FROM %s', staged);
  END LOOP;
END $$;

-- Applies a batch, or else leaves no trace and returns the error that its rows raise.
CREATE OR REPLACE FUNCTION trellis.row_error(v trellis.view, batch trellis.batch) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.apply(v, batch);
  RETURN NULL;
EXCEPTION WHEN OTHERS OR assert_failure THEN
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
  RETURN SQLERRM;
END $$;

-- The columns of a source that a side's cells are located by. Rows that agree in them are neighbours.
CREATE OR REPLACE FUNCTION trellis.locating_columns(s trellis.source, side trellis.side) RETURNS name[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT name FROM unnest(side.locators) AS name WHERE name = ANY (s.columns) AND name <> ALL (s.opaque));

-- Nets the staged rows at some places, or all, and numbers them from after + 1. Returns the last number.
-- Removals go first, so that no key is there twice, and neighbours together, so that a cell is seldom written twice.
CREATE OR REPLACE FUNCTION trellis.number_staged(v trellis.view, s trellis.source, places tid[], after bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  net constant record := trellis.netting(s);
  added bigint;
BEGIN
  EXECUTE format($sql$
    WITH i AS (DELETE FROM %1$s WHERE $1 IS NULL OR ctid = ANY ($1) RETURNING *)
    INSERT INTO %1$s SELECT $2 + row_number() OVER (ORDER BY sum(i._n) > 0%2$s), sum(i._n)%3$s
    FROM i GROUP BY %4$s HAVING sum(i._n) <> 0$sql$,
    trellis.hidden(v, s.label, 'staged'),
    (SELECT trellis.each(trellis.locating_columns(s, side), ', i.%I')
     FROM trellis.side WHERE view = v.id AND source = s.label ORDER BY place LIMIT 1),
    net.items, net.groups)
  USING places, after;
  GET DIAGNOSTICS added = ROW_COUNT;
  RETURN after + added;
END $$;

-- Runs the staged rows numbered first to last, at most widest at a time, and holds each that fails. Returns their number.
-- The stride halves towards a bad row and grows again behind it, so a run of bad rows costs one try each.
CREATE OR REPLACE FUNCTION trellis.bisect(v trellis.view, batch trellis.batch, first bigint, last bigint, widest bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  stride bigint := widest;
  failed_at bigint := 0;  -- the end of the latest range that failed
  error text;
  held bigint := 0;
BEGIN
  WHILE first <= last LOOP
    batch.first_id := first;
    batch.last_id := least(first + stride - 1, last);
    batch.share := (batch.last_id - first + 1.0) / last;
    batch.small := batch.last_id - first < trellis.few();
    error := trellis.row_error(v, batch);
    IF error IS NULL THEN
      first := batch.last_id + 1;
    ELSIF first = batch.last_id THEN
      PERFORM trellis.hold(v, first, error, dependent => batch.kind <> 'probe');
      held := held + 1;
      first := first + 1;
      failed_at := 0;
      CONTINUE;
    ELSE
      failed_at := batch.last_id;
    END IF;
    stride := CASE WHEN first <= failed_at THEN (failed_at - first + 2) / 2 ELSE least(stride * 16, widest) END;
  END LOOP;
  RETURN held;
END $$;

-- Holds the staged rows that fail by themselves, and says whether it met any. A bad row
-- may be cancelled by a removal anywhere among them, so then the suspects are netted together.
CREATE OR REPLACE FUNCTION trellis.screen(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  staged regclass;
  blocks integer;
  stride integer;
  removals boolean;
  slice trellis.batch;
  suspects tid[];
  numbered bigint := 0;
  first bigint;
  met boolean := false;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    staged := trellis.hidden(v, s.label, 'staged');
    blocks := pg_relation_size(staged) / current_setting('block_size')::integer;
    stride := greatest(32, blocks / 256);
    slice := trellis.staged_batch(v, 'probe', s.label);
    EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE _n < 0)', staged) INTO removals;
    FOR block IN 0..blocks - 1 BY stride LOOP
      slice.first_place := format('(%s,0)', block);
      slice.last_place := format('(%s,0)', block + stride);
      IF trellis.row_error(v, slice) IS NOT NULL THEN
        EXECUTE format('SELECT $1 || array_agg(ctid) FROM %s WHERE ctid BETWEEN $2 AND $3', staged)
        INTO suspects USING suspects, slice.first_place, slice.last_place;
        met := true;
      END IF;
      CONTINUE WHEN suspects IS NULL OR (removals AND block + stride < blocks);
      first := numbered + 1;
      numbered := trellis.number_staged(v, s, suspects, numbered);
      PERFORM trellis.bisect(v, trellis.staged_batch(v, 'probe', s.label), first, numbered, widest => numbered);
      suspects := NULL;
    END LOOP;
  END LOOP;
  RETURN met;
END $$;

-- Applies the staged rows and holds those that fail. With failed, they are known not to apply as they are.
-- Small tables go first, so that a failing pair of rows is blamed on the fact, not the dimension.
CREATE OR REPLACE FUNCTION trellis.apply_staged(v trellis.view, failed boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  whole trellis.batch := trellis.staged_batch(v, 'staged');
  started timestamptz;
  s trellis.source;
  staged bigint;
  held bigint;
BEGIN
  whole.first_place := '(0,0)';
  whole.last_place := '(4294967294,0)';
  PERFORM trellis.count_held(v);
  failed := NOT trellis.screen(v) AND failed;
  LOOP
    IF NOT failed THEN
      EXIT WHEN trellis.row_error(v, whole) IS NULL;
    END IF;
    started := clock_timestamp();
    staged := 0;
    FOR s IN SELECT * FROM trellis.sources_by_size(v.id) LOOP
      staged := trellis.number_staged(v, s, NULL, staged);
    END LOOP;
    held := trellis.bisect(v, trellis.staged_batch(v, 'staged'), 1, staged, widest => greatest(staged / 32, 256));
    EXIT WHEN held IN (0, 1, staged);
    -- Some may have failed only for want of rows that came after them.
    PERFORM trellis.unstage(v);
    PERFORM trellis.restage(v, source, format('_dependent AND _tried_at >= %L', started)) FROM trellis.source WHERE view = v.id;
    PERFORM trellis.count_held(v);
    failed := false;
  END LOOP;
  PERFORM trellis.unstage(v);
  PERFORM trellis.count_held(v);
END $$;

-- Applies a batch's changes together with some held rows, and holds what fails. The rows retried are those that are:
--   written    of a key that the batch changes; with none such, the batch has just failed
--   due        past their backoff
--   dependent  due, or held for how they met other rows
CREATE OR REPLACE FUNCTION trellis.isolate(v trellis.view, batch trellis.batch, retry text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  history jsonb := '{}';
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    IF s.label = ANY (batch.sources) THEN
      EXECUTE format('INSERT INTO %s SELECT * FROM %s($1)', trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'changes'))
      USING batch;
    END IF;
    CONTINUE WHEN s.held = 0;
    history := history || trellis.restage(v, s, CASE retry
      WHEN 'written' THEN format('%1$s IN (SELECT %2$s FROM %3$s AS c WHERE (%2$s IN (SELECT %1$s FROM %4$s AS h)) IS TRUE)',
        trellis.row_key(s, 'h'), trellis.row_key(s, 'c'), trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'held'))
      WHEN 'due' THEN '_retry_at <= clock_timestamp()'
      WHEN 'dependent' THEN '_dependent OR _retry_at <= clock_timestamp()'
    END);
  END LOOP;
  -- The changes are staged now, and a lookup must not take them away a second time as pending.
  UPDATE trellis.progress SET drained = batch.until, sealed = batch.until WHERE view = v.id AND NOT v.concurrent AND batch.until IS NOT NULL;
  IF retry = 'written' OR history <> '{}' THEN
    PERFORM trellis.apply_staged(v, failed => history = '{}');
    PERFORM trellis.back_off(v, history);
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Recomputes. One statement reads a source, its pending changes, its held rows and
-- the cells, and gives what the cells are off by. That snapshot is the recompute's
-- basis: the pending changes it sees are left for their pages, so none is counted
-- twice, and the correction stays right whatever pages commit meanwhile.
--
-- That statement is part of each view's own SQL, in its functions correct_<side>. The routines here
-- tell those which cells to correct, by staging rows that name them. A scope is a condition on a
-- source's columns. It is put together here because it follows the columns that the user gave.

-- Holds the rows of a source, among those in scope, which cannot be evaluated and were never logged.
CREATE OR REPLACE FUNCTION trellis.hold_unlogged_rows(v trellis.view, s trellis.source, scope text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('INSERT INTO %s SELECT NULL, * FROM %s WHERE %s',
    trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'applied'), scope);
  PERFORM trellis.count_held(v);
  PERFORM trellis.screen(v);
  PERFORM trellis.unstage(v);
END $$;

-- Stages the rows that name a recompute's cells: some images, the rows let go of, and whatever is in scope.
CREATE OR REPLACE FUNCTION trellis.name_cells(v trellis.view, s trellis.source, scope text, images jsonb, released text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format($sql$
    INSERT INTO %1$s
    SELECT NULL::bigint, 1%2$s FROM jsonb_populate_recordset(NULL::%1$s, $1)
    UNION ALL SELECT NULL, 1%2$s FROM unnest($2::%1$s[])
    UNION ALL SELECT NULL, 1%2$s FROM %4$s WHERE %3$s
    UNION ALL SELECT NULL, 1%2$s FROM %5$s WHERE %3$s
    UNION ALL SELECT NULL, 1%2$s FROM %6$s WHERE %3$s$sql$,
    trellis.hidden(v, s.label, 'staged'), trellis.each(s.columns, ', %I'), scope,
    trellis.hidden(v, s.label, 'source'), trellis.hidden(v, s.label, 'pending'), trellis.hidden(v, s.label, 'held'))
  USING images, released;
END $$;

-- Widens a scope to the other rows of the cells that it and some images name.
CREATE OR REPLACE FUNCTION trellis.with_neighbours(v trellis.view, s trellis.source, scope text, images jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
  region text;
BEGIN
  PERFORM trellis.name_cells(v, s, scope, images, '{}');
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND source = s.label LOOP
    EXECUTE trellis.region_query(trellis.locating_columns(s, side), trellis.hidden(v, s.label, 'staged')) INTO region;
    scope := concat_ws(' OR ', scope, region);
  END LOOP;
  PERFORM trellis.unstage(v);
  RETURN '(' || scope || ')';
END $$;

-- One way to recompute the cells of some images and of the rows in scope, whose held rows it lets go of:
--   hopeful   takes it that only rows which fail by themselves are still bad
--   keeping   leaves the dependent rows held, and retries them afterwards
--   singling  takes all the rows out of their cells, and applies them afterwards as changes
CREATE OR REPLACE FUNCTION trellis.recompute_cells(v trellis.view, s trellis.source, scope text, images jsonb, way text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  held constant text := trellis.hidden(v, s.label, 'held');
  columns constant text := trellis.each(s.columns, ', %I');
  released text[];
BEGIN
  EXECUTE format($sql$
    WITH released AS (DELETE FROM %s WHERE %s AND NOT ($1 AND _dependent) RETURNING *)
    SELECT array_agg(ROW(NULL, _n%s)::text) FROM released$sql$, held, scope, columns)
  INTO released USING way = 'keeping';
  IF way = 'singling' THEN
    EXECUTE format('INSERT INTO %1$s (_dependent, _n%2$s) SELECT true, _n%2$s FROM %3$s WHERE %4$s',
      held, columns, trellis.hidden(v, s.label, 'applied'), scope);
  ELSE
    PERFORM trellis.hold_unlogged_rows(v, s, scope);
  END IF;

  PERFORM trellis.name_cells(v, s, scope, images, released);
  PERFORM trellis.apply(v, trellis.staged_batch(v, 'recompute', s.label));
  PERFORM trellis.unstage(v);
  IF way <> 'hopeful' THEN
    PERFORM trellis.restage(v, s, '_dependent AND ' || scope);
    PERFORM trellis.apply_staged(v, failed => false);
  END IF;
  PERFORM trellis.count_held(v);
END $$;

-- Recomputes in the cheapest way that works; a row that still fails is held again. The last
-- resort is for a bad row of another key that was never logged.
-- The caller holds the lock row, the fence and the sources, and no truncate is pending.
CREATE OR REPLACE FUNCTION trellis.recompute_keys(v trellis.view, s trellis.source, scope text, images jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  way text;
BEGIN
  FOREACH way IN ARRAY '{hopeful,keeping,singling}'::text[] LOOP
    BEGIN
      PERFORM trellis.recompute_cells(v, s, scope, images, way);
      RETURN;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END LOOP;
  PERFORM trellis.recompute_cells(v, s, trellis.with_neighbours(v, s, scope, images), images, 'singling');
END $$;

-- Takes the locks of a recompute. Fails while a truncate is pending: the table no longer shows what the cells stand for.
CREATE OR REPLACE FUNCTION trellis.begin_recompute(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM trellis.fence WHERE view = v.id FOR UPDATE;
  PERFORM trellis.lock_sources(v);
  IF EXISTS (SELECT FROM trellis.pending_markers(v.id)) THEN
    RAISE lock_not_available USING MESSAGE = 'a truncate is pending';
  END IF;
END $$;

-- Applies the image-less changes, unless a source is locked or was just truncated.
CREATE OR REPLACE FUNCTION trellis.serve_requests(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  keys jsonb;
  images jsonb;
BEGIN
  PERFORM trellis.begin_recompute(v);
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    WITH served AS (DELETE FROM trellis.request AS r WHERE r.view = v.id AND r.source = s.label RETURNING r.key, r.images AS named)
    SELECT (SELECT jsonb_agg(DISTINCT key) FROM served), (SELECT jsonb_agg(DISTINCT image) FROM served, jsonb_array_elements(named) AS image)
    INTO keys, images;
    IF keys IS NOT NULL THEN
      PERFORM trellis.recompute_keys(v, s, trellis.key_scope(v, s, keys || (trellis.stray_rows(v, s)).images), images);
    END IF;
  END LOOP;
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

-- Recomputes the cells of one held key, or of all. With several workers it runs beside their pages, and meets them at the J rows.
CREATE OR REPLACE FUNCTION trellis.release_held(v trellis.view, relation regclass, key jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  stray record;
  images jsonb;
  scope text;
BEGIN
  PERFORM trellis.begin_recompute(v);
  IF relation IS NOT NULL THEN
    s := trellis.find_source(v, relation);
  END IF;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND (relation IS NULL OR label = s.label) LOOP
    stray := trellis.stray_rows(v, s);
    IF key IS NOT NULL THEN
      images := jsonb_build_array(trellis.import_image(v, s, key));
      scope := trellis.key_scope(v, s, jsonb_build_array(trellis.import_key(v, s, key)) || stray.images);
    ELSE
      -- Nothing says what a stray row has become, so it could belong to any cell.
      scope := CASE WHEN stray.uncaptured THEN 'true' ELSE trellis.held_scope(v, s) END;
    END IF;
    CONTINUE WHEN scope IS NULL;
    PERFORM trellis.recompute_keys(v, s, scope, images);
  END LOOP;
END $$;

-- Logs an image-less change: the next page recomputes the cells of the key's row,
-- as it is now and as it is then, and the cell of its prior image.
CREATE OR REPLACE FUNCTION trellis.recompute(view regclass, source regclass, key jsonb, prior jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET extra_float_digits = 1 SET row_security = off AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
  s constant trellis.source := trellis.find_source(v, source);
  row_key constant jsonb := trellis.import_key(v, s, key);
  hint constant jsonb := trellis.import_image(v, s, key) || trellis.import_image(v, s, coalesce(prior, '{}'));
  images jsonb;
BEGIN
  EXECUTE format('SELECT jsonb_agg(DISTINCT _image) FROM %1$s AS r, unnest(ARRAY[%2$s, %2$s || $1]) AS _image WHERE %3$s',
    trellis.hidden(v, s.label, 'source'), trellis.image_expression(v, s), trellis.key_scope(v, s, jsonb_build_array(row_key)))
  INTO images USING hint;
  INSERT INTO trellis.request (view, source, key, images) VALUES (v.id, s.label, row_key, coalesce(images, jsonb_build_array(hint)));
END $$;
$file$;

EXECUTE $file$
-- Generated SQL runs with nothing but pg_catalog on its search path. It reaches a user's functions, operators,
-- casts and domains through small functions in the view's schema, whose names start with an underscore and whose
-- bodies are bound at install. The routines here fit those to what they call, which only the server knows.

-- The search path of a view's query, which its function run_query has. NULL for a view of release 1, all of whose SQL has that path.
CREATE OR REPLACE FUNCTION trellis.search_path(home name) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT substr(proconfig[1], length('search_path=') + 1) FROM pg_proc WHERE oid = to_regprocedure(format('%I.run_query()', home)));

CREATE OR REPLACE FUNCTION trellis.words(phrase text) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN array_remove(regexp_split_to_array(lower(phrase), '[^[:alnum:]_]+'), '');

-- Whether a function could mean something else without the view's search path. A body that is written as a
-- string is read when it runs. This errs towards true: any word that names something outside pg_catalog counts.
CREATE OR REPLACE FUNCTION trellis.needs_search_path(routine pg_proc) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  language constant name := (SELECT lanname FROM pg_language WHERE oid = routine.prolang);
  words constant text[] := trellis.words(routine.prosrc);
  schemas constant oid[] := ARRAY(
    SELECT oid FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$|trellis$|trellis_)');
  plain_types constant oid[] := ARRAY(
    SELECT oid FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype <> 'p');
BEGIN
  IF language IN ('c', 'internal') OR routine.prosqlbody IS NOT NULL
     OR EXISTS (SELECT FROM unnest(routine.proconfig) AS setting WHERE starts_with(setting, 'search_path=')) THEN
    RETURN false;
  END IF;
  RETURN language NOT IN ('sql', 'plpgsql') OR routine.prosrc ~* 'u&|\m(execute|reg(config|dictionary))\M'
    OR EXISTS (
      SELECT FROM (
        SELECT proname, pronamespace FROM pg_proc
        UNION ALL SELECT typname, typnamespace FROM pg_type WHERE typcategory <> 'A' OR typtype = 'd'
        UNION ALL SELECT collname, collnamespace FROM pg_collation
        UNION ALL SELECT cfgname, cfgnamespace FROM pg_ts_config
        UNION ALL SELECT dictname, dictnamespace FROM pg_ts_dict) AS object (name, schema)
      WHERE schema = ANY (schemas) AND trellis.words(name) <@ words)
    OR EXISTS (
      SELECT FROM pg_operator AS o
      WHERE oprnamespace = ANY (schemas)
        -- IN, CASE, BETWEEN, LIKE and their kin use operators without spelling them.
        AND (strpos(routine.prosrc, oprname) > 0 OR oprname ~ '^([<>=]+|!?~~?\*?)$')
        -- An extension's "=" is out of reach for a function that takes and names only built-in types.
        AND (NOT routine.proargtypes::oid[] || routine.proallargtypes || routine.prorettype <@ plain_types
             OR ARRAY[oprleft, oprright] <@ (plain_types || 0::oid)
             OR NOT EXISTS (SELECT FROM pg_operator WHERE oprname = o.oprname AND oprnamespace = 'pg_catalog'::regnamespace)));
END $$;

-- The functions that a bound function can run, also through operators, aggregates and the checks of domains.
CREATE OR REPLACE FUNCTION trellis.reached_by(bound oid) RETURNS SETOF pg_proc
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  WITH RECURSIVE used (class, object) AS (
    SELECT 'pg_proc'::regclass::oid, bound
    UNION
    SELECT next.* FROM used, LATERAL (
      SELECT refclassid, refobjid FROM pg_depend WHERE classid = class AND objid = object AND deptype <> 'e'
      UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE class = 'pg_type'::regclass AND contypid = object
      UNION ALL SELECT 'pg_class'::regclass, typrelid FROM pg_type WHERE class = tableoid AND oid = object AND typrelid <> 0) AS next)
  SELECT p.* FROM pg_proc AS p
  WHERE p.oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass AND object <> bound));
END $$;

-- Gives each bound function the volatility and parallel safety of what it calls, so that PostgreSQL inlines it
-- and plans as it would for the call itself. Only those that need it get the view's search path, which ends inlining.
CREATE OR REPLACE FUNCTION trellis.fit_calls(home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  bound record;
BEGIN
  FOR bound IN
    SELECT p.oid::regprocedure AS routine, bool_or(r.provolatile = 'v') AS volatile,
      bool_and(r.proparallel = 's') AS safe, bool_or(trellis.needs_search_path(r)) AS searches
    FROM pg_proc AS p, trellis.reached_by(p.oid) AS r
    WHERE p.pronamespace = to_regnamespace(quote_ident(home)) AND starts_with(p.proname, '_')
    GROUP BY p.oid
  LOOP
    EXECUTE format('ALTER FUNCTION %s %s PARALLEL %s %s', bound.routine,
      CASE WHEN bound.volatile THEN 'VOLATILE' ELSE 'STABLE' END, CASE WHEN bound.safe THEN 'SAFE' ELSE 'UNSAFE' END,
      CASE WHEN bound.searches THEN 'SET search_path = ' || trellis.search_path(home) END);
  END LOOP;
END $$;

-- Does so again after a function was replaced, and only then: what others have made since must not count.
CREATE OR REPLACE FUNCTION trellis.refit_calls(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF v.definitions IS DISTINCT FROM v.fitted_for THEN
    PERFORM trellis.fit_calls(v.home);
    UPDATE trellis.view SET fitted_for = v.definitions WHERE id = v.id;
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Builds.

-- Forgets everything that a build's snapshot replaces.
CREATE OR REPLACE FUNCTION trellis.forget_history(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  DELETE FROM trellis.segment WHERE view = v.id;
  DELETE FROM trellis.floor WHERE view = v.id;
  DELETE FROM trellis.request WHERE view = v.id;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('DELETE FROM %s', trellis.hidden(v, s.label, 'held'));
  END LOOP;
  PERFORM trellis.count_held(v);
END $$;

-- Fills every table and the target from the sources, and returns the snapshot that it read.
-- Without read_sources it takes them to be empty, for which release 1's SQL needs the sides that they feed emptied first.
CREATE OR REPLACE FUNCTION trellis.fill(v trellis.view, read_sources boolean) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  snapshot pg_snapshot;
BEGIN
  DELETE FROM trellis.quarantine WHERE view = v.id;
  -- A statement without parameters keeps its plan under any plan_cache_mode, and the last build may have been of empty tables.
  DISCARD PLANS;
  EXECUTE format('SELECT %I.build($1)', v.home) INTO snapshot USING read_sources;
  RETURN snapshot;
END $$;

-- The build for sources that hold a bad row: copy every source and the snapshot in one statement, start from
-- nothing, and apply the copies as changes. The copies come first, as a trigger on the target may write a source.
CREATE OR REPLACE FUNCTION trellis.fill_carefully(v trellis.view) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
  s trellis.source;
  copies text[] := '{}';
  snapshot pg_snapshot;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    copies := copies || format('%I AS (INSERT INTO %s SELECT NULL, 1, * FROM %s)',
      s.label, trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'source'));
  END LOOP;
  EXECUTE format('WITH %s SELECT pg_current_snapshot()', array_to_string(copies, ', ')) INTO snapshot;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND source IS NOT NULL LOOP
    EXECUTE format('DELETE FROM %I.%I', v.home, side.cells);
  END LOOP;
  -- A lookup now finds each source less what is staged, which is nothing.
  PERFORM trellis.mark_built(v.id, snapshot), trellis.mark_unbuilt(v.id, v.build_reason);
  PERFORM trellis.fill(v, read_sources => false);
  PERFORM trellis.apply_staged(v, failed => true);
  RETURN snapshot;
END $$;

-- Drops the indexes of tables that have never been filled and that nobody is using, and returns the statements that make them again.
CREATE OR REPLACE FUNCTION trellis.lift_indexes(v trellis.view) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
  lifted record;
  statements text[] := '{}';
BEGIN
  -- A small build would spend more on the indexes than it saves.
  IF (SELECT drained IS NOT NULL FROM trellis.progress WHERE view = v.id)
     OR (SELECT coalesce(sum(pg_relation_size(oid)), 0) FROM trellis.read_tables(v.id)) < 1024 * 1024 THEN
    RETURN statements;
  END IF;
  FOR lifted IN
    SELECT indrelid::regclass AS relation, indexrelid::regclass AS index, pg_get_indexdef(indexrelid) AS statement FROM pg_index
    WHERE indrelid = ANY (ARRAY(SELECT format('%I.%I', v.home, cells)::regclass::oid FROM trellis.side WHERE view = v.id))
  LOOP
    EXECUTE format('LOCK %s NOWAIT; DROP INDEX %s', lifted.relation, lifted.index);
    statements := statements || lifted.statement;
  END LOOP;
  RETURN statements;
EXCEPTION WHEN lock_not_available THEN
  RETURN '{}';
END $$;

-- The rebuild for sources that hold a bad row, where each such row fails by itself: it holds
-- those, and corrects the tables in place, so that the target still gets only true changes. Returns NULL if that fails.
CREATE OR REPLACE FUNCTION trellis.fill_in_place(v trellis.view) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  snapshot constant pg_snapshot := pg_current_snapshot();
  filled boolean;
BEGIN
  EXECUTE format('SELECT EXISTS (SELECT FROM %I.target)', v.home) INTO filled;
  IF NOT filled OR trellis.repartitioned(v.id) <> '{}' THEN
    RETURN NULL;
  END IF;
  PERFORM trellis.mark_built(v.id, snapshot), trellis.mark_unbuilt(v.id, v.build_reason);
  PERFORM trellis.hold_unlogged_rows(v, s, 'true') FROM trellis.source AS s WHERE view = v.id;
  EXECUTE format('SELECT %I.repair($1)', v.home) USING v.id;
  PERFORM trellis.count_held(v);
  RETURN snapshot;
EXCEPTION WHEN OTHERS OR assert_failure THEN
  IF trellis.failure(SQLSTATE) NOT IN ('row', 'costly') THEN
    RAISE;
  END IF;
  RETURN NULL;
END $$;

-- Fills every hidden table and the target from one snapshot of the sources, without
-- blocking writers. Readers keep the old rows until it commits. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.build(v trellis.view) RETURNS void
LANGUAGE plpgsql SET default_statistics_target = 10 AS $$
DECLARE
  snapshot pg_snapshot;
  side trellis.side;
  indexes text[];
  statement text;
BEGIN
  PERFORM trellis.lock_sources(v);
  PERFORM trellis.forget_history(v), trellis.refit_calls(v), trellis.describe_release1_tables(v);
  UPDATE trellis.progress SET clock = greatest(clock, clock_timestamp()) WHERE view = v.id AND v.clock_tick IS NOT NULL;
  BEGIN
    indexes := trellis.lift_indexes(v);
    snapshot := trellis.fill(v, read_sources => true);
    FOREACH statement IN ARRAY indexes LOOP
      EXECUTE statement;
    END LOOP;
  EXCEPTION WHEN OTHERS OR assert_failure THEN
    IF trellis.failure(SQLSTATE) <> 'row' THEN
      RAISE;
    END IF;
    snapshot := coalesce(trellis.fill_in_place(v), trellis.fill_carefully(v));
  END;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id LOOP
    EXECUTE format('ANALYZE (SKIP_LOCKED) %I.%I', v.home, side.cells);
  END LOOP;
  PERFORM trellis.note_new_leaves(v);
  PERFORM trellis.mark_built(v.id, snapshot);
END $$;
$file$;

EXECUTE $file$
-- Verification: every hidden table against its definition, and the target against the user's own query.

-- The query for a hidden table's cells that differ from its definition: as expected, as stored, and where.
-- It also compares the keys that the index holds only a digest of.
CREATE OR REPLACE FUNCTION trellis.wrong_cells_query(v trellis.view, side trellis.side) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  stored constant regclass := format('%I.%I', v.home, side.cells);
  digested constant name[] := trellis.columns_except(stored, side.identity || side.partials);
BEGIN
  RETURN format($sql$
    SELECT (array_agg(cell) FILTER (WHERE sign > 0))[1] AS expected, (array_agg(cell) FILTER (WHERE sign < 0))[1] AS actual, max(place) AS place
    FROM (SELECT 1, ROW(e.*)::%1$s, NULL::tid FROM %2$I.%3$I AS e UNION ALL SELECT -1, ROW(s.*)::%1$s, s.ctid FROM %1$s AS s) AS c (sign, cell, place)
    GROUP BY %4$s, ROW(%5$s)::text HAVING %6$s$sql$,
    stored, v.home, side.expected, trellis.each(side.identity, '(cell).%I', ', '), trellis.each(digested, '(cell).%I', ', '),
    trellis.each(side.partials, 'sum(sign * (cell).%I) <> 0', ' OR '));
END $$;

CREATE OR REPLACE FUNCTION trellis.side_differences(v trellis.view, side trellis.side) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  stored constant regclass := format('%I.%I', v.home, side.cells);
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, coalesce(to_jsonb(expected), to_jsonb(actual)) - $2 - '{_part,_digest,_one}'::text[], to_jsonb(expected) - $3, to_jsonb(actual) - $3
    FROM (%s) AS wrong$sql$, trellis.wrong_cells_query(v, side))
  USING stored::text, side.partials::text[], trellis.columns_except(stored, side.partials)::text[];
EXCEPTION WHEN OTHERS OR assert_failure THEN
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
  RETURN NEXT ROW(stored::text, '{}', jsonb_build_object('error', SQLERRM), NULL)::trellis.difference;
END $$;

-- The target's columns: their hidden names, and the names that the view gave them.
CREATE OR REPLACE FUNCTION trellis.outputs(v trellis.view) RETURNS TABLE (place integer, name name, declared name)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT q.attnum, t.attname, q.attname
  FROM pg_attribute AS t JOIN pg_attribute AS q ON q.attnum = t.attnum - 1
  WHERE t.attrelid = to_regclass(format('%I.target', v.home)) AND q.attrelid = to_regclass(format('%I.query', v.home)) AND q.attnum > 0;
END;

CREATE OR REPLACE FUNCTION trellis.name_on_path(relation regclass, path text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM set_config('search_path', path, true);
  RETURN relation;
END $$;

-- The target's name as the view's own file would write it.
CREATE OR REPLACE FUNCTION trellis.target_name(v trellis.view) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN trellis.search_path(v.home) IS NULL THEN v.target::text ELSE trellis.name_on_path(v.target, trellis.search_path(v.home)) END;

-- Compares the target, digit for digit, with a relation that has its columns and a count _n.
CREATE OR REPLACE FUNCTION trellis.target_differences(v trellis.view, expected text, columns name[]) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, key, jsonb_agg(image) FILTER (WHERE n > 0), jsonb_agg(image) FILTER (WHERE n < 0)
    FROM (
      SELECT sum(_n) AS n, to_jsonb(trellis.any_of(r.*)) - '_n' AS image
      FROM (SELECT _n%1$s FROM %2$s UNION ALL SELECT -1%1$s FROM %3$I.target) AS r
      GROUP BY ROW(true%1$s)::text HAVING sum(_n) <> 0) AS different,
      LATERAL (SELECT image - $2) AS keyed (key),
      generate_series(1, abs(n))
    GROUP BY key$sql$,
    trellis.each(columns, ', %I'), expected, v.home)
  USING trellis.target_name(v), ARRAY(SELECT unnest(columns) EXCEPT SELECT unnest(coalesce(v.key, columns)))::text[];
END $$;

-- Compares the target with the rows below it. A quarantined value should be NULL; in a
-- target without a key it cannot be told from the others, so its column is left out.
CREATE OR REPLACE FUNCTION trellis.output_differences(v trellis.view) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  group_key constant text := (
    SELECT string_agg(format('%L, e.%I', declared, name), ', ') FROM trellis.outputs(v) WHERE name = ANY (v.key));
  items text;
  columns name[];
BEGIN
  SELECT string_agg(format(CASE WHEN failing THEN
      ', CASE WHEN jsonb_build_object(%2$s) NOT IN (SELECT key FROM trellis.quarantine WHERE view = %3$s AND output = %1$L) THEN e.%1$I END AS %1$I'
      ELSE ', e.%1$I' END, name, group_key, v.id), '' ORDER BY place),
    coalesce(array_agg(name ORDER BY place), '{}')
  INTO items, columns
  FROM trellis.outputs(v), LATERAL (SELECT EXISTS (SELECT FROM trellis.quarantine WHERE view = v.id AND output = name)) AS q (failing)
  WHERE v.key IS NOT NULL OR NOT failing;
  RETURN QUERY SELECT * FROM trellis.target_differences(v, format('(SELECT e._n%s FROM %I.target_expected AS e) AS e', items, v.home), columns);
EXCEPTION WHEN OTHERS OR assert_failure THEN
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
  RETURN NEXT ROW(trellis.target_name(v), '{}', jsonb_build_object('error', SQLERRM), NULL)::trellis.difference;
END $$;

CREATE OR REPLACE FUNCTION trellis.query_differences(v trellis.view) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  columns constant name[] := ARRAY(SELECT name FROM trellis.outputs(v) ORDER BY place);
  -- That function gives the query its search path. A view of release 1 has none, and is verified under its path.
  query constant text := coalesce(to_regprocedure(format('%I.run_query()', v.home))::text, format('%I.query', v.home));
BEGIN
  RETURN QUERY SELECT * FROM trellis.target_differences(v,
    format('(SELECT 1, * FROM %s) AS q (_n%s)', query, trellis.each(columns, ', %I')), columns);
EXCEPTION WHEN OTHERS OR assert_failure THEN
  -- A bad row is reported with its cells, and under some plans the query fails on a row that it goes on to drop.
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
END $$;

-- Refuses a view that has nothing to compare, and a snapshot that cannot tell what is pending.
CREATE OR REPLACE FUNCTION trellis.require_verifiable(v trellis.view) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
  c trellis.capture;
  written boolean;
BEGIN
  IF NOT v.built OR v.successor IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is %s, so it cannot be verified', v.target, CASE WHEN v.detached THEN 'detached' ELSE 'not built' END),
      HINT = CASE WHEN v.detached THEN 'Run its install.sql.' ELSE 'CALL trellis.drain() builds it.' END;
  END IF;
  FOR c IN SELECT * FROM trellis.capture WHERE stem IN (SELECT stem FROM trellis.source WHERE view = v.id) LOOP
    EXECUTE format('SELECT EXISTS (SELECT FROM trellis_log.%I WHERE _xid = $1) OR EXISTS (SELECT FROM trellis.marker WHERE stem = $2 AND xid = $1)',
      c.stem || '_log')
    INTO written USING pg_current_xact_id_if_assigned(), c.stem;
    IF written THEN
      RAISE invalid_transaction_state USING
        MESSAGE = format('%s cannot be verified by a transaction that has written %s', v.target, c.relation), HINT = 'Commit first.';
    END IF;
    -- A table that was truncated or rewritten looks empty to an earlier snapshot.
    IF EXISTS (
      SELECT FROM pg_class
      WHERE oid = ANY (c.leaves || c.relation::oid || trellis.leaves(format('trellis_log.%I', c.stem || '_log')::regclass))
        AND relfilenode <> pg_relation_filenode(oid)
    ) THEN
      RAISE serialization_failure USING
        MESSAGE = format('%s or its log was emptied after this transaction took its snapshot', c.relation), HINT = 'Verify in a new transaction.';
    END IF;
  END LOOP;
END $$;

-- Being STABLE, all its statements share the caller's snapshot, in which pages are either applied or pending.
CREATE OR REPLACE FUNCTION trellis.differences(view_id integer) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  repartitioned constant name[] := trellis.repartitioned(v.id);
  side trellis.side;
BEGIN
  PERFORM trellis.require_verifiable(v);
  -- Rows that were looked up in a truncated source are nowhere to be found, and the next page builds the view.
  IF EXISTS (
    SELECT FROM trellis.lookup AS l
    WHERE l.view = v.id AND (l.source = ANY (repartitioned) OR l.source IN (SELECT m.source FROM trellis.pending_markers(v.id) AS m))
  ) THEN
    RETURN;
  END IF;
  -- The cells of a truncated source or a dropped partition are about to go, and nothing is left to compare them with.
  FOR side IN
    SELECT * FROM trellis.side AS s
    WHERE view = v.id AND NOT EXISTS (SELECT FROM trellis.pending_markers(v.id) AS m WHERE m.source = s.source)
      AND (s.source = ANY (repartitioned)) IS NOT TRUE
    ORDER BY place
  LOOP
    RETURN QUERY SELECT * FROM trellis.side_differences(v, side);
  END LOOP;
  RETURN QUERY SELECT * FROM trellis.output_differences(v);
  IF NOT FOUND AND v.repeatable AND trellis.held_count(v.id) = 0 AND repartitioned = '{}'
     AND NOT trellis.is_behind(v, pg_current_snapshot(), '-infinity') THEN
    RETURN QUERY SELECT * FROM trellis.query_differences(v);
  END IF;
END $$;

-- A row for each cell or group that is not what it should be. It blocks no writer, and allows for pending changes and held rows.
CREATE OR REPLACE FUNCTION trellis.verify(view regclass) RETURNS SETOF trellis.difference
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
BEGIN
  IF v.detached THEN
    PERFORM trellis.require_verifiable(v);
  END IF;
  FOR attempt IN 1..600 LOOP
    BEGIN
      PERFORM trellis.lock_sources(v);
      EXIT;
    EXCEPTION WHEN lock_not_available THEN
      IF attempt = 600 THEN
        RAISE;
      END IF;
    END;
    PERFORM pg_sleep(0.05);
  END LOOP;
  RETURN QUERY EXECUTE format('SELECT * FROM %I.verify($1)', v.home) USING v.id;
END $$;
$file$;

EXECUTE $file$
-- Repair. Deltas cannot be trusted to pass through a table that is wrong, so each table
-- in turn is made equal to its definition, from the sources up. Rows that are right are not written.

-- A view's generated repair function calls this under its settings, and goes on to the target.
CREATE OR REPLACE FUNCTION trellis.repair_cells(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  side trellis.side;
BEGIN
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id ORDER BY place LOOP
    -- Counting the removed rows makes them go before their replacements come.
    EXECUTE format($sql$
      WITH wrong AS (%1$s),
      removed AS (DELETE FROM %2$I.%3$I WHERE ctid = ANY (ARRAY(SELECT place FROM wrong)) RETURNING 1)
      INSERT INTO %2$I.%3$I
      SELECT (expected).* FROM wrong WHERE num_nonnulls(expected) = 1 AND (SELECT count(*) FROM removed) >= 0$sql$,
      trellis.wrong_cells_query(v, side), v.home, side.cells);
  END LOOP;
  -- The target's values are evaluated again, and those that fail come back.
  DELETE FROM trellis.quarantine WHERE view = v.id;
END $$;

-- Corrects what verify finds. Bad rows that were never logged are held; if one of
-- them is dependent, only a build can find it. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.repair_view(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  screening boolean;
  s trellis.source;
BEGIN
  PERFORM trellis.begin_recompute(v);
  FOREACH screening IN ARRAY ARRAY[false, true] LOOP
    BEGIN
      FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND screening LOOP
        EXECUTE format('DELETE FROM %s WHERE NOT _dependent', trellis.hidden(v, s.label, 'held'));
        PERFORM trellis.hold_unlogged_rows(v, s, 'true');
      END LOOP;
      EXECUTE format('SELECT %I.repair($1)', v.home) USING v.id;
      PERFORM trellis.count_held(v);
      -- Changes that met the damage were held.
      PERFORM trellis.isolate(v, NULL, retry => 'dependent');
      RETURN;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END LOOP;
  PERFORM trellis.build(v);
END $$;
$file$;

EXECUTE $file$
-- Making an object again from the text that the server prints for it. That text names no schema for the = of
-- USING, NULLIF, IS DISTINCT FROM or CASE x WHEN. Off the search path, the = of citext would quietly become that of text.

-- Each use that an object's expressions make of an = that is not built in.
CREATE OR REPLACE FUNCTION trellis.own_equalities(class regclass, object oid) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  tree constant text := CASE class
    WHEN 'pg_rewrite'::regclass THEN (SELECT ev_action::text FROM pg_rewrite WHERE oid = object)
    WHEN 'pg_proc'::regclass THEN (SELECT concat(prosqlbody, proargdefaults) FROM pg_proc WHERE oid = object)
    WHEN 'pg_policy'::regclass THEN (SELECT concat(polqual, polwithcheck) FROM pg_policy WHERE oid = object)
    WHEN 'pg_trigger'::regclass THEN (SELECT tgqual::text FROM pg_trigger WHERE oid = object)
    WHEN 'pg_constraint'::regclass THEN (SELECT conbin::text FROM pg_constraint WHERE oid = object)
    WHEN 'pg_statistic_ext'::regclass THEN (SELECT stxexprs::text FROM pg_statistic_ext WHERE oid = object)
    WHEN 'pg_class'::regclass THEN (
      SELECT concat(indexprs, indpred) FROM pg_index WHERE indexrelid = object
      UNION ALL SELECT ev_action::text FROM pg_rewrite WHERE ev_class = object AND rulename = '_RETURN')
  END;
BEGIN
  RETURN ARRAY(
    SELECT o.oid FROM regexp_matches(tree, ':opno (\d+)', 'g') AS used (number) JOIN pg_operator AS o ON o.oid = used.number[1]::oid
    WHERE o.oprname = '=' AND o.oprnamespace <> 'pg_catalog'::regnamespace ORDER BY o.oid);
END $$;

-- The search path under which an object's printed text finds those, or NULL if it needs none.
CREATE OR REPLACE FUNCTION trellis.printed_path(class regclass, object oid) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  equalities constant oid[] := trellis.own_equalities(class, object);
BEGIN
  RETURN (SELECT 'pg_catalog, ' || string_agg(DISTINCT oprnamespace::regnamespace::text, ', ') || ', pg_temp' FROM pg_operator WHERE oid = ANY (equalities));
END $$;

-- A statement, between those that set a search path and put the present one back.
CREATE OR REPLACE FUNCTION trellis.under_path(path text, statement text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN path IS NULL THEN statement ELSE format(
  'SET LOCAL search_path = %s; %s; SELECT pg_catalog.set_config(''search_path'', %L, true)', path, statement, current_setting('search_path')) END;
$file$;

EXECUTE $file$
-- The target. Install makes a table inside the view's home. If the view's name is free, the
-- table takes it at once. If a target of the same shape has the name, that one is kept and
-- built again. Otherwise the new table is the successor, and waits for the switch.

-- Sets parameters for the rest of the transaction, and returns the values they had. It runs on any search path.
CREATE OR REPLACE FUNCTION trellis.swap_settings(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant pg_catalog.jsonb := (
    SELECT pg_catalog.jsonb_object_agg(name, pg_catalog.current_setting(name, true)) FROM pg_catalog.jsonb_object_keys(settings) AS name);
BEGIN
  PERFORM pg_catalog.set_config(key, value, true) FROM pg_catalog.jsonb_each_text(settings);
  RETURN before;
END $$;

-- The settings that a view's generated functions run under, without their search path.
CREATE OR REPLACE FUNCTION trellis.settings_of(home name) RETURNS jsonb
LANGUAGE sql STABLE
RETURN coalesce((
  SELECT jsonb_object_agg(option_name, option_value) FROM pg_proc, pg_options_to_table(proconfig)
  WHERE proname = 'build' AND pronamespace = to_regnamespace(quote_ident(home)) AND option_name <> 'search_path'), '{}');

-- TABLE, VIEW or MATERIALIZED VIEW.
CREATE OR REPLACE FUNCTION trellis.keyword(relation regclass) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END FROM pg_class WHERE oid = relation);

CREATE OR REPLACE FUNCTION trellis.relation_at(address text[]) RETURNS regclass
LANGUAGE sql STABLE
RETURN to_regclass(quote_ident(address[1]) || '.' || quote_ident(address[2]));

CREATE OR REPLACE FUNCTION trellis.declared_address(name text) RETURNS text[]
LANGUAGE sql STABLE
RETURN parse_ident(trellis.unescaped(name));

-- Where the table of a live view at this address goes.
CREATE OR REPLACE FUNCTION trellis.stored_address(address text[]) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY[address[1], address[2] || '_stored'];

-- Whether a relation is one of the hidden objects of a view, or of a log.
CREATE OR REPLACE FUNCTION trellis.is_hidden(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN starts_with((trellis.address(relation))[1], 'trellis_');

-- The index by which maintenance finds a target's rows, as opposed to the user's own.
CREATE OR REPLACE FUNCTION trellis.key_index(relation regclass) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT min(indexrelid) FROM pg_index
    WHERE indrelid = relation AND (SELECT relname FROM pg_class WHERE oid = indexrelid) ~ '^trellis_.*_(key|new)$'
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = relation AND conindid = indexrelid));
END $$;

CREATE OR REPLACE FUNCTION trellis.rename_index(index regclass, name text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
  IF (trellis.address(index))[2] <> name THEN
    EXECUTE format('ALTER INDEX %s RENAME TO %I', index, name);
  END IF;
END $$;

-- The statement that makes an index like this one on another table.
CREATE OR REPLACE FUNCTION trellis.index_statement(index regclass, name text, relation text) RETURNS text
LANGUAGE sql STABLE
RETURN (
  SELECT format('%s %I ON %s%s', command, name, relation,
    substr(pg_get_indexdef(index), length(format('%s %I ON %s', command, (trellis.address(index))[2], i.indrelid::regclass)) + 1))
  FROM pg_index AS i, concat('CREATE ', CASE WHEN i.indisunique THEN 'UNIQUE ' END, 'INDEX') AS command
  WHERE i.indexrelid = index);

-- Two tables of one shape can be written by the same SQL.
CREATE OR REPLACE FUNCTION trellis.shape(relation regclass) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT format('%I %s', name, type) FROM trellis.columns_of(relation) ORDER BY place)
  || trellis.index_statement(trellis.key_index(relation), '', '');

CREATE OR REPLACE FUNCTION trellis.move_relation(relation regclass, address text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.relation_at(address) = relation THEN
    RETURN;
  ELSIF trellis.relation_at(address) IS NOT NULL THEN
    RAISE duplicate_table USING MESSAGE = format('%I.%I already exists', address[1], address[2]), HINT = 'Rename or drop it.';
  END IF;
  -- Either of its names may be taken in the other schema.
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, 'trellis_moving_' || relation::oid);
  EXECUTE format('ALTER TABLE %s SET SCHEMA %I', relation, address[1]);
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, address[2]);
END $$;

-- Gives the successor the name of the target, which stays in its schema under another.
CREATE OR REPLACE FUNCTION trellis.lend_name(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  address constant text[] := trellis.address(v.target);
BEGIN
  EXECUTE format('ALTER TABLE %s RENAME TO %I', v.target, 'trellis_former_' || v.id);
  PERFORM trellis.move_relation(v.successor, address);
END $$;

CREATE OR REPLACE FUNCTION trellis.return_name(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  address constant text[] := trellis.address(v.successor);
BEGIN
  PERFORM trellis.move_relation(v.successor, ARRAY[v.home::text, 'next']);
  EXECUTE format('ALTER TABLE %s RENAME TO %I', v.target, address[2]);
END $$;

-- Has the view's generated SQL write another table of the same shape.
CREATE OR REPLACE FUNCTION trellis.redirect_writes(home name, relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  written constant regclass := format('%I.target', home);
BEGIN
  EXECUTE format('CREATE OR REPLACE VIEW %s AS SELECT t.ctid AS _row%s FROM %s AS t', written,
    (SELECT string_agg(format(', t.%I AS %I', shown.name, hidden.name), '' ORDER BY shown.place)
     FROM trellis.columns_of(relation) AS shown JOIN trellis.columns_of(written) AS hidden ON hidden.place = shown.place + 1),
    relation);
END $$;

-- Fails unless a relation of the user's that has a view's name may be replaced.
CREATE OR REPLACE FUNCTION trellis.require_take_over(holder regclass, take_over boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT take_over OR trellis.keyword(holder) = 'TABLE' THEN
    RAISE duplicate_table USING
      MESSAGE = format('%s already exists', holder),
      HINT = 'To replace a plain or materialized view, put SET trellis.take_over = on; before the view in its file.';
  END IF;
END $$;

-- Decides which table is the target, and what is to follow it. A target that was renamed keeps its name.
-- A live view's name is dealt with later, by trellis.place_live_view.
CREATE OR REPLACE FUNCTION trellis.place_target(
  home name, name text, take_over boolean, live boolean, OUT target regclass, OUT successor regclass)
LANGUAGE plpgsql AS $$
DECLARE
  made constant regclass := trellis.anchored_table(format('%I.target', home)::regclass);
  named constant regclass := to_regclass(trellis.unescaped(name));
  other constant text := (SELECT v.name FROM trellis.view AS v WHERE named IN (v.target, v.live_view) AND v.home <> place_target.home);
  live_view constant regclass := trellis.live_view(home);
  address text[] := trellis.declared_address(name);
BEGIN
  IF (trellis.address(made))[1] <> home THEN
    target := made;
    RETURN;
  END IF;
  IF other IS NOT NULL THEN
    RAISE duplicate_table USING
      MESSAGE = format('%s is now the name of the maintained view declared as %s', name, other), HINT = 'Rename its table back.';
  END IF;
  EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', made);
  PERFORM trellis.guard_target(made);
  PERFORM trellis.revoke_all('TABLE', made::text, relacl, relowner) FROM pg_class WHERE oid = made AND relacl IS NOT NULL;
  IF trellis.key_index(made) IS NULL THEN
    PERFORM trellis.rename_index(indexrelid, home || '_new') FROM pg_index WHERE indrelid = made;
  END IF;

  target := (SELECT v.target FROM trellis.view AS v WHERE v.home = place_target.home AND trellis.is_target(v.target));
  IF target IS NULL AND live_view IS NULL AND named IS NOT NULL AND NOT trellis.is_target(named) THEN
    PERFORM trellis.require_take_over(named, take_over);
  END IF;
  IF live_view IS NOT NULL OR (live AND NOT trellis.is_target(named)) THEN
    address := trellis.stored_address(address);
    -- A schema-only restore of a detached view leaves its table without a row in the registry.
    target := coalesce(target, (SELECT r FROM trellis.relation_at(address) AS r WHERE live_view IS NOT NULL AND trellis.is_target(r)));
  ELSE
    target := coalesce(target, named);
  END IF;

  IF target IS NULL THEN
    target := made;
    PERFORM trellis.move_relation(made, address);
  ELSIF trellis.is_target(target) AND trellis.shape(target) = trellis.shape(made) THEN
    PERFORM trellis.redirect_writes(home, target);
    EXECUTE format('DROP TABLE %s', made);
  ELSE
    successor := made;
    RETURN;
  END IF;
  PERFORM trellis.rename_index(trellis.key_index(target), home || '_key');
END $$;
$file$;

EXECUTE $file$
-- Attachments: the indexes, grants, comments and policies of a view's file. An install registers them all,
-- undoes those that have left the file, and applies the others. With a successor that waits for the switch.

CREATE OR REPLACE FUNCTION trellis.add_attachment(
  home name, kind trellis.attachment_kind, statement text, undo text DEFAULT NULL, name name DEFAULT NULL, search_path text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
BEGIN
  INSERT INTO trellis.attachment (view, digest, kind, statement, undo, name, search_path, place)
  SELECT v.id, trellis.digest(ROW(statement, add_attachment.name, search_path)::text), kind, statement, undo, add_attachment.name, search_path,
    (SELECT coalesce(max(place), 0) + 1 FROM trellis.attachment WHERE view = v.id)
  FROM trellis.view AS v WHERE v.home = add_attachment.home
  ON CONFLICT (view, digest) DO UPDATE SET place = excluded.place, undo = excluded.undo;
END $$;

-- Runs one of an attachment's statements, with the search path that its file had.
CREATE OR REPLACE FUNCTION trellis.run_attachment(v trellis.view, a trellis.attachment, pattern text, relation regclass, detail text)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  statement constant text := format(pattern, relation, detail);
  before constant jsonb := trellis.swap_settings(
    trellis.settings_of(v.home) || jsonb_build_object('search_path', coalesce(a.search_path, current_setting('search_path'))));
BEGIN
  EXECUTE statement;
  PERFORM trellis.swap_settings(before);
END $$;

CREATE OR REPLACE FUNCTION trellis.index_named(relation regclass, name name) RETURNS regclass
LANGUAGE sql STABLE
RETURN (SELECT c.oid FROM pg_index JOIN pg_class AS c ON c.oid = indexrelid WHERE indrelid = relation AND c.relname = name);

-- The name of an index that is made ahead of time, while its own may still be taken.
CREATE OR REPLACE FUNCTION trellis.interim_name(v trellis.view, a trellis.attachment) RETURNS name
LANGUAGE sql STABLE
RETURN 'trellis_index_' || left(encode(trellis.digest(v.home || encode(a.digest, 'hex')), 'hex'), 16);

-- Whether the target's index or policy of this name is about to be dropped or replaced.
CREATE OR REPLACE FUNCTION trellis.is_outgoing(v trellis.view, kind text, name text) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM trellis.attachment AS a
  WHERE a.view = v.id AND a.kind::text = lower(is_outgoing.kind) AND a.name = is_outgoing.name AND a.applied = (a.place IS NULL));

-- Whether bringing the attachments up to date takes a lock that keeps readers of the target waiting.
CREATE OR REPLACE FUNCTION trellis.attaching_blocks_readers(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (
    SELECT FROM trellis.attachment AS a
    WHERE a.view = v.id AND a.applied = (a.place IS NULL)
      AND (a.kind IN ('policy', 'row security') OR trellis.index_named(v.target, a.name) IS NOT NULL));
END $$;

-- Makes a new index of the file under its interim name, unless the target has that very index already.
CREATE OR REPLACE FUNCTION trellis.prepare_index(v trellis.view, a trellis.attachment) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  relation constant regclass := coalesce(v.successor, v.target);
  present constant regclass := trellis.index_named(v.target, a.name);
  holder constant regclass := trellis.relation_at(ARRAY[(trellis.address(v.target))[1], a.name]);
BEGIN
  IF present IS NULL AND holder IS NOT NULL THEN
    RAISE duplicate_table USING
      MESSAGE = format('cannot make the index %I on %s, as %s has that name', a.name, v.name, pg_describe_object('pg_class'::regclass, holder, 0));
  END IF;
  PERFORM trellis.run_attachment(v, a, a.statement, relation, trellis.interim_name(v, a));
  IF trellis.index_statement(trellis.index_named(relation, trellis.interim_name(v, a)), '', '') = trellis.index_statement(present, '', '') THEN
    RAISE SQLSTATE 'TR002';  -- dropping the copy would lock readers out
  END IF;
EXCEPTION WHEN SQLSTATE 'TR002' THEN
  UPDATE trellis.attachment SET applied = (digest = a.digest) WHERE view = v.id AND kind = 'index' AND name = a.name;
END $$;

-- Does the slow part of attaching, which keeps no reader waiting, and finds out now what would fail at the switch.
CREATE OR REPLACE FUNCTION trellis.prepare_attachments(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  a trellis.attachment;
BEGIN
  -- What was dropped by hand, or with an earlier table, is made again.
  UPDATE trellis.attachment AS gone SET applied = false
  WHERE view = v.id AND applied AND CASE kind
    WHEN 'index' THEN trellis.index_named(v.target, gone.name) IS NULL
    WHEN 'policy' THEN NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = v.target AND polname = gone.name)
    WHEN 'row security' THEN NOT EXISTS (SELECT FROM pg_class WHERE oid = v.target AND relrowsecurity) END;
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND place IS NOT NULL AND kind = 'index' AND NOT applied ORDER BY place LOOP
    PERFORM trellis.prepare_index(v, a);
  END LOOP;
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND place IS NOT NULL AND kind <> 'index' AND v.successor IS NOT NULL AND NOT v.live LOOP
    BEGIN
      EXECUTE format('ALTER TABLE %s RENAME TO %I', v.successor, (trellis.address(v.target))[2]);
      PERFORM trellis.run_attachment(v, a, a.statement, v.successor, 'TABLE');
      RAISE SQLSTATE 'TR002';
    EXCEPTION WHEN SQLSTATE 'TR002' OR duplicate_table OR undefined_table THEN
      NULL;  -- it fits, or cannot be tried before the table has its name
    END;
  END LOOP;
END $$;

-- Undoes the attachments that have left the file, and drops what has the name of a new one.
CREATE OR REPLACE FUNCTION trellis.withdraw_attachments(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  shown constant regclass := coalesce(trellis.live_view(v.home), v.target);
  a trellis.attachment;
BEGIN
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND applied = (place IS NULL) ORDER BY kind, name LOOP
    IF a.kind = 'index' AND trellis.index_named(v.target, a.name) IS NOT NULL THEN
      EXECUTE format('DROP INDEX %s', trellis.index_named(v.target, a.name));
    ELSIF a.kind = 'policy' OR (a.kind = 'row security' AND a.applied) THEN
      EXECUTE format(a.undo, v.target);
    ELSIF a.applied AND a.undo IS NOT NULL THEN
      BEGIN
        EXECUTE format(a.undo, shown, trellis.keyword(shown));
      EXCEPTION WHEN undefined_object OR undefined_column THEN
        NULL;  -- it went with its role or its column
      END;
    END IF;
  END LOOP;
  DELETE FROM trellis.attachment WHERE view = v.id AND place IS NULL;
END $$;

-- Applies the file's attachments in their order. Grants and comments run again, as a later one may overrule an earlier.
CREATE OR REPLACE FUNCTION trellis.attach(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  shown constant regclass := coalesce(v.live_view, v.target);
  a trellis.attachment;
BEGIN
  FOR a IN SELECT * FROM trellis.attachment WHERE view = v.id AND place IS NOT NULL AND (kind <> 'index' OR v.successor IS NULL) ORDER BY place LOOP
    IF a.kind IN ('grant', 'comment') THEN
      PERFORM trellis.run_attachment(v, a, a.statement, shown, trellis.keyword(shown));
    ELSIF a.applied THEN
      CONTINUE;
    ELSIF trellis.index_named(v.target, trellis.interim_name(v, a)) IS NOT NULL THEN
      PERFORM trellis.rename_index(trellis.index_named(v.target, trellis.interim_name(v, a)), a.name);
    ELSE
      PERFORM trellis.run_attachment(v, a, a.statement, v.target, a.name);
    END IF;
    UPDATE trellis.attachment SET applied = true WHERE view = v.id AND digest = a.digest;
  END LOOP;
END $$;

-- Whether a table has row security, or will have once the attachments of its maintained view are applied.
CREATE OR REPLACE FUNCTION trellis.will_have_row_security(t pg_class) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((
    SELECT bool_or(a.place IS NOT NULL) FROM trellis.attachment AS a JOIN trellis.view AS v ON v.id = a.view
    WHERE t.oid IN (v.target, v.successor) AND a.kind = 'row security'), t.relrowsecurity);
END $$;
$file$;

EXECUTE $file$
-- What the user has put on a relation or built over it, and what becomes of each thing when another
-- relation, its heir, takes the name. The heir is a successor, a live view or a view that is given back.

-- Everything of the user's that depends on a relation, with the columns that it uses.
-- The kind is its SQL keyword, or NULL where there is no way to move it.
CREATE OR REPLACE FUNCTION trellis.dependents(relation regclass)
RETURNS TABLE (kind text, class regclass, object oid, description text, columns name[], owner oid)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT
    CASE
      WHEN d.by_type THEN NULL
      WHEN i.indexrelid IS NOT NULL THEN 'INDEX'
      WHEN k.conrelid = relation AND k.contype IN ('c', 'p', 'u', 'x') THEN 'CONSTRAINT'
      WHEN reader.relkind = 'v' AND reader.relpersistence = 'p' THEN 'VIEW'
      WHEN t.tgrelid = relation AND trellis.is_target(relation) THEN 'TRIGGER'
      WHEN p.oid IS NOT NULL THEN 'POLICY'
      WHEN m.oid IS NOT NULL THEN 'PUBLICATION'
      WHEN s.oid IS NOT NULL THEN 'STATISTICS'
      WHEN f.prosqlbody IS NOT NULL THEN 'FUNCTION'
    END,
    d.classid::regclass, d.objid,
    coalesce(pg_describe_object('pg_class'::regclass, reader.oid, 0), pg_describe_object(d.classid, d.objid, d.objsubid)),
    d.columns,
    coalesce(reader.relowner, f.proowner, s.stxowner,
      (SELECT relowner FROM pg_class WHERE oid = p.polrelid), (SELECT pubowner FROM pg_publication WHERE oid = m.prpubid))
  FROM (
    SELECT d.classid, d.objid, max(d.objsubid) AS objsubid, bool_or(d.refclassid = 'pg_type'::regclass) AS by_type,
      array_remove(array_agg(DISTINCT a.attname), NULL) AS columns
    FROM (SELECT 'pg_class'::regclass, relation::oid
          UNION ALL SELECT 'pg_type'::regclass, unnest(ARRAY[oid, typarray]) FROM pg_type WHERE typrelid = relation) AS part (class, object)
      JOIN pg_depend AS d ON d.refclassid = part.class AND d.refobjid = part.object AND d.deptype IN ('n', 'a')
      LEFT JOIN pg_attribute AS a ON a.attrelid = relation AND a.attnum = d.refobjsubid AND a.attnum > 0
    GROUP BY d.classid, d.objid) AS d
    LEFT JOIN pg_index AS i ON d.classid = 'pg_class'::regclass AND i.indexrelid = d.objid AND i.indrelid = relation
    LEFT JOIN pg_constraint AS k ON d.classid = 'pg_constraint'::regclass AND k.oid = d.objid
    LEFT JOIN pg_rewrite AS r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
    LEFT JOIN pg_class AS reader ON reader.oid = r.ev_class
    LEFT JOIN pg_trigger AS t ON d.classid = 'pg_trigger'::regclass AND t.oid = d.objid
    LEFT JOIN pg_policy AS p ON d.classid = 'pg_policy'::regclass AND p.oid = d.objid
    LEFT JOIN pg_publication_rel AS m ON d.classid = 'pg_publication_rel'::regclass AND m.oid = d.objid
    LEFT JOIN pg_statistic_ext AS s ON d.classid = 'pg_statistic_ext'::regclass AND s.oid = d.objid
    LEFT JOIN pg_proc AS f ON d.classid = 'pg_proc'::regclass AND f.oid = d.objid
  WHERE (i.indexrelid = trellis.key_index(relation) OR k.contype IN ('n', 't')
    OR reader.oid = relation OR reader.relnamespace = 'trellis_log'::regnamespace
    OR t.tgisinternal OR (SELECT pronamespace::regnamespace::text FROM pg_proc WHERE oid = t.tgfoid) IN ('trellis', 'trellis_log')) IS NOT TRUE;
END;

-- The views that read a relation, directly or not. Readers lock the deepest first.
-- What reads a live view above the relation reads that view, and is left out.
CREATE OR REPLACE FUNCTION trellis.views_over(relation regclass) RETURNS TABLE (view regclass, depth integer)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE above (reader, level) AS (
    SELECT relation::oid, 0
    UNION
    SELECT r.ev_class, level + 1
    FROM above JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reader AND d.classid = 'pg_rewrite'::regclass
      JOIN pg_rewrite AS r ON r.oid = d.objid AND r.ev_class <> reader
    WHERE level < 100 AND (level = 0 OR NOT EXISTS (SELECT FROM trellis.view WHERE live_view = reader)))
  SELECT reader::regclass, max(level) FROM above WHERE level > 0 GROUP BY reader;
END;

-- The statement that binds a dependent to whatever has the relation's name. Views and functions
-- are replaced where they stand, so their grants, comments and own dependents are never touched.
CREATE OR REPLACE FUNCTION trellis.rebinding(relation regclass, kind text, object oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE kind
  WHEN 'VIEW' THEN (
    SELECT format('CREATE OR REPLACE VIEW %s %s AS %s', c.oid::regclass,
      'WITH (' || nullif(array_to_string(c.reloptions, ', '), '') || ')', pg_get_viewdef(c.oid))
    FROM pg_rewrite AS r JOIN pg_class AS c ON c.oid = r.ev_class WHERE r.oid = object)
  WHEN 'FUNCTION' THEN pg_get_functiondef(object)
  WHEN 'STATISTICS' THEN (
    SELECT format('%s; ALTER STATISTICS %s.%I OWNER TO %s', pg_get_statisticsobjdef(oid), stxnamespace::regnamespace, stxname, stxowner::regrole)
    FROM pg_statistic_ext WHERE oid = object)
  WHEN 'TRIGGER' THEN (
    SELECT format('%s; ALTER TABLE %s %s TRIGGER %I', pg_get_triggerdef(oid), relation,
      CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'A' THEN 'ENABLE ALWAYS' ELSE 'ENABLE' END, tgname)
    FROM pg_trigger WHERE oid = object)
  WHEN 'POLICY' THEN (
    SELECT concat_ws(' ',
      CASE WHEN polrelid <> relation THEN format('ALTER POLICY %I ON %s', polname, polrelid::regclass)
      ELSE format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', polname, relation,
        CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
        CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
        (SELECT string_agg(trellis.role_name(role), ', ') FROM unnest(polroles) AS role)) END,
      'USING (' || pg_get_expr(polqual, polrelid) || ')', 'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')
    FROM pg_policy WHERE oid = object)
  WHEN 'PUBLICATION' THEN (
    SELECT format('ALTER PUBLICATION %I ADD TABLE %s %s %s', p.pubname, relation,
      (SELECT '(' || string_agg(quote_ident(name), ', ') || ')' FROM trellis.columns_of(relation) WHERE attnum = ANY (m.prattrs::smallint[])),
      'WHERE (' || pg_get_expr(m.prqual, m.prrelid) || ')')
    FROM pg_publication_rel AS m JOIN pg_publication AS p ON p.oid = m.prpubid WHERE m.oid = object)
END;

-- The relation that gets the indexes and the like. A live view can have none, so that is its table.
CREATE OR REPLACE FUNCTION trellis.keeper(v trellis.view, heir regclass) RETURNS regclass
LANGUAGE sql STABLE
RETURN CASE WHEN v.live AND trellis.keyword(heir) = 'VIEW' THEN v.target ELSE heir END;

-- Whether a materialized view is being taken over, and so will be gone soon.
CREATE OR REPLACE FUNCTION trellis.is_being_taken_over(relation regclass) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.view WHERE target = relation AND successor IS NOT NULL)
    OR EXISTS (SELECT FROM trellis.installing
               WHERE xid = pg_current_xact_id_if_assigned() AND changed AND to_regclass(trellis.unescaped(name)) = relation);
END $$;

-- The dependents of a relation that gives way, each with its fate:
--
--   rebound  it reads the relation, and is bound to the heir where it stands
--   copied   it is on the relation, and is made again on the keeper
--   stays    with the relation, which remains under another name
--   dropped  it has left the view's file, or only speeds up or checks a table that is given up
--   stuck    it would be lost, so the relation cannot give way
CREATE OR REPLACE FUNCTION trellis.fates(v trellis.view, former regclass, heir regclass)
RETURNS TABLE (fate text, kind text, class regclass, object oid, name text, description text, columns name[], owner oid, reader regclass)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  keeper constant regclass := trellis.keeper(v, heir);
  taken_over constant boolean := NOT trellis.is_target(former) AND former IS DISTINCT FROM v.live_view;
BEGIN
  RETURN QUERY
  SELECT
    CASE
      WHEN keeper = former AND trellis.is_hidden(r.ev_class) THEN 'stays'
      WHEN d.kind IN ('VIEW', 'FUNCTION') OR p.polrelid <> former THEN 'rebound'
      WHEN keeper = former THEN 'stays'
      WHEN trellis.is_outgoing(v, d.kind, a.names[cardinality(a.names)]) THEN 'dropped'
      WHEN d.kind IS NULL THEN CASE WHEN taken_over AND trellis.is_being_taken_over(r.ev_class) THEN 'stays' ELSE 'stuck' END
      WHEN keeper <> heir THEN CASE d.kind WHEN 'INDEX' THEN 'copied' ELSE 'stuck' END
      WHEN trellis.keyword(heir) = 'TABLE' OR (trellis.keyword(heir) <> 'VIEW' AND d.kind IN ('INDEX', 'STATISTICS')) THEN 'copied'
      WHEN d.kind IN ('INDEX', 'STATISTICS', 'CONSTRAINT') THEN 'dropped'
      ELSE 'stuck'
    END,
    d.kind, d.class, d.object, a.names[cardinality(a.names)], d.description, d.columns, d.owner, r.ev_class::regclass
  FROM trellis.dependents(former) AS d
    LEFT JOIN pg_rewrite AS r ON d.class = 'pg_rewrite'::regclass AND r.oid = d.object
    LEFT JOIN pg_policy AS p ON d.kind = 'POLICY' AND p.oid = d.object
    CROSS JOIN LATERAL (SELECT (pg_identify_object_as_address(d.class, d.object, 0)).object_names) AS a (names);
END $$;

-- Gives the keeper the indexes and constraints of the former relation, under names of their own, and drops the
-- copies that are no longer needed. It can take long, and keeps no reader waiting. Says whether it did anything.
CREATE OR REPLACE FUNCTION trellis.copy_indexes(v trellis.view, former regclass, heir regclass) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  keeper constant regclass := trellis.keeper(v, heir);
  work record;
BEGIN
  FOR work IN
    WITH wanted AS (
      SELECT 'trellis_copy_' || object AS name, kind, class, object, description FROM trellis.fates(v, former, heir)
      WHERE fate = 'copied' AND kind IN ('INDEX', 'CONSTRAINT')
    ), present AS (
      SELECT names[cardinality(names)] AS name, kind, object
      FROM trellis.dependents(keeper), LATERAL (SELECT (pg_identify_object_as_address(class, object, 0)).object_names) AS a (names)
      WHERE kind IN ('INDEX', 'CONSTRAINT'))
    SELECT 1 AS turn, name AS description,
      CASE kind WHEN 'INDEX' THEN format('DROP INDEX %s', object::regclass) ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', keeper, name) END AS statement
    FROM present WHERE name NOT IN (SELECT name FROM wanted) AND NOT starts_with(name, 'trellis_index_')
    UNION ALL
    SELECT 2, format('NOT NULL on %I', old.attname), format('ALTER TABLE %s ALTER %I SET NOT NULL', keeper, old.attname)
    FROM pg_attribute AS old JOIN pg_attribute AS new ON new.attrelid = keeper AND new.attname = old.attname
    WHERE old.attrelid = former AND old.attnotnull AND NOT new.attnotnull AND trellis.keyword(keeper) = 'TABLE'
    UNION ALL
    SELECT 3, description, trellis.under_path(trellis.printed_path(class, object), CASE kind
      WHEN 'INDEX' THEN trellis.index_statement(object, name, keeper::text)
      ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', keeper, name, pg_get_constraintdef(object)) END)
    FROM wanted WHERE name NOT IN (SELECT name FROM present)
    ORDER BY turn
  LOOP
    BEGIN
      EXECUTE work.statement;
    EXCEPTION WHEN integrity_constraint_violation OR syntax_error_or_access_rule_violation OR data_exception OR program_limit_exceeded THEN
      RAISE dependent_objects_still_exist USING
        MESSAGE = format('cannot replace %s: %s does not fit the new version: %s', former, work.description, SQLERRM);
    END;
  END LOOP;
  RETURN FOUND;
END $$;
$file$;

EXECUTE $file$
-- What keeps a relation from giving way to its heir.

-- Why a relation cannot give way without something of the user's being lost or changed.
-- A view that is redefined where it stands is its own heir, and its dependents are not in question.
CREATE OR REPLACE FUNCTION trellis.obstacles(v trellis.view, former regclass, heir regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  replaced constant boolean := former NOT IN (heir, trellis.keeper(v, heir));
BEGIN
  RETURN QUERY
  WITH changed AS (
    SELECT name, old.type AS was, new.type, old.place IS DISTINCT FROM new.place AS moved
    FROM trellis.columns_of(former) AS old LEFT JOIN trellis.columns_of(heir) AS new USING (name)
  ), dependent AS (
    SELECT d.*, coalesce('the maintained view ' || above.name, d.description) AS subject
    FROM trellis.fates(v, former, heir) AS d LEFT JOIN trellis.view AS above ON above.home = (trellis.address(d.reader))[1]
    WHERE former <> heir AND d.fate NOT IN ('stays', 'dropped'))
  SELECT format('%s cannot be moved to %s', subject, CASE trellis.keyword(heir) WHEN 'TABLE' THEN 'another table' ELSE 'the new view' END)
  FROM dependent WHERE fate = 'stuck'
  UNION
  SELECT format('%s belongs to role %s', subject, owner::regrole) FROM dependent WHERE NOT pg_has_role(owner, 'USAGE')
  UNION
  SELECT format('%s uses the column %I, which %s', subject, c.name, coalesce('changes from ' || c.was || ' to ' || c.type, 'goes'))
  FROM dependent JOIN changed AS c ON c.name = ANY (columns)
  WHERE c.type IS NULL OR (c.type <> c.was AND kind NOT IN ('INDEX', 'CONSTRAINT'))
  UNION
  -- An alias with a list of columns, after a table or a join, would give its names to other columns.
  SELECT format('%s names columns by position, and they move', subject)
  FROM dependent, replace(trellis.rebinding(former, kind, object), former::text || ' ', ') ') AS statement
  WHERE statement ~ '\) (\w+|"([^"]|"")+")\((\w+|"([^"]|"")+")[,)]' AND EXISTS (SELECT FROM changed WHERE moved)
    AND kind IN ('VIEW', 'FUNCTION', 'POLICY')
  UNION
  SELECT format(CASE WHEN s.whole_row THEN 'the maintained view %s uses its whole rows' ELSE 'the maintained view %s needs it to be a table' END, above.name)
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) JOIN trellis.view AS above ON above.id = s.view
  WHERE c.relation = former AND replaced AND (s.whole_row OR trellis.keyword(heir) <> 'TABLE')
  UNION
  SELECT format('the maintained view %s was compiled to read through it', above.name)
  FROM trellis.views_over(former) AS o JOIN trellis.view AS above ON trellis.address(o.view) = ARRAY[above.home::text, 'query']
  WHERE NOT EXISTS (SELECT FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
                    WHERE s.view = above.id AND c.relation IN (v.target, v.successor))
  UNION
  SELECT reason FROM pg_class AS c, unnest(ARRAY[
    CASE WHEN NOT pg_has_role(c.relowner, 'USAGE') THEN format('it belongs to role %s', c.relowner::regrole) END,
    CASE WHEN (SELECT option_value::boolean FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_invoker')
      THEN 'it is a security_invoker view, whose grants would show more on a maintained one' END,
    CASE WHEN c.relrowsecurity AND trellis.keyword(heir) <> 'TABLE' THEN 'it has row security, which a view cannot have' END,
    CASE WHEN NOT has_schema_privilege(c.relnamespace, 'CREATE') THEN format('%I may not create tables in its schema', current_user) END,
    CASE WHEN EXISTS (SELECT FROM pg_seclabel WHERE classoid = c.tableoid AND objoid = c.oid) AND former <> heir THEN 'it has security labels' END,
    (SELECT 'its replica identity is the key, which changes' FROM pg_index WHERE indexrelid = trellis.key_index(c.oid) AND indisreplident
       AND trellis.index_statement(indexrelid, '', '') <> coalesce(trellis.index_statement(trellis.key_index(heir), '', ''), '')
       AND trellis.keyword(heir) = 'TABLE'),
    (SELECT format('it inherits from %s', min(inhparent)::regclass) FROM pg_inherits WHERE inhrelid = c.oid AND replaced HAVING count(*) > 0)]) AS reason
  WHERE c.oid = former AND reason IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION trellis.refuse_obstacles(v trellis.view, former regclass, heir regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  reasons constant text := (SELECT string_agg(reason, '; ' ORDER BY reason) FROM trellis.obstacles(v, former, heir) AS reason);
BEGIN
  IF reasons IS NOT NULL THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('cannot replace %s: %s', former, reasons),
      HINT = 'Drop or change each of these first, and make it again after the switch. What another role owns needs ALTER … OWNER TO. '
        'A maintained view can be detached, or changed in the same install.sql.';
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Originals: the plain and materialized views that were taken over.

-- The statements that give the heir, once it has the name, the grants and comments of the former relation.
CREATE OR REPLACE FUNCTION trellis.grants_and_comments(former regclass, heir regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  WITH kept AS (
    SELECT a.attnum, a.attname, a.attacl FROM pg_attribute AS a JOIN trellis.columns_of(heir) AS new ON new.name = a.attname
    WHERE a.attrelid = former)
  SELECT format('COMMENT ON %s IS %L', coalesce('COLUMN ' || former || '.' || quote_ident(attname), trellis.keyword(heir) || ' ' || former), c.description)
  FROM pg_description AS c LEFT JOIN kept ON attnum = c.objsubid
  WHERE c.classoid = 'pg_class'::regclass AND c.objoid = former AND (c.objsubid = 0 OR attname IS NOT NULL)
  UNION ALL
  SELECT format('GRANT %s %s ON %s TO %s %s', g.privilege_type, '(' || quote_ident(acl.name) || ')', former,
    trellis.role_name(g.grantee), CASE WHEN g.is_grantable THEN 'WITH GRANT OPTION' END)
  FROM pg_class AS old, LATERAL (SELECT NULL::name, old.relacl UNION ALL SELECT attname, attacl FROM kept) AS acl (name, items), aclexplode(acl.items) AS g
  WHERE old.oid = former AND g.grantee <> old.relowner;
END $$;

-- Notes how to make a view again that is about to be taken over. Its literals are printed so that any session reads them back.
CREATE OR REPLACE FUNCTION trellis.keep_original(view_home name, original regclass) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 1 SET standard_conforming_strings = on AS $$
DECLARE
  printed text := rtrim(pg_get_viewdef(original), ';');
  lower trellis.original;
BEGIN
  FOR lower IN SELECT * FROM trellis.original LOOP
    printed := replace(printed, trellis.set_aside_name(lower.home), quote_ident(lower.address[2]));
  END LOOP;
  DELETE FROM trellis.original WHERE home = view_home;
  INSERT INTO trellis.original
  SELECT view_home, trellis.address(original), relkind = 'm', reloptions, printed, trellis.printed_path('pg_class', original),
    ARRAY(SELECT trellis.under_path(trellis.printed_path('pg_class', indexrelid), pg_get_indexdef(indexrelid))
          FROM pg_index WHERE indrelid = original ORDER BY indexrelid)
      || ARRAY(SELECT trellis.grants_and_comments(original, original))
  FROM pg_class WHERE oid = original;
END $$;

-- An original that another materialized view reads remains under this name, until that one is taken over too.
CREATE OR REPLACE FUNCTION trellis.set_aside_name(home name) RETURNS name
LANGUAGE sql STABLE
RETURN 'trellis_original_' || left(encode(trellis.digest(home), 'hex'), 16);

CREATE OR REPLACE FUNCTION trellis.set_aside(view_home name) RETURNS regclass
LANGUAGE sql STABLE
RETURN (SELECT trellis.relation_at(ARRAY[address[1], trellis.set_aside_name(home)]) FROM trellis.original WHERE home = view_home);

-- Drops the originals that were set aside, once nothing reads them.
CREATE OR REPLACE FUNCTION trellis.drop_unread_originals() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  unread regclass;
BEGIN
  LOOP
    SELECT aside INTO unread FROM trellis.original, trellis.set_aside(home) AS aside
    WHERE CASE WHEN aside IS NOT NULL THEN NOT EXISTS (SELECT FROM trellis.dependents(aside)) END;
    EXIT WHEN NOT FOUND;
    EXECUTE format('DROP %s %s', trellis.keyword(unread), unread);
  END LOOP;
END $$;
$file$;

EXECUTE $file$
-- The handover, by which a relation's heir takes its name and all that the user has on it or over it.
-- Statements here are printed while the former relation has the name, and run when the heir has it.

-- What a handover from this relation locks, in the order in which a reader does: the views and the tables
-- with policies that are bound again, and then the relation. Those of other roles are obstacles, and are left out.
CREATE OR REPLACE FUNCTION trellis.with_readers(former regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
  RETURN ARRAY(
    SELECT coalesce(o.view, p.polrelid)
    FROM trellis.dependents(former) AS d
      LEFT JOIN (pg_rewrite AS r JOIN trellis.views_over(former) AS o ON o.view = r.ev_class) ON d.kind = 'VIEW' AND r.oid = d.object
      LEFT JOIN pg_policy AS p ON d.kind = 'POLICY' AND p.oid = d.object
    WHERE d.kind IN ('VIEW', 'POLICY') AND pg_has_role(d.owner, 'USAGE')
    ORDER BY o.depth DESC NULLS LAST, 1) || former;
END $$;

-- The statements of a handover. Turn 2 disposes of the former relation, which frees the names of its indexes.
CREATE OR REPLACE FUNCTION trellis.handover(v trellis.view, former regclass, heir regclass) RETURNS TABLE (turn integer, statement text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  keeper constant regclass := trellis.keeper(v, heir);
  old constant pg_class := (SELECT c FROM pg_class AS c WHERE oid = former);
  schema constant text := (trellis.address(former))[1];
  aside constant text := format('%I.%I', schema, 'trellis_former_' || v.id);
BEGIN
  RETURN QUERY
  WITH dependent AS (
    SELECT * FROM trellis.fates(v, former, heir)
  ), disposal AS (
    SELECT EXISTS (SELECT FROM dependent WHERE fate = 'stays') AS still_read WHERE keeper <> former)
  SELECT CASE WHEN fate = 'rebound' THEN 1 WHEN kind = 'PUBLICATION' THEN 3 ELSE 5 END, CASE kind
    WHEN 'INDEX' THEN format('ALTER INDEX %I.%I RENAME TO %I', schema, 'trellis_copy_' || object, name)
    WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', former, 'trellis_copy_' || object, name)
    ELSE trellis.under_path(trellis.printed_path(class, object), trellis.rebinding(former, kind, object)) END
  FROM dependent WHERE fate IN ('rebound', 'copied')
  UNION ALL
  SELECT 2, CASE WHEN still_read THEN format('ALTER TABLE %s RENAME TO %I', aside, trellis.set_aside_name(v.home))
                 ELSE format('DROP %s %s', trellis.keyword(former), aside) END
  FROM disposal
  UNION ALL
  SELECT 2, format('DROP %s %s', kind, (pg_identify_object(class, object, 0)).identity)
  FROM dependent, disposal WHERE still_read AND fate IN ('copied', 'dropped')
  UNION ALL
  SELECT 6, format('COMMENT ON %s %s IS %L', kind, (pg_identify_object(class, object, 0)).identity, c.description)
  FROM dependent JOIN pg_description AS c ON c.classoid = class AND c.objoid = object WHERE fate = 'copied'
  UNION ALL
  SELECT 6, trellis.grants_and_comments(former, heir)
  UNION ALL
  SELECT 7, format('ALTER TABLE %s %s', former, action)
  FROM unnest(ARRAY[
    CASE WHEN old.relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
    CASE WHEN old.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
    CASE WHEN old.relkind <> 'v' THEN 'SET (' || nullif(array_to_string(old.reloptions, ', '), '') || ')' END,
    (SELECT format('REPLICA IDENTITY USING INDEX %I', (trellis.address(
       CASE WHEN indexrelid = trellis.key_index(former) THEN trellis.key_index(heir) ELSE indexrelid END))[2])
     FROM pg_index WHERE indrelid = former AND indisreplident),
    CASE WHEN old.relkind = 'r' AND old.relreplident = 'd' THEN 'REPLICA IDENTITY DEFAULT' END]) AS action
  WHERE action IS NOT NULL AND trellis.keyword(heir) = 'TABLE'
  UNION ALL
  SELECT 8, format('ALTER TABLE %s OWNER TO %s', former, old.relowner::regrole);
END $$;

-- Takes away a relation's comments, and all rights on it but its owner's.
CREATE OR REPLACE FUNCTION trellis.strip(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', relation, trellis.role_name(g.grantee))
    FROM pg_class AS c, LATERAL (SELECT c.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) AS acl (items), aclexplode(acl.items) AS g
    WHERE c.oid = relation AND g.grantee <> c.relowner
    UNION ALL
    SELECT format('COMMENT ON %s %s IS NULL', CASE objsubid WHEN 0 THEN trellis.keyword(relation) ELSE 'COLUMN' END,
      (pg_identify_object(classoid, objoid, objsubid)).identity)
    FROM pg_description WHERE classoid = 'pg_class'::regclass AND objoid = relation
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- The views whose queries are as the audit last saw them.
CREATE OR REPLACE FUNCTION trellis.unchanged_views() RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT id FROM trellis.view
    WHERE CASE WHEN coalesce(read_through, definitions) IS NOT NULL AND to_regclass(format('%I.query', home)) IS NOT NULL
      THEN ROW(read_through, definitions) IS NOT DISTINCT FROM trellis.dependencies(home) END);
END $$;

-- Binding a view or a function again must not look to the audit like a change to it.
CREATE OR REPLACE FUNCTION trellis.keep_unchanged(views integer[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies(home))
  WHERE CASE WHEN id = ANY (views) THEN ROW(read_through, definitions) IS DISTINCT FROM trellis.dependencies(home) END;
END $$;

-- Gives the heir the former relation's name, and all that goes with it. The caller has locked both, has
-- refused the obstacles and copied the indexes. refill runs when the heir is published but has no trigger yet.
CREATE OR REPLACE FUNCTION trellis.hand_over(v trellis.view, former regclass, heir regclass, refill text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  address constant text[] := trellis.address(former);
  stays constant boolean := trellis.keeper(v, heir) = former;
  statements constant text[] := ARRAY(
    SELECT statement FROM (SELECT * FROM trellis.handover(v, former, heir) UNION ALL SELECT 4, refill) AS steps
    WHERE statement IS NOT NULL ORDER BY turn);
  statement text;
BEGIN
  IF stays THEN
    PERFORM trellis.move_relation(former, trellis.stored_address(address));
    PERFORM trellis.strip(former);
  ELSE
    EXECUTE format('ALTER TABLE %s RENAME TO %I', former, 'trellis_former_' || v.id);
  END IF;
  PERFORM trellis.move_relation(heir, address);
  FOREACH statement IN ARRAY statements LOOP
    EXECUTE statement;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trellis.with_options(options text[]) RETURNS text
LANGUAGE sql STABLE
RETURN 'WITH (' || nullif(array_to_string(options, ', '), '') || ')';

-- Gives a plain view another query where it stands, and says whether its columns allowed that.
CREATE OR REPLACE FUNCTION trellis.redefine_view(view regclass, options text[], query text, path text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE trellis.under_path(path, format('CREATE OR REPLACE VIEW %s %s AS %s', view, trellis.with_options(options), query));
  RETURN true;
EXCEPTION WHEN invalid_table_definition THEN
  RETURN false;
END $$;

-- Makes a view that is to take an address, beside it. A materialized one is left empty.
CREATE OR REPLACE FUNCTION trellis.create_heir(
  v trellis.view, address text[], materialized boolean, options text[], query text, path text DEFAULT NULL) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  heir constant text := format('%I.%I', address[1], 'trellis_heir_' || v.id);
BEGIN
  EXECUTE trellis.under_path(path, format(
    CASE WHEN materialized THEN 'CREATE MATERIALIZED VIEW %s %s AS %s WITH NO DATA' ELSE 'CREATE VIEW %s %s AS %s' END,
    heir, trellis.with_options(options), query));
  PERFORM trellis.strip(heir::regclass);  -- of what default privileges gave
  RETURN heir::regclass;
END $$;
$file$;

EXECUTE $file$
-- Live views. The view's name belongs to a plain view over the hidden view <home>.live, and the target is
-- NAME_stored. Wherever its columns allow, that plain view is redefined and never replaced.

-- The plain view that has a live view's name. It is found by what it reads, so also after a restore.
CREATE OR REPLACE FUNCTION trellis.live_view(home name) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT min(r.ev_class)
    FROM (VALUES ('pg_class'::regclass, to_regclass(format('%I.live', home))::oid),
                 ('pg_proc'::regclass, to_regprocedure(format('trellis__detached.%I()', home))::oid)) AS read (class, object)
      JOIN pg_depend AS d ON d.refclassid = read.class AND d.refobjid = read.object AND d.classid = 'pg_rewrite'::regclass
      JOIN pg_rewrite AS r ON r.oid = d.objid
    WHERE NOT trellis.is_hidden(r.ev_class));
END $$;

-- Lets readers through what trellis.make_private has closed. PostgreSQL checks the relations in a view against its
-- owner, but the functions against the reader. Nobody has USAGE on the schema, so nobody can call them otherwise.
CREATE OR REPLACE FUNCTION trellis.open_to_readers(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  live constant regclass := format('%I.live', v.home);
  statement text;
BEGIN
  FOR statement IN
    WITH RECURSIVE used (class, object) AS (
      SELECT 'pg_class'::regclass::oid, live::oid
      UNION SELECT 'pg_proc'::regclass, getter FROM trellis.getters(ARRAY[v.home]) AS getter
      UNION
      SELECT d.refclassid, d.refobjid
      FROM used LEFT JOIN pg_rewrite AS r ON class = 'pg_class'::regclass AND r.ev_class = object
        JOIN pg_depend AS d ON d.classid = coalesce(r.tableoid, class) AND d.objid = coalesce(r.oid, object)
      WHERE r.oid IS NOT NULL OR EXISTS (SELECT FROM pg_proc WHERE tableoid = class AND oid = object AND NOT prosecdef))
    SELECT format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', p.oid::regprocedure)
    FROM used JOIN pg_proc AS p ON p.tableoid = class AND p.oid = object WHERE p.pronamespace = to_regnamespace(quote_ident(v.home))
    UNION ALL
    SELECT format('GRANT SELECT ON %s TO %s', live, shown.relowner::regrole)
    FROM pg_class AS shown, pg_class AS hidden WHERE shown.oid = v.live_view AND hidden.oid = live AND shown.relowner <> hidden.relowner
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- Has a live view run its query from a function, so that the hidden objects can go. The function's body
-- is a string, which depends on nothing: the view stays exact, and a migration can retype what it reads.
CREATE OR REPLACE FUNCTION trellis.park_live_view(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  shown constant regclass := trellis.live_view(v.home);
  settings constant jsonb := trellis.settings_of(v.home);
  stand_in constant text := format('trellis__detached.%I()', v.home);
  query constant text := format('%I.query', v.home);
  before jsonb;
BEGIN
  IF shown IS NULL OR to_regprocedure(stand_in) IS NOT NULL THEN
    RETURN;
  END IF;
  CREATE SCHEMA IF NOT EXISTS trellis__detached;
  PERFORM trellis.revoke_all('SCHEMA', 'trellis__detached', nspacl, nspowner) FROM pg_namespace WHERE nspname = 'trellis__detached';
  before := trellis.swap_settings(settings || '{"check_function_bodies": "off"}');
  EXECUTE format('CREATE FUNCTION %s RETURNS SETOF record LANGUAGE sql STABLE SECURITY DEFINER SET search_path = %s %s AS %L',
    stand_in, coalesce(trellis.printed_path('pg_class', to_regclass(query)), 'pg_catalog, pg_temp'),
    (SELECT string_agg(format('SET %I FROM CURRENT', name), ' ') FROM jsonb_object_keys(settings) AS name),
    coalesce(pg_get_viewdef(to_regclass(query)), 'TABLE ' || query));  -- if that was dropped, reads fail
  PERFORM trellis.swap_settings(before);
  EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', stand_in);
  PERFORM trellis.redefine_view(shown, reloptions, format('SELECT * FROM %s AS q (%s)', stand_in,
    (SELECT string_agg(format('%I %s', name, type), ', ' ORDER BY place) FROM trellis.columns_of(shown))))
  FROM pg_class WHERE oid = shown;
END $$;

-- Drops the function of trellis.park_live_view, and its schema with the last one.
CREATE OR REPLACE FUNCTION trellis.drop_stand_in(home name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  stand_in constant regprocedure := to_regprocedure(format('trellis__detached.%I()', home));
BEGIN
  IF stand_in IS NULL THEN
    RETURN;
  END IF;
  EXECUTE format('DROP FUNCTION %s', stand_in);
  IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('trellis__detached')) THEN
    DROP SCHEMA trellis__detached;
  END IF;
END $$;

-- A view has no policies, and those of the table would not bind the rows that a live read computes.
CREATE OR REPLACE FUNCTION trellis.refuse_policies(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  found_there constant text := coalesce(
    (SELECT format('the policy %I', min(polname::text)) FROM pg_policy WHERE polrelid = v.target HAVING count(*) > 0),
    (SELECT 'row security' FROM pg_class WHERE oid = v.target AND relrowsecurity));
BEGIN
  IF found_there IS NOT NULL THEN
    RAISE feature_not_supported USING
      MESSAGE = format('%s cannot be live: %s has %s, and no policy can bind a live view', v.name, v.target, found_there),
      HINT = 'Leave trellis.live off; or drop the policies, disable row security, and filter in a security_barrier view over this one.';
  END IF;
END $$;

-- What has the name that a live view is to have, if anything.
CREATE OR REPLACE FUNCTION trellis.name_holder(v trellis.view) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
  address constant text[] := trellis.declared_address(v.name);
BEGIN
  RETURN coalesce(trellis.live_view(v.home),
    CASE WHEN v.target = trellis.relation_at(trellis.stored_address(address)) THEN trellis.relation_at(address) ELSE v.target END);
END $$;

-- Points the view's name at <home>.live. What had the name is redefined or hands over: an earlier
-- version of the live view, the target of one that was not live, or a view that is taken over.
CREATE OR REPLACE FUNCTION trellis.place_live_view(v trellis.view) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  former constant regclass := trellis.name_holder(v);
  address constant text[] := coalesce(trellis.address(former), trellis.declared_address(v.name));
  options constant text[] := (SELECT reloptions FROM pg_class WHERE oid = former AND relkind = 'v');
  query constant text := format('SELECT %s FROM %I.live',
    (SELECT string_agg(quote_ident(name), ', ' ORDER BY place) FROM trellis.columns_of(format('%I.query', v.home)::regclass)), v.home);
  unchanged integer[];
  heir regclass;
BEGIN
  PERFORM trellis.withdraw_attachments(v);
  PERFORM trellis.refuse_policies(v);
  IF former IS NULL THEN
    heir := trellis.create_heir(v, address, false, NULL, query);
    PERFORM trellis.move_relation(heir, address);
    RETURN heir;
  END IF;

  v.live_view := trellis.live_view(v.home);
  IF v.live_view IS NULL AND former <> v.target THEN
    PERFORM trellis.require_take_over(former, v.take_over), trellis.keep_original(v.home, former);
  END IF;
  IF trellis.keyword(former) = 'VIEW' THEN
    PERFORM trellis.refuse_obstacles(v, former, former) WHERE v.live_view IS NULL;
    heir := CASE WHEN trellis.redefine_view(former, options, query) THEN former END;
  END IF;
  IF heir IS NULL THEN
    heir := trellis.create_heir(v, address, false, options, query);
    IF EXISTS (SELECT FROM trellis.obstacles(v, former, heir)) THEN
      PERFORM trellis.dismantle_next_versions(ARRAY(SELECT view FROM trellis.views_over(former)));
      PERFORM trellis.refuse_obstacles(v, former, heir);
    END IF;
    PERFORM trellis.copy_indexes(v, former, heir) WHERE trellis.keyword(former) = 'MATERIALIZED VIEW';
    unchanged := trellis.unchanged_views();
    PERFORM trellis.hand_over(v, former, heir);
    UPDATE trellis.view SET live_view = heir WHERE id = v.id;
    PERFORM trellis.keep_unchanged(unchanged);
  END IF;
  PERFORM trellis.move_relation(v.target, trellis.stored_address(address));
  PERFORM trellis.drop_stand_in(v.home);
  RETURN heir;
END $$;

-- Gives the target the name of a view that is not live, if it has been live before.
CREATE OR REPLACE FUNCTION trellis.retire_live_view(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  address constant text[] := trellis.declared_address(v.name);
  unchanged integer[];
BEGIN
  v.live_view := trellis.live_view(v.home);
  IF v.live_view IS NULL THEN
    -- It may have been dropped by hand.
    PERFORM trellis.move_relation(v.target, address)
    WHERE v.target = trellis.relation_at(trellis.stored_address(address)) AND trellis.relation_at(address) IS NULL;
    RETURN;
  END IF;
  PERFORM trellis.refuse_obstacles(v, v.live_view, v.target);
  unchanged := trellis.unchanged_views();
  PERFORM trellis.hand_over(v, v.live_view, v.target);
  UPDATE trellis.view SET live = false, live_view = NULL WHERE id = v.id;
  PERFORM trellis.keep_unchanged(unchanged), trellis.drop_stand_in(v.home);
END $$;
$file$;

EXECUTE $file$
-- The switch from a target to its built successor. It is a transaction of its own,
-- so that a reader in its way costs an attempt and never the build.

-- The other transactions of this database that have a lock on one of the relations, or any snapshot.
-- The setting trellis.not_awaited lists sessions whose snapshots do not count, such as one that holds a migration tool's lock.
CREATE OR REPLACE FUNCTION trellis.transactions(relations regclass[], with_snapshot boolean) RETURNS text[]
LANGUAGE sql
RETURN ARRAY(
  SELECT DISTINCT l.virtualtransaction FROM pg_locks AS l
  WHERE l.pid IS DISTINCT FROM pg_backend_pid() AND l.granted
    AND ((l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND l.relation = ANY (relations))
      OR (with_snapshot AND l.locktype = 'virtualxid' AND l.pid IN (
        SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL AND backend_xmin IS NOT NULL
          AND pid <> ALL (coalesce(nullif(current_setting('trellis.not_awaited', true), ''), '{}')::integer[])))));

CREATE OR REPLACE FUNCTION trellis.switched_relations(v trellis.view) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN trellis.with_readers(v.target) || v.successor;

-- Has the maintained views that read the target read its successor, from a new build.
CREATE OR REPLACE FUNCTION trellis.move_capture(old trellis.capture, replacement regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  new constant trellis.capture := trellis.open_capture(replacement);
  moved trellis.source[];
BEGIN
  PERFORM trellis.mark_unbuilt(view, format('%s was replaced', replacement)), trellis.mark_revised(view) FROM trellis.source WHERE stem = old.stem;
  moved := ARRAY(SELECT s FROM trellis.source AS s WHERE stem = old.stem);
  UPDATE trellis.source SET stem = new.stem WHERE stem = old.stem;
  PERFORM trellis.prepare_reader(view, label) FROM unnest(moved);
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE stem = new.stem;
  PERFORM trellis.drop_capture(old.stem);
END $$;

-- Makes the successor, which has the name by now, the target.
CREATE OR REPLACE FUNCTION trellis.end_switch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.rename_index(trellis.key_index(v.successor), v.home || '_key');
  PERFORM trellis.mark_switched(v.id);
  SELECT * INTO v FROM trellis.view WHERE id = v.id;
  PERFORM trellis.attach(v), trellis.drop_unread_originals();
END $$;

-- Puts the successor in the target's place, or raises lock_not_available after a moment.
CREATE OR REPLACE FUNCTION trellis.replace_target(v trellis.view) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' SET client_min_messages = warning AS $$
DECLARE
  address constant text[] := trellis.address(v.target);
  captured constant trellis.capture := (SELECT c FROM trellis.capture AS c WHERE relation = v.target);
  published constant boolean := EXISTS (SELECT FROM pg_publication_tables WHERE ARRAY[schemaname, tablename]::text[] = address);
  maintaining constant jsonb := jsonb_build_object('trellis.maintaining', coalesce(current_setting('trellis.maintaining', true), ''));
  unchanged integer[];
BEGIN
  PERFORM set_config('trellis.maintaining', 'on', true);
  IF published THEN
    -- Subscribers know a table by its name, so they must see the old rows go and the new ones come under it.
    EXECUTE format('CREATE UNLOGGED TABLE %I.unsent AS TABLE %2$s; DELETE FROM %2$s', v.home, v.successor);
  END IF;
  PERFORM trellis.lock_relation(relation) FROM unnest(trellis.switched_relations(v)) AS relation;
  PERFORM trellis.lock_captures(ARRAY(SELECT relation FROM trellis.capture WHERE relation IN (v.target, v.successor)), patience => '0');
  PERFORM trellis.refuse_obstacles(v, v.target, v.successor), trellis.copy_indexes(v, v.target, v.successor);
  PERFORM trellis.keep_original(v.home, v.target) WHERE NOT trellis.is_target(v.target);
  PERFORM trellis.withdraw_attachments(v);
  unchanged := trellis.unchanged_views();
  IF captured.stem IS NOT NULL THEN
    EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', captured.stem || '_anchor');
  END IF;
  IF published THEN
    EXECUTE format('TRUNCATE %s', v.target);
  END IF;

  PERFORM trellis.hand_over(v, v.target, v.successor,
    refill => CASE WHEN published THEN format('INSERT INTO %s TABLE %2$I.unsent; DROP TABLE %2$I.unsent', v.target, v.home) END);
  IF captured.stem IS NOT NULL THEN
    PERFORM trellis.move_capture(captured, v.successor);
  END IF;
  PERFORM trellis.keep_unchanged(unchanged), trellis.end_switch(v);
  PERFORM trellis.swap_settings(maintaining);
END $$;

-- One attempt at the switch, with an outcome for trellis.step. The caller holds the lock row FOR UPDATE.
--
-- It first waits, holding nothing, for the snapshots that may be older than the build: to them
-- the successor is empty. A transaction that has kept it from a lock is waited for in the same
-- way, so that a long reader makes others queue behind the switch only once.
CREATE OR REPLACE FUNCTION trellis.switch_target(v trellis.view) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT trellis.is_target(v.target) AND v.target IS DISTINCT FROM to_regclass(trellis.unescaped(v.name)) THEN
    -- What it was to replace has been dropped, or is a view that was renamed out of the way.
    PERFORM trellis.move_relation(v.successor,
      CASE WHEN v.live THEN trellis.stored_address(trellis.address(v.live_view)) ELSE trellis.declared_address(v.name) END);
    UPDATE trellis.attachment SET applied = false WHERE view = v.id;
    PERFORM trellis.end_switch(v);
    RETURN 'advanced';
  END IF;
  PERFORM trellis.refuse_obstacles(v, v.target, v.successor);
  IF trellis.copy_indexes(v, v.target, v.successor) THEN
    RETURN 'advanced';
  END IF;
  IF v.awaited IS NULL THEN
    EXECUTE format('ANALYZE (SKIP_LOCKED) %s', v.successor);
    PERFORM trellis.mark_awaiting(v.id, trellis.transactions(trellis.switched_relations(v), with_snapshot => true));
    RETURN 'advanced';
  END IF;
  IF EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY (v.awaited) AND pid IS DISTINCT FROM pg_backend_pid())
     OR NOT trellis.try_queue_install() THEN
    RETURN 'busy';
  END IF;
  BEGIN
    PERFORM trellis.replace_target(v);
    RETURN 'advanced';
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    PERFORM trellis.mark_awaiting(v.id, trellis.transactions(trellis.switched_relations(v), with_snapshot => false));
    RETURN 'busy';
  END;
EXCEPTION WHEN OTHERS THEN
  IF trellis.failure(SQLSTATE) = 'row' THEN
    PERFORM trellis.stop(SQLERRM);  -- another build would not help
  END IF;
  RAISE;
END $$;

-- Fails an install whose switch could not succeed.
CREATE OR REPLACE FUNCTION trellis.prepare_switch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  tablespace constant name := (SELECT spcname FROM pg_class AS c JOIN pg_tablespace AS t ON t.oid = reltablespace WHERE c.oid = v.target);
BEGIN
  PERFORM trellis.refuse_obstacles(v, v.target, v.successor);
  IF tablespace IS NOT NULL THEN
    EXECUTE format('ALTER TABLE %s SET TABLESPACE %I', v.successor, tablespace);
  END IF;
  BEGIN
    PERFORM trellis.copy_indexes(v, v.target, v.successor);
    RAISE SQLSTATE 'TR002';  -- they fit, and are made faster after the build
  EXCEPTION WHEN SQLSTATE 'TR002' THEN
    NULL;
  END;
END $$;

-- An empty target has nothing to keep for readers, and gives way at once, so
-- that a run of migrations on a new database needs no drain between them.
CREATE OR REPLACE FUNCTION trellis.switch_if_empty(v trellis.view) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
  empty boolean := trellis.is_target(v.target);
BEGIN
  IF empty THEN
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s)', v.target) INTO empty;
  END IF;
  IF empty THEN
    PERFORM trellis.replace_target(v);
  END IF;
EXCEPTION WHEN lock_not_available THEN
  NULL;  -- the ordinary switch will do it
END $$;
$file$;

EXECUTE $file$
-- The locks of an install. It first waits for what only maintenance uses, which holds up nobody. What
-- the application uses comes as late as it can, and all at once, so that nothing is held during a wait.

CREATE OR REPLACE FUNCTION trellis.relations(names text[]) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT relation FROM unnest(names) AS name, to_regclass(trellis.unescaped(name)) AS relation WHERE relation IS NOT NULL);

CREATE OR REPLACE FUNCTION trellis.sources_of(homes name[]) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT DISTINCT c.relation FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
  WHERE v.home = ANY (homes));

-- The catalogs have no index by schema, but pg_depend has.
CREATE OR REPLACE FUNCTION trellis.objects_in(schemas name[]) RETURNS TABLE (class oid, object oid)
LANGUAGE plpgsql STABLE ROWS 50 AS $$
BEGIN
  RETURN QUERY
  SELECT classid, objid FROM pg_depend
  WHERE refclassid = 'pg_namespace'::regclass AND refobjid = ANY (ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (schemas)));
END $$;

CREATE OR REPLACE FUNCTION trellis.tables_in(schemas name[]) RETURNS regclass[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT object FROM trellis.objects_in(schemas)
    WHERE class = 'pg_class'::regclass AND (SELECT relkind FROM pg_class WHERE oid = object) = 'r' ORDER BY object);
END $$;

CREATE OR REPLACE FUNCTION trellis.require_ownership(relations regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  foreign_table pg_class;
BEGIN
  SELECT * INTO foreign_table FROM pg_class WHERE oid = ANY (relations) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY oid;
  IF FOUND THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('%s belongs to role %s, but the views of this database are maintained by role %I',
        foreign_table.oid::regclass, foreign_table.relowner::regrole, current_user),
      HINT = format('Make %I its owner, or GRANT %s TO %1$I.', current_user, foreign_table.relowner::regrole);
  END IF;
END $$;

-- Waits for the views' pages and builds, and for whatever vacuums or dumps their tables.
-- The application may be reading a successor or a live view's tables, so those stay open to readers.
CREATE OR REPLACE FUNCTION trellis.lock_views(homes name[]) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1min' AS $$
DECLARE
  busy text := 'the view, as a build or a page is still running';
  wanted record;
BEGIN
  PERFORM trellis.take_lock_row(id, exclusive => true, wait => true) FROM trellis.view WHERE home = ANY (homes) ORDER BY id;
  FOR wanted IN
    SELECT relation, v.live OR relation IN (v.target, v.successor) AS read
    FROM trellis.view AS v, unnest(trellis.tables_in(ARRAY[v.home]) || v.target) AS relation
    WHERE v.home = ANY (homes) AND (relation <> v.target OR trellis.is_target(v.target))
  LOOP
    busy := format('%s, as VACUUM, a dump or a long query is using it', wanted.relation);
    EXECUTE format('LOCK %s IN %s MODE', wanted.relation, CASE WHEN wanted.read THEN 'SHARE UPDATE EXCLUSIVE' ELSE 'ACCESS EXCLUSIVE' END);
  END LOOP;
EXCEPTION WHEN lock_not_available THEN
  RAISE lock_not_available USING MESSAGE = 'could not lock ' || busy, HINT = 'Try again when it has ended.';
END $$;

-- Whether a transaction that has locked one of these relations waits for this one.
CREATE OR REPLACE FUNCTION trellis.is_awaited_by_holder(relations regclass[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RETURN EXISTS (
    SELECT FROM pg_locks AS waiting
    WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)) AND waitstart < clock_timestamp() - interval '200 ms'
      AND EXISTS (SELECT FROM pg_locks WHERE pid = waiting.pid AND granted AND relation = ANY (relations)));
END $$;

-- Takes locks that the application can queue behind, in the order in which a reader does: views, tables with their logs, and
-- hidden tables. Each attempt waits briefly, and lets go of everything on failure. Of `read` it takes only a reader's lock.
CREATE OR REPLACE FUNCTION trellis.lock_together(
  views regclass[] DEFAULT '{}', tables regclass[] DEFAULT '{}', hidden regclass[] DEFAULT '{}', read regclass[] DEFAULT '{}'
) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
  deadline constant timestamptz := clock_timestamp() + interval '1 minute';
  pause double precision := 0.02;
  busy regclass;
BEGIN
  LOOP
    BEGIN
      FOR busy IN SELECT oid FROM unnest(views) AS wanted JOIN pg_class ON oid = wanted LOOP
        PERFORM trellis.lock_relation(busy);
      END LOOP;
      busy := NULL;
      PERFORM trellis.lock_captures(tables, patience => '0') WHERE tables <> '{}';
      FOR busy IN SELECT oid FROM pg_class WHERE oid = ANY (hidden || read) AND relkind IN ('r', 'p') ORDER BY oid LOOP
        EXECUTE format('LOCK %s IN ACCESS %s MODE', busy, CASE WHEN busy = ANY (hidden) THEN 'EXCLUSIVE' ELSE 'SHARE' END);
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      PERFORM pg_sleep(pause);
      pause := least(pause * 2, 0.7);
      -- In a deadlock the install gives way, before the server's check after a second can choose the application.
      IF clock_timestamp() >= deadline OR trellis.is_awaited_by_holder(views || tables || hidden || read) THEN
        RAISE lock_not_available USING
          MESSAGE = coalesce('could not lock ' || busy, SQLERRM),
          HINT = 'A long transaction or a build is using it. Try again when that has ended.';
      END IF;
    END;
  END LOOP;
END $$;

-- Takes every lock that taking these views apart, and capturing these tables, needs.
CREATE OR REPLACE FUNCTION trellis.lock_for_install(homes name[], tables regclass[], views regclass[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_views(homes);
  tables := tables || trellis.sources_of(homes);
  views := views || ARRAY(SELECT trellis.live_view(home) FROM unnest(homes) WITH ORDINALITY AS h (home, place) ORDER BY place DESC);
  PERFORM trellis.require_ownership(tables || views);
  PERFORM trellis.lock_together(views, tables, trellis.tables_in(homes));
END $$;
$file$;

EXECUTE $file$
-- Checks that the server has what a view was compiled for.

-- Aborts if a plain view is not what the compiler took it for, as its query is part of the generated SQL. Both are made
-- again and printed, twice since printing is not always undone by parsing. What cannot be compared that way passes.
CREATE OR REPLACE FUNCTION trellis.check_plain_view(view_name text, has_star boolean, path text, definition text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  actual constant regclass := to_regclass(trellis.unescaped(view_name));
  reads constant text := 'SELECT refobjid, refobjsubid FROM pg_catalog.pg_rewrite AS r JOIN pg_catalog.pg_depend AS d ON d.objid = r.oid '
    'WHERE d.classid = ''pg_catalog.pg_rewrite''::regclass AND r.ev_class = %L::regclass AND refobjid <> r.ev_class';
  printed text[] := ARRAY[pg_get_viewdef(actual)];
  unsure boolean;
  compares_alike boolean;
BEGIN
  -- While a maintained view lends its name to its successor, that name means another table.
  EXECUTE format('SELECT EXISTS (SELECT FROM trellis.view, (%s) AS r WHERE successor IS NOT NULL AND target = refobjid)', format(reads, actual))
  INTO unsure;
  IF unsure OR printed[1] IS NULL THEN
    RETURN;
  END IF;
  BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE 'CREATE TEMPORARY VIEW trellis_compiled ' || definition;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    -- A star takes in the columns that were added after the view was made.
    EXECUTE format('SELECT EXISTS (%s EXCEPT %s)', format(reads, 'trellis_compiled'), format(reads, actual)) INTO unsure;
    printed[2] := pg_get_viewdef('trellis_compiled'::text::regclass);
    compares_alike := trellis.own_equalities('pg_class', actual) = trellis.own_equalities('pg_class', 'trellis_compiled'::text::regclass);
    FOR round IN 1..2 LOOP
      FOR i IN 1..2 LOOP
        EXECUTE 'DROP VIEW trellis_compiled; CREATE TEMPORARY VIEW trellis_compiled AS ' || printed[i];
        printed[i] := pg_get_viewdef('trellis_compiled'::text::regclass);
      END LOOP;
    END LOOP;
    DROP VIEW trellis_compiled;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN
    RETURN;
  END;
  IF (printed[1] <> printed[2] OR NOT compares_alike) AND NOT (has_star AND unsure) THEN
    RAISE invalid_object_definition USING
      MESSAGE = format('the plain view %s differs from the one that was compiled', actual),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;

-- Aborts unless two relations have the same columns, in name, type and collation.
CREATE OR REPLACE FUNCTION trellis.check_columns(subject text, actual regclass, compiled regclass, by_name boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  difference text;
BEGIN
  SELECT string_agg(format('%s, compiled as %s', coalesce(quote_ident(a.name) || ' ' || a.type, 'no column'),
                           coalesce(quote_ident(c.name) || ' ' || c.type, 'no column')), '; ' ORDER BY place)
  INTO difference
  FROM (SELECT * FROM trellis.columns_of(actual) WHERE by_name OR name <> '_leaf') AS a FULL JOIN trellis.columns_of(compiled) AS c USING (place)
  WHERE a.type IS DISTINCT FROM c.type OR (by_name AND a.name <> c.name);
  IF difference IS NOT NULL THEN
    RAISE datatype_mismatch USING
      MESSAGE = format('the column types of %s differ from those compiled: it has %s', subject, difference),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;
$file$;

EXECUTE $file$
-- The install's check of the functions whose bodies were written into a view.

-- What follows a function's name in a CREATE FUNCTION for it, as the server prints it, without options or a body in quotes.
CREATE OR REPLACE FUNCTION trellis.printed_function(routine regprocedure) RETURNS text
LANGUAGE sql STABLE
RETURN format('(%s) RETURNS %s LANGUAGE sql %s', pg_get_function_arguments(routine), pg_get_function_result(routine),
  coalesce(pg_get_function_sqlbody(routine), 'AS '''''));

-- Makes a function in a view's schema under a search path, reads it back and drops it.
CREATE OR REPLACE FUNCTION trellis.try_function(home name, name name, definition text, path text, OUT printed text, OUT body text, OUT equalities oid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off SET client_min_messages = warning AS $$
DECLARE
  statement constant text := format('CREATE FUNCTION %I.%I %s', home, name, definition);
  made regprocedure;
BEGIN
  PERFORM set_config('search_path', path, true);
  EXECUTE statement;
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  SELECT oid, trellis.printed_function(oid), prosrc, trellis.own_equalities('pg_proc', oid) INTO STRICT made, printed, body, equalities
  FROM pg_proc WHERE proname = try_function.name AND pronamespace = to_regnamespace(quote_ident(home));
  EXECUTE format('DROP FUNCTION %s', made);
END $$;

-- A body in quotes without its layout and line comments, which editors and migration tools change.
CREATE OR REPLACE FUNCTION trellis.body_words(body text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN btrim(regexp_replace(replace(body, E'\r\n', E'\n'), '(''[^'']*''|"[^"]*")|(?:--[^\n]*|\s)+', '\1 ', 'g'));

-- Aborts unless a function is what the compiler took it for. The compiled definition is made again, and both are
-- printed, twice since printing is not always undone by parsing. Options that cannot change a result are not compared.
CREATE OR REPLACE FUNCTION trellis.check_function(
  home name, routine regprocedure, is_strict boolean, path text, definition text, settings text[] DEFAULT '{}', own_path text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  actual constant pg_proc := (SELECT p FROM pg_proc AS p WHERE oid = routine);
  actual_settings constant text[] := ARRAY(SELECT lower(split_part(setting, '=', 1)) FROM unnest(actual.proconfig) AS setting);
  actual_path constant text[] := ARRAY(
    SELECT schema FROM unnest(actual.proconfig) AS setting,
      regexp_matches(substring(setting FROM '^search_path=(.*)'), '"(?:[^"]|"")+"(?!")|[^\s",]+', 'g') WITH ORDINALITY AS m (part, place),
      unnest(parse_ident(part[1])) AS schema
    WHERE schema NOT IN ('$user', 'pg_temp') GROUP BY schema ORDER BY min(place));
  both_printed text[] := ARRAY[trellis.printed_function(routine)];
  compiled_body text;
  compiled_equalities oid[];
  failure text;
BEGIN
  BEGIN
    SELECT both_printed || compiled.printed, compiled.body, compiled.equalities INTO both_printed, compiled_body, compiled_equalities
    FROM trellis.try_function(home, actual.proname, definition, path) AS compiled;
    FOR round IN 1..2 LOOP
      EXIT WHEN both_printed[1] = both_printed[2];
      FOR i IN 1..2 LOOP
        both_printed[i] := (trellis.try_function(home, actual.proname, both_printed[i], 'pg_catalog, pg_temp')).printed;
      END LOOP;
    END LOOP;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN
    failure := SQLERRM;
  END;
  IF failure IS NOT NULL OR both_printed[1] <> both_printed[2] OR trellis.body_words(compiled_body) <> trellis.body_words(actual.prosrc)
    OR actual.proisstrict <> is_strict OR NOT (actual_settings <@ settings AND actual_settings @> settings) OR actual_path <> own_path
    OR compiled_equalities <> trellis.own_equalities('pg_proc', routine)
  THEN
    RAISE invalid_object_definition USING
      MESSAGE = format('function %s differs from the one that was compiled', routine) || coalesce(': ' || failure, ''),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Entering a view in the registry: what its generated function register_view calls.

-- Whether a view that is being installed keeps the hidden tables and the progress of its last version.
CREATE OR REPLACE FUNCTION trellis.keeps_state(home name) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM trellis.view AS v WHERE v.home = keeps_state.home AND NOT v.detached);

CREATE OR REPLACE FUNCTION trellis.add_view(
  home name, name text, fingerprint text, key name[], concurrent boolean, repeatable boolean,
  clock_tick interval DEFAULT NULL, take_over boolean DEFAULT false, relied_on integer DEFAULT 0,
  state_fingerprint text DEFAULT NULL, live boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  view_id integer := (SELECT id FROM trellis.view WHERE home = add_view.home);
  placed record;
BEGIN
  IF NOT trellis.keeps_state(home) THEN
    placed := trellis.place_target(home, name, take_over, live);
    IF view_id IS NULL THEN
      -- Logical replication copies the registry without its sequence.
      PERFORM setval('trellis.view_id_seq', max(id)) FROM trellis.view HAVING max(id) > coalesce(pg_sequence_last_value('trellis.view_id_seq'), 0);
      INSERT INTO trellis.view (home, name, target, fingerprint, concurrent, repeatable, relied_on)
      VALUES (add_view.home, add_view.name, placed.target, add_view.fingerprint, add_view.concurrent, add_view.repeatable, add_view.relied_on)
      RETURNING id INTO view_id;
      DELETE FROM trellis.original WHERE home = add_view.home AND NOT add_view.take_over;
    END IF;
    PERFORM trellis.mark_installed(view_id, placed.target, placed.successor);
    UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies(home)) WHERE id = view_id;
  END IF;
  UPDATE trellis.view
  SET name = add_view.name, key = add_view.key, concurrent = add_view.concurrent, repeatable = add_view.repeatable,
    clock_tick = add_view.clock_tick, relied_on = add_view.relied_on, take_over = add_view.take_over,
    fingerprint = add_view.fingerprint, state_fingerprint = add_view.state_fingerprint,
    superseded = array_remove(superseded || fingerprint, add_view.fingerprint), live = add_view.live, live_view = trellis.live_view(home)
  WHERE id = view_id;
  UPDATE trellis.attachment SET place = NULL WHERE view = view_id;
  -- A script of format 1 says nothing about attachments, so they stay, as if made by hand.
  DELETE FROM trellis.attachment WHERE view = view_id AND add_view.state_fingerprint IS NULL;
END $$;

-- Registers the table under the anchor <label>_source, and makes the tables for its staged and held rows.
CREATE OR REPLACE FUNCTION trellis.add_source(
  home name, label name, key name[], loose name[] DEFAULT '{}', opaque name[] DEFAULT '{}',
  whole_row boolean DEFAULT false, row_security_off boolean DEFAULT false, declared text DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE v.home = add_source.home);
  anchor constant regclass := trellis.hidden(v, label, 'source');
  t constant pg_class := (SELECT t FROM pg_class AS t WHERE oid = trellis.anchored_table(anchor));
  relation constant regclass := t.oid;
  columns constant name[] := ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = anchor ORDER BY attnum);
  definitions constant text := (
    SELECT string_agg(format(', %I %s', attname, trellis.bare_type(anchor, attnum)), '' ORDER BY attnum) FROM pg_attribute WHERE attrelid = anchor);
  c trellis.capture;
  s trellis.source;
  fault text;
BEGIN
  fault := CASE
    WHEN t.relkind NOT IN ('r', 'p') THEN format('%s is not a table', relation)
    WHEN (t.relkind = 'p') <> ('_leaf' = ANY (columns)) THEN format('%s is partitioned otherwise than the compiled schema says', relation)
    WHEN trellis.will_have_row_security(t) AND NOT row_security_off THEN format(
      '%s has row security, which the view''s table would not inherit; if that is meant, put SET row_security = off; in the view''s file', relation)
  END;
  IF fault IS NULL THEN
    c := trellis.open_capture(relation);
    INSERT INTO trellis.source (view, label, stem, columns, key, loose, opaque, whole_row, declared)
    VALUES (v.id, label, c.stem, columns, key, loose, opaque, whole_row, coalesce(declared, relation::text)) RETURNING * INTO s;
    fault := trellis.source_fault(v, s, c, t);
  END IF;
  IF fault IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot maintain %s: %s', v.name, fault);
  END IF;

  EXECUTE format('CREATE UNLOGGED TABLE IF NOT EXISTS %s (_id bigint, _n integer%s)', trellis.hidden(v, label, 'staged'), definitions);
  EXECUTE format('CREATE INDEX IF NOT EXISTS %I ON %s (_id) WHERE _id IS NOT NULL', label || '_numbers', trellis.hidden(v, label, 'staged'));
  EXECUTE format($sql$
    CREATE TABLE IF NOT EXISTS %s (
      _n integer, _error text, _dependent boolean, _attempts integer DEFAULT 1,
      _held_at timestamptz DEFAULT clock_timestamp(), _tried_at timestamptz DEFAULT clock_timestamp(),
      _retry_at timestamptz DEFAULT clock_timestamp() + interval '10 seconds'%s)$sql$,
    trellis.hidden(v, label, 'held'), definitions);
END $$;

CREATE OR REPLACE FUNCTION trellis.add_side(
  home name, label name, suffix text DEFAULT 'cells', source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side
  SELECT v.id, label, label || '_' || suffix, label || '_expected', source, locators FROM trellis.view AS v WHERE v.home = add_side.home;
END;

-- Makes the relations through which a view reads its sources' logs, without holding up a writer.
CREATE OR REPLACE FUNCTION trellis.connect_sources(home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.prepare_reader(s.view, s.label)
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE v.home = connect_sources.home;
END $$;

-- Starts capture for registered views. A log keeps only the columns of the readers known by then.
CREATE OR REPLACE FUNCTION trellis.start_capture(VARIADIC homes name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.lock_captures(trellis.sources_of(homes));
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c
  WHERE stem IN (SELECT s.stem FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE v.home = ANY (homes));
END $$;

-- Registers the views whose objects exist without a row in the registry, as after a schema-only restore.
CREATE OR REPLACE FUNCTION trellis.adopt() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  orphan name;
  adopted name[];
BEGIN
  FOR orphan IN
    SELECT n.nspname FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
    WHERE p.proname = 'register_view' AND starts_with(n.nspname, 'trellis_')
      AND NOT EXISTS (SELECT FROM trellis.view WHERE home = n.nspname)
      AND p.proowner = (SELECT nspowner FROM pg_namespace WHERE nspname = 'trellis')
    ORDER BY n.nspname
  LOOP
    PERFORM trellis.queue_install();
    CONTINUE WHEN EXISTS (SELECT FROM trellis.view WHERE home = orphan);
    EXECUTE format('SELECT %I.register_view()', orphan);
    PERFORM trellis.make_private(orphan);  -- the dump may have left out privileges
    adopted := adopted || orphan;
  END LOOP;
  IF adopted IS NOT NULL THEN
    PERFORM trellis.start_capture(VARIADIC adopted), trellis.make_private('trellis');
    PERFORM trellis.open_to_readers(v) FROM trellis.view AS v WHERE home = ANY (adopted) AND live;
    -- A view may have been registered before a live one that it reads.
    PERFORM trellis.keep_unchanged(ARRAY(SELECT id FROM trellis.view WHERE home = ANY (adopted)));
    UPDATE trellis.attachment SET applied = true WHERE view IN (SELECT id FROM trellis.view WHERE home = ANY (adopted) AND successor IS NULL);
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Taking views apart: for a new version, for a migration, or for good.

-- The functions NAME_get of the live views with these homes. They stand beside the views, and come and go with the hidden objects.
CREATE OR REPLACE FUNCTION trellis.getters(homes name[]) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
  RETURN QUERY
  SELECT d.objid FROM pg_proc AS p
    JOIN pg_depend AS d ON d.refclassid = 'pg_proc'::regclass AND d.refobjid = p.oid AND d.classid = 'pg_proc'::regclass
  WHERE p.proname = 'get' AND p.pronamespace IN (SELECT oid FROM pg_namespace WHERE nspname = ANY (homes));
END $$;

-- Fails if dropping these schemas would take something outside them along.
CREATE OR REPLACE FUNCTION trellis.check_unused(schemas name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  used record;
BEGIN
  SELECT pg_describe_object(d.refclassid, d.refobjid, 0) AS ours, above.name AS maintained,
    coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0), pg_describe_object(d.classid, d.objid, d.objsubid)) AS theirs
  INTO used
  FROM (SELECT class, object FROM trellis.objects_in(schemas)
        UNION ALL SELECT 'pg_proc'::regclass, getter FROM trellis.getters(schemas) AS getter
        UNION ALL
        -- The types of rows and arrays belong to their schema only through what they are made from.
        SELECT 'pg_type'::regclass, unnest(ARRAY[t.oid, t.typarray])
        FROM trellis.objects_in(schemas) JOIN pg_type AS t ON t.oid = CASE class
          WHEN 'pg_type'::regclass THEN object WHEN 'pg_class'::regclass THEN (SELECT reltype FROM pg_class WHERE oid = object) END) AS inside
    CROSS JOIN LATERAL (SELECT * FROM pg_depend WHERE refclassid = inside.class AND refobjid = inside.object AND deptype = 'n' OFFSET 0) AS d
    LEFT JOIN pg_rewrite AS r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    CROSS JOIN LATERAL (SELECT coalesce((pg_identify_object(d.classid, d.objid, 0)).schema,
      quote_ident((pg_identify_object_as_address(d.classid, d.objid, 0)).object_names[1]))) AS place (schema)
    LEFT JOIN trellis.view AS above ON quote_ident(above.home) = place.schema
  WHERE place.schema NOT IN (SELECT quote_ident(unnest(schemas))) AND place.schema <> 'trellis_log'
    AND NOT (d.classid = 'pg_proc'::regclass AND d.objid IN (SELECT trellis.getters(schemas)))
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE d.classid = 'pg_trigger'::regclass AND oid = d.objid AND starts_with(tgname, 'trellis_'))
  LIMIT 1;
  IF used.maintained IS NOT NULL THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('the maintained view %s reads a new version of this one that is not built yet', used.maintained),
      HINT = 'Drain first, or detach that view.';
  ELSIF FOUND THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('cannot remove %s, as %s depends on it', used.ours, used.theirs), HINT = 'Drop or change that first.';
  END IF;
END $$;

-- Whether a view reads the successor of one of these, and so has to be installed again with it.
CREATE OR REPLACE FUNCTION trellis.reads_successor(view_home name, homes name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    JOIN trellis.view AS lower ON lower.successor = c.relation
  WHERE v.home = view_home AND lower.home = ANY (homes));

-- Drops a view's hidden objects. Its target and its row in the registry stay, and its sources' capture is left to the caller.
CREATE OR REPLACE FUNCTION trellis.take_apart(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  PERFORM trellis.park_live_view(v);
  PERFORM trellis.check_unused(ARRAY[v.home]);
  EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', v.home);
  DELETE FROM trellis.source WHERE view = v.id;
  DELETE FROM trellis.side WHERE view = v.id;
  DELETE FROM trellis.segment WHERE view = v.id;
  DELETE FROM trellis.request WHERE view = v.id;
  DELETE FROM trellis.quarantine WHERE view = v.id;
  PERFORM trellis.mark_detached(v.id);
END $$;

-- Drops all that a version with the same state makes anew. The tables stay, and so do the
-- views that bind their meaning: the query, the anchors and the view that writes the target.
CREATE OR REPLACE FUNCTION trellis.drop_routines(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  schema constant oid := to_regnamespace(quote_ident(v.home));
  kept constant name[] := '{query,target}'::name[]
    || ARRAY(SELECT (label || suffix)::name FROM trellis.source, unnest('{_source,_columns}'::text[]) AS suffix WHERE view = v.id)
    || ARRAY(SELECT ('unique_' || n)::name FROM generate_series(1, v.relied_on) AS n);
  statement text;
BEGIN
  PERFORM trellis.park_live_view(v);
  PERFORM trellis.check_unused(ARRAY[v.home]);
  FOREACH statement IN ARRAY ARRAY(
    SELECT format('DROP ROUTINE IF EXISTS %s CASCADE', oid::regprocedure) FROM pg_proc WHERE pronamespace = schema
    UNION ALL
    SELECT format('DROP %s IF EXISTS %s CASCADE', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TYPE' END, oid::regclass)
    FROM pg_class WHERE relnamespace = schema AND relkind IN ('v', 'c') AND relname <> ALL (kept))
  LOOP
    EXECUTE statement;
  END LOOP;
  PERFORM trellis.mark_revised(v.id);
END $$;

-- Takes apart, ahead of their turn, the views of this install that are going to change and own one of these relations.
CREATE OR REPLACE FUNCTION trellis.dismantle_next_versions(relations regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.take_apart(v) FROM (
    SELECT v FROM trellis.view AS v JOIN trellis.installing AS i USING (home)
    WHERE i.changed AND NOT v.detached AND v.home IN (SELECT (trellis.address(r))[1] FROM unnest(relations) AS r)
    ORDER BY i.place DESC) AS upper;
END $$;

-- Drops views' hidden objects and their share of capture, the last view first. It also locks the tables that new versions are about to read.
CREATE OR REPLACE FUNCTION trellis.dismantle(homes name[], tables text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  sources regclass[];
  v trellis.view;
BEGIN
  PERFORM trellis.queue_install();
  PERFORM trellis.lock_for_install(homes, trellis.relations(tables));
  sources := trellis.sources_of(homes);
  FOR v IN SELECT * FROM trellis.view WHERE home = ANY (homes) AND NOT detached ORDER BY array_position(homes, home) DESC LOOP
    PERFORM trellis.take_apart(v);
  END LOOP;
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE relation = ANY (sources);
END $$;

-- Drops capture and the anchors but keeps the view readable, so that a migration can change a column that the view reads.
CREATE OR REPLACE FUNCTION trellis.detach(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.queue_install();
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(ARRAY[(trellis.find_view(view)).home]);
END $$;
$file$;

EXECUTE $file$
-- Recognising a view that is installed already, and which version of it.

-- Waits for other installs, and completes the registry. An install that is under way has done both.
CREATE OR REPLACE FUNCTION trellis.take_turn() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.queue_install();
  IF NOT EXISTS (SELECT FROM trellis.installing WHERE xid = pg_current_xact_id_if_assigned()) THEN
    PERFORM trellis.adopt();
  END IF;
END $$;

-- The tables that a view was installed over, and that have lost their names to others.
CREATE OR REPLACE FUNCTION trellis.swapped_sources(v trellis.view) RETURNS regclass[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT c.relation
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem), to_regclass(trellis.unescaped(s.declared)) AS named
    WHERE s.view = v.id AND named <> c.relation AND NOT EXISTS (
      SELECT FROM trellis.view AS lower WHERE ARRAY[lower.target, lower.successor, lower.live_view] @> ARRAY[named, c.relation]));
END $$;

-- Whether a view has all that it was installed with, and reads the tables that its SQL names.
CREATE OR REPLACE FUNCTION trellis.is_whole(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN to_regclass(quote_ident(v.home) || '.query') IS NOT NULL AND to_regclass(quote_ident(v.home) || '.target') IS NOT NULL
    AND NOT EXISTS (SELECT FROM trellis.source AS s WHERE s.view = v.id AND to_regclass(trellis.hidden(v, s.label, 'source')) IS NULL)
    AND trellis.swapped_sources(v) = '{}';
END $$;

-- Under trellis.keep_newer, which a program sets during a rolling deploy, a version that has been replaced counts as installed.
CREATE OR REPLACE FUNCTION trellis.is_installed(home name, fingerprint text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  keep_newer constant boolean := coalesce(nullif(current_setting('trellis.keep_newer', true), ''), 'off');
  v trellis.view;
BEGIN
  PERFORM trellis.take_turn();
  SELECT * INTO v FROM trellis.view AS each WHERE each.home = is_installed.home;
  RETURN FOUND AND (v.fingerprint = fingerprint OR (keep_newer AND fingerprint = ANY (v.superseded)))
    AND trellis.is_whole(v) AND (NOT v.live OR trellis.live_view(home) IS NOT NULL);
END $$;

-- A view declared under the name that another was renamed to is the next version of that one.
CREATE OR REPLACE FUNCTION trellis.claim(view_home name, view_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  former name;
BEGIN
  PERFORM trellis.take_turn();
  SELECT home INTO former FROM trellis.view
  WHERE coalesce(live_view, target) = to_regclass(trellis.unescaped(view_name)) AND NOT EXISTS (SELECT FROM trellis.view WHERE home = view_home);
  IF FOUND THEN
    PERFORM trellis.dismantle(ARRAY[former]);
    IF trellis.live_view(former) IS NOT NULL THEN
      EXECUTE format('ALTER FUNCTION trellis__detached.%I() RENAME TO %I', former, view_home);
    END IF;
    UPDATE trellis.view SET home = view_home WHERE home = former;
  END IF;
END $$;
$file$;

EXECUTE $file$
-- What the scripts that install views call. Several views are installed together between
-- trellis.begin_installs and trellis.finish_installs; a script that runs alone calls both itself.
-- All that is slow comes before trellis.finish_installs locks the sources.

-- Says that a view's script follows in this transaction, after those of the views that it reads.
CREATE OR REPLACE FUNCTION trellis.expect_install(home name, name text, fingerprint text, tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  changed boolean;
BEGIN
  PERFORM trellis.claim(home, name);
  DELETE FROM trellis.installing AS i WHERE i.xid <> pg_current_xact_id() OR i.home = expect_install.home;
  changed := (trellis.is_installed(home, fingerprint) IS NOT TRUE)
    OR trellis.reads_successor(home, ARRAY(SELECT i.home FROM trellis.installing AS i WHERE i.changed));
  INSERT INTO trellis.installing (home, name, tables, former_tables, place, changed)
  VALUES (home, name, tables, trellis.sources_of(ARRAY[home]), (SELECT coalesce(max(place), 0) + 1 FROM trellis.installing), changed);
END $$;

-- Waits for what maintains the expected views, and keeps their sources from being altered.
CREATE OR REPLACE FUNCTION trellis.begin_installs() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  tables constant regclass[] := ARRAY(SELECT DISTINCT unnest(trellis.relations(i.tables) || i.former_tables) FROM trellis.installing AS i WHERE changed);
BEGIN
  PERFORM trellis.require_ownership(tables);
  PERFORM trellis.lock_views(ARRAY(SELECT home FROM trellis.installing WHERE changed));
  PERFORM trellis.lock_together(read => tables);
END $$;

-- Takes the locks that would come last right now, because readers of these relations are about to be held up: a
-- transaction that has written a source may be one of them.
CREATE OR REPLACE FUNCTION trellis.lock_early(views regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.installing WHERE changed AND NOT locked) THEN
    PERFORM trellis.lock_together(views);
    RETURN;
  END IF;
  PERFORM trellis.lock_for_install(
    ARRAY(SELECT home FROM trellis.installing WHERE changed ORDER BY place),
    ARRAY(SELECT DISTINCT unnest(trellis.relations(tables) || former_tables) FROM trellis.installing WHERE changed), views);
  UPDATE trellis.installing SET locked = true WHERE changed;
END $$;

-- When a view's schema was swapped for another along with its sources, the views of this
-- install that were left behind there move to the schema that they are declared in.
CREATE OR REPLACE FUNCTION trellis.follow_schema(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  declared constant text := (trellis.declared_address(v.name))[1];
  former constant text := (trellis.address(v.target))[1];
  left_behind regclass[];
BEGIN
  IF former <> declared AND former IN (SELECT (trellis.address(swapped))[1] FROM unnest(trellis.swapped_sources(v)) AS swapped) THEN
    left_behind := ARRAY(
      SELECT relation FROM trellis.view AS each JOIN trellis.installing USING (home, name), unnest(ARRAY[each.live_view, each.target]) AS relation
      WHERE trellis.is_target(each.target) AND (trellis.address(relation))[1] = former
        AND (trellis.declared_address(name))[1] = declared AND trellis.relation_at(trellis.declared_address(name)) IS NULL);
    PERFORM trellis.lock_early(left_behind);
    PERFORM trellis.move_relation(relation, ARRAY[declared, (trellis.address(relation))[2]]) FROM unnest(left_behind) AS relation;
  END IF;
END $$;

-- Clears away what the last version of a view has, and the next makes anew.
CREATE OR REPLACE FUNCTION trellis.make_way(view_home name, view_name text, tables text[], state_fingerprint text, live boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  lenders constant regclass[] := ARRAY(SELECT target FROM trellis.view WHERE successor IS NOT NULL AND target = ANY (trellis.relations(tables)));
  v trellis.view;
  stored regclass;
  above regclass[];
  held_up regclass[];
BEGIN
  SELECT * INTO v FROM trellis.view WHERE home = view_home;
  stored := CASE WHEN trellis.is_target(v.target) THEN v.target END;
  IF v.successor IS NOT NULL THEN
    above := ARRAY(SELECT view FROM trellis.views_over(v.successor) WHERE (trellis.address(view))[1] <> view_home);
  END IF;
  IF live OR v.live OR trellis.live_view(view_home) IS NOT NULL THEN
    held_up := trellis.with_readers(coalesce(trellis.live_view(view_home), stored, to_regclass(trellis.unescaped(view_name))));
    held_up := array_remove(held_up || stored, NULL);
  END IF;
  IF held_up <> '{}' OR lenders <> '{}' OR above <> '{}' THEN
    PERFORM trellis.lock_early(held_up);
  END IF;
  IF v.state_fingerprint = state_fingerprint AND v.successor IS NULL AND v.error IS NULL AND trellis.is_whole(v) THEN
    PERFORM trellis.drop_routines(v);
  ELSIF NOT v.detached THEN
    PERFORM trellis.dismantle_next_versions(above) WHERE above <> '{}';
    PERFORM trellis.follow_schema(v);
    PERFORM trellis.take_apart(v);
  END IF;
  PERFORM trellis.lend_name(lower) FROM trellis.view AS lower WHERE successor IS NOT NULL AND target = ANY (lenders);
END $$;

CREATE OR REPLACE FUNCTION trellis.install_settings(declared jsonb) RETURNS jsonb
LANGUAGE sql STABLE
RETURN declared || (SELECT jsonb_build_object('jit', 'off', 'role', pg_get_userbyid(nspowner)) FROM pg_namespace WHERE nspname = 'trellis');

-- Makes room for a view, and returns what trellis.finish_install has to put back. Until then the session
-- has the view's settings and the role that owns all views, and a view under this one that is
-- waiting for its switch shows its successor under its name.
CREATE OR REPLACE FUNCTION trellis.begin_view(
  home name, name text, tables text[], settings jsonb, state_fingerprint text, live boolean DEFAULT false
) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant pg_catalog.jsonb := trellis.swap_settings(trellis.install_settings(settings));
  pinned pg_catalog.jsonb;
BEGIN
  PERFORM trellis.join_installs(home, name, tables);
  pinned := trellis.settings_of(home);
  PERFORM trellis.make_way(home, name, tables, state_fingerprint, live);
  IF NOT trellis.keeps_state(home) THEN
    RETURN before;
  END IF;
  -- A setting that is taken from the installing session, as the text search configuration can be, stays what it was for the cells.
  RETURN trellis.swap_settings(pinned) OPERATOR(pg_catalog.||) before;
END $$;

-- Makes sure that a view is among those being installed, which is all of them if none was expected.
CREATE OR REPLACE FUNCTION trellis.join_installs(view_home name, view_name text, tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.installing WHERE home = view_home AND changed AND xid = pg_current_xact_id()) THEN
    PERFORM trellis.expect_install(view_home, view_name, NULL, tables);
    UPDATE trellis.installing SET alone = true WHERE (SELECT count(*) = 1 FROM trellis.installing);
    PERFORM trellis.begin_installs();
  END IF;
END $$;

-- The same for a script of format 1, which starts capture itself, and so needs its locks first.
CREATE OR REPLACE FUNCTION trellis.begin_install(home name, name text, tables text[], settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant pg_catalog.jsonb := trellis.begin_view(home, name, tables, settings, state_fingerprint => NULL);
  path constant pg_catalog.jsonb := trellis.swap_settings('{"search_path": "pg_catalog, pg_temp"}');
BEGIN
  PERFORM trellis.lock_early('{}');
  PERFORM trellis.swap_settings(path);
  RETURN before;
END $$;

-- Lets a publication of all tables carry the hidden ones, makes them private, gives a live view its name, and undoes trellis.begin_view.
CREATE OR REPLACE FUNCTION trellis.finish_install(view_home name, settings jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  v trellis.view;
  hidden pg_catalog.regclass[];
  relation pg_catalog.regclass;
BEGIN
  -- A SET clause would undo the last line.
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  SELECT * INTO v FROM trellis.view WHERE home = view_home;
  hidden := trellis.tables_in(ARRAY[view_home]);
  FOR relation IN SELECT oid FROM pg_class WHERE oid = ANY (hidden) AND relpersistence = 'p' AND relreplident <> 'f' LOOP
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
  END LOOP;
  PERFORM trellis.make_private(view_home), trellis.audit_keys(v);
  PERFORM trellis.return_name(lower) FROM trellis.view AS lower WHERE (trellis.address(successor))[1] <> home;
  IF v.live THEN
    v.live_view := trellis.place_live_view(v);
    UPDATE trellis.view SET live_view = v.live_view WHERE id = v.id;
    PERFORM trellis.open_to_readers(v);
  ELSE
    PERFORM trellis.retire_live_view(v);
  END IF;
  PERFORM trellis.finish_installs() WHERE EXISTS (SELECT FROM trellis.installing WHERE alone);
  PERFORM trellis.swap_settings(settings);
END $$;

-- Brings capture and attachments up to date for the views that were installed, under locks that are taken last.
CREATE OR REPLACE FUNCTION trellis.finish_installs() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  homes constant name[] := ARRAY(
    SELECT home FROM trellis.installing AS i JOIN trellis.view AS v USING (home)
    WHERE i.changed AND i.xid = pg_current_xact_id() AND NOT v.detached ORDER BY i.place);
  sources constant regclass[] := trellis.sources_of(homes) || ARRAY(SELECT unnest(former_tables) FROM trellis.installing WHERE changed);
  outdated regclass[];
  view_home name;
BEGIN
  PERFORM trellis.prepare_attachments(v) FROM trellis.view AS v WHERE home = ANY (homes);
  PERFORM trellis.prepare_switch(v) FROM trellis.view AS v WHERE home = ANY (homes) AND successor IS NOT NULL;
  outdated := ARRAY(SELECT relation FROM trellis.capture AS c WHERE relation = ANY (sources) AND trellis.needs_sync(c));

  PERFORM trellis.lock_together(tables => outdated || ARRAY(
    SELECT target FROM trellis.view AS v WHERE home = ANY (homes) AND successor IS NULL AND trellis.attaching_blocks_readers(v)));
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE relation = ANY (outdated);
  FOREACH view_home IN ARRAY homes LOOP
    PERFORM trellis.withdraw_attachments(v), trellis.attach(v) FROM trellis.view AS v
    WHERE home = view_home AND (successor IS NULL OR live) AND EXISTS (SELECT FROM trellis.attachment WHERE view = v.id);
    PERFORM trellis.switch_if_empty(v) FROM trellis.view AS v WHERE home = view_home AND successor IS NOT NULL;
  END LOOP;
  PERFORM trellis.drop_unread_originals();
  DELETE FROM trellis.installing WHERE true;
END $$;
$file$;

EXECUTE $file$
-- Removing views, and giving back those that took another over.

-- Makes a view's original again, beside the target. A materialized one is filled, with the caller's search
-- path as any REFRESH is. Returns NULL, and makes nothing, if it would read one of the relations in `avoid`.
CREATE OR REPLACE FUNCTION trellis.remake_original(v trellis.view, o trellis.original, path text, avoid regclass[]) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  heir constant regclass := coalesce(trellis.set_aside(v.home), trellis.create_heir(v, o.address, o.materialized, o.options, o.query, o.query_path));
  refresh constant text := format('REFRESH MATERIALIZED VIEW %s', heir);
  before jsonb;
BEGIN
  IF EXISTS (SELECT FROM unnest(avoid) AS lower, trellis.views_over(lower) AS above WHERE above.view = heir) THEN
    EXECUTE format('DROP %s %s', trellis.keyword(heir), heir);
    RETURN NULL;
  END IF;
  IF o.materialized THEN
    EXECUTE format('ALTER TABLE %s OWNER TO %s', heir, (SELECT relowner::regrole FROM pg_class WHERE oid = coalesce(v.live_view, v.target)));
    before := trellis.swap_settings(jsonb_build_object('search_path', path));
    EXECUTE refresh;
    PERFORM trellis.swap_settings(before);
  END IF;
  RETURN heir;
END $$;

-- Puts the original of a dismantled view in its place, and drops the target. heir is the original, if it has been made again.
CREATE OR REPLACE FUNCTION trellis.restore_original(v trellis.view, o trellis.original, path text, heir regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  UPDATE trellis.attachment SET place = NULL WHERE view = v.id;
  PERFORM trellis.withdraw_attachments(v);
  v.live := false;
  v.live_view := trellis.live_view(v.home);
  PERFORM trellis.move_relation(coalesce(v.live_view, v.target), o.address);
  IF (CASE WHEN v.live_view IS NOT NULL AND NOT o.materialized AND trellis.set_aside(v.home) IS NULL
      THEN trellis.redefine_view(v.live_view, o.options, o.query, o.query_path) END) THEN
    EXECUTE format('DROP TABLE %s', v.target);
    PERFORM trellis.drop_stand_in(v.home);
  ELSE
    PERFORM trellis.retire_live_view(v);
    v.live_view := NULL;
    heir := coalesce(heir, trellis.remake_original(v, o, path, '{}'));
    PERFORM trellis.refuse_obstacles(v, v.target, heir), trellis.copy_indexes(v, v.target, heir);
    PERFORM trellis.hand_over(v, v.target, heir);
  END IF;
  FOREACH statement IN ARRAY o.belongings LOOP
    BEGIN
      EXECUTE statement;
    EXCEPTION WHEN duplicate_table OR undefined_object THEN
      NULL;  -- the index was handed over, or the role is gone
    END;
  END LOOP;
  DELETE FROM trellis.view WHERE id = v.id;
  DELETE FROM trellis.original WHERE home = v.home;
END $$;

-- Removes views, and puts back the originals of those that are in `restored`. Lower views come first in homes.
CREATE OR REPLACE FUNCTION trellis.remove_views(homes name[], restored name[], path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET standard_conforming_strings = on AS $$
DECLARE
  shown regclass[];
  heirs regclass[];
  each record;
BEGIN
  PERFORM trellis.queue_install();
  PERFORM trellis.adopt();
  PERFORM trellis.lock_views(homes);
  -- While its original is set aside, a view has not finished taking over, and is left as it was.
  restored := ARRAY(
    SELECT home FROM trellis.view JOIN trellis.original USING (home)
    WHERE home = ANY (homes) AND trellis.is_target(target) AND (home = ANY (restored) OR trellis.set_aside(home) IS NOT NULL)
    ORDER BY array_position(homes, home));
  SELECT v.name AS upper, lower.name AS lower INTO each
  FROM trellis.view AS lower, trellis.views_over(trellis.set_aside(lower.home)) AS above JOIN trellis.view AS v ON v.target = above.view
  WHERE v.home = ANY (homes) AND lower.home <> ALL (homes);
  IF FOUND THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is being taken over together with %s', each.upper, each.lower), HINT = 'Drain first, or remove both.';
  END IF;

  -- Filling a materialized view is slow, so it comes before the locks where it can.
  shown := ARRAY(SELECT coalesce(live_view, target) FROM trellis.view WHERE home = ANY (homes) AND trellis.is_target(target));
  heirs := ARRAY(
    SELECT CASE WHEN o.materialized AND trellis.set_aside(home) IS NULL THEN trellis.remake_original(v, o, path, shown) END
    FROM unnest(restored) WITH ORDINALITY AS r (home, place) JOIN trellis.view AS v USING (home) JOIN trellis.original AS o USING (home) ORDER BY place);
  PERFORM trellis.lock_for_install(homes, ARRAY(SELECT target FROM trellis.view WHERE home = ANY (homes) AND trellis.is_target(target)),
    ARRAY(SELECT unnest(trellis.with_readers(coalesce(trellis.live_view(home), target))) FROM trellis.view WHERE home = ANY (restored)));
  PERFORM trellis.dismantle(homes);
  FOR place IN 1..cardinality(restored) LOOP
    SELECT v, o INTO each FROM trellis.view AS v JOIN trellis.original AS o USING (home) WHERE home = restored[place];
    PERFORM trellis.restore_original(each.v, each.o, path, heirs[place]);
  END LOOP;

  FOR each IN
    WITH removed AS (DELETE FROM trellis.view WHERE home = ANY (homes) RETURNING home, target)
    SELECT trellis.keyword(relation) AS keyword, string_agg(relation::text, ', ') AS relations
    FROM removed, unnest(ARRAY[trellis.live_view(home), CASE WHEN trellis.is_target(target) THEN target END]) AS relation
    WHERE relation IS NOT NULL GROUP BY 1 ORDER BY 1 DESC
  LOOP
    EXECUTE format('DROP %s %s', each.keyword, each.relations);
  END LOOP;
  PERFORM trellis.drop_stand_in(home) FROM unnest(homes) AS home;
END $$;

-- Removes views. Fails, dropping nothing, if something of the user's depends on one.
CREATE OR REPLACE FUNCTION trellis.uninstall(VARIADIC homes name[]) RETURNS void
LANGUAGE sql
RETURN trellis.remove_views(homes, '{}', current_setting('search_path'));

-- The same, but a view that took over a plain or materialized view becomes that again.
CREATE OR REPLACE FUNCTION trellis.give_back(VARIADIC homes name[]) RETURNS void
LANGUAGE sql
RETURN trellis.remove_views(homes, homes, current_setting('search_path'));
$file$;

EXECUTE $file$
-- What a migration calls to remove the views that have left their files. It names each view as it was
-- declared, and gives the fingerprints that its package has installed.

-- Records whose migrations these views belong to. Without a package they belong to none.
CREATE OR REPLACE FUNCTION trellis.list_views(package text, views text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  UPDATE trellis.view AS v SET package = list_views.package
  WHERE v.name = ANY (views) AND v.package IS DISTINCT FROM list_views.package;
END $$;

-- Why a package's migration must leave a view where it is, or NULL if it may remove it.
-- A database that was restored without its data knows of no package.
CREATE OR REPLACE FUNCTION trellis.reason_to_keep(v trellis.view, package text, fingerprints text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN CASE
    WHEN v.package <> package THEN format('the migrations of package %s have taken it', v.package)
    WHEN v.fingerprint <> ALL (fingerprints) THEN 'another version of it has been installed'
    WHEN to_regclass(trellis.unescaped(v.name)) IS NULL AND trellis.is_target(v.target) THEN 'it has been renamed'
  END;
END $$;

CREATE OR REPLACE FUNCTION trellis.removable_homes(package text, views text[], fingerprints text[]) RETURNS name[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.queue_install(), trellis.adopt();
  RETURN ARRAY(
    SELECT v.home FROM trellis.view AS v
    WHERE v.name = ANY (views) AND trellis.reason_to_keep(v, removable_homes.package, fingerprints) IS NULL
    ORDER BY array_position(views, v.name));
END $$;

-- Detaches views that are about to be removed, so that they do not hold back a change to a view that they read.
CREATE OR REPLACE FUNCTION trellis.detach_listed(package text, views text[], fingerprints text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.dismantle(trellis.removable_homes(package, views, fingerprints));
END $$;

CREATE OR REPLACE FUNCTION trellis.warn_of_kept(package text, views text[], fingerprints text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  kept record;
BEGIN
  FOR kept IN
    SELECT v.name, reason FROM trellis.view AS v, trellis.reason_to_keep(v, warn_of_kept.package, fingerprints) AS reason
    WHERE v.name = ANY (views) AND reason IS NOT NULL ORDER BY v.id
  LOOP
    RAISE WARNING '% is not removed, as %', kept.name, kept.reason USING HINT = 'If it is no longer wanted, remove it with trellisc uninstall.';
  END LOOP;
END $$;

-- Removes the views, the last first. It runs after the migration's installs, one of which may be a renamed
-- view's next version. With give_back, a view that took over a plain or materialized one becomes that again.
-- Filling that needs the caller's search path, so this has no SET clause.
CREATE OR REPLACE FUNCTION trellis.remove_listed(package text, views text[], fingerprints text[], give_back boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  homes constant pg_catalog.name[] := trellis.removable_homes(package, views, fingerprints);
BEGIN
  PERFORM trellis.warn_of_kept(package, views, fingerprints);
  IF give_back THEN
    PERFORM trellis.give_back(VARIADIC homes);
  ELSE
    PERFORM trellis.uninstall(VARIADIC homes);
  END IF;
END $$;

-- Ends the down part of the migration that brought the trellis schema, which goes unless other views need it.
CREATE OR REPLACE FUNCTION trellis.remove_core() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
  PERFORM trellis.queue_install(), trellis.adopt();
  IF NOT EXISTS (SELECT FROM trellis.view) THEN
    PERFORM trellis.check_unused('{trellis,trellis_log}');
    DROP SCHEMA trellis_log, trellis CASCADE;
  END IF;
END $$;
$file$;

EXECUTE $file$
-- A target whose key is too long for a btree.

-- Replaces the target's unique index by one that holds only a hash of the long columns, named as in the view target, and
-- gives each of those a hash index for readers. A btree is kept until then, as it also serves ranges and ORDER BY.
-- Returns false if this has been done, or if something of the user's needs the index as it is.
CREATE OR REPLACE FUNCTION trellis.loosen_key(home name, long_columns name[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  written constant regclass := format('%I.target', home);
  relation constant regclass := trellis.anchored_table(written);
  index constant regclass := trellis.key_index(relation);
  index_name constant name := (trellis.address(index))[2];
  long name[];
  short name[];
BEGIN
  IF NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = index AND indexprs IS NULL AND NOT indisreplident)
     OR EXISTS (SELECT FROM pg_constraint WHERE conindid = index) THEN
    RETURN false;
  END IF;
  SELECT array_agg(shown.name ORDER BY key.place) FILTER (WHERE hidden.name = ANY (long_columns)),
         array_agg(shown.name ORDER BY key.place) FILTER (WHERE hidden.name <> ALL (long_columns))
  INTO long, short
  FROM pg_index, unnest(indkey::smallint[]) WITH ORDINALITY AS key (attnum, place)
    JOIN trellis.columns_of(relation) AS shown USING (attnum) JOIN trellis.columns_of(written) AS hidden ON hidden.place = shown.place + 1
  WHERE indexrelid = index;
  EXECUTE format('ALTER INDEX %s RENAME TO %I', index, 'trellis_former_' || index::oid);
  EXECUTE format('CREATE UNIQUE INDEX %I ON %s (%shash_record_extended(ROW(%s), 0)) NULLS NOT DISTINCT',
    index_name, relation, trellis.each(short, '%I, '), trellis.each(long, '%I', ', '));
  EXECUTE trellis.each(long, format('CREATE INDEX ON %s USING hash (%%I);', replace(relation::text, '%', '%%')));
  EXECUTE format('DROP INDEX %s', index);  -- last, as from here readers wait for the page
  RETURN true;
END $$;
$file$;

EXECUTE $file$
-- Pages: the transactions that bring a view up to date.

-- Takes note of the truncates that a batch spans: raises the floors, forgets the held rows, and returns the batch
-- with the sources whose cells are to go. That refills what an outer join preserves. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.with_truncates(v trellis.view, batch trellis.batch) RETURNS trellis.batch
LANGUAGE plpgsql AS $$
DECLARE
  cleared record;
BEGIN
  INSERT INTO trellis.floor AS f (view, source, leaf, position)
  SELECT v.id, source, leaf, max(position) FROM trellis.markers(v.id, batch.since, batch.until) GROUP BY source, leaf
  ON CONFLICT (view, source, leaf) DO UPDATE SET position = greatest(f.position, excluded.position);

  FOR cleared IN SELECT source, array_agg(DISTINCT leaf) AS leaves FROM trellis.markers(v.id, batch.since, batch.until) GROUP BY source LOOP
    batch.cleared := batch.cleared || cleared.source;
    batch.leaves := batch.leaves || cleared.leaves;
    EXECUTE format('DELETE FROM %s %s', trellis.hidden(v, cleared.source, 'held'),
      CASE WHEN 0 <> ALL (cleared.leaves) THEN 'WHERE _leaf = ANY ($1)' END) USING cleared.leaves;
  END LOOP;
  PERFORM trellis.count_held(v), trellis.mark_littered(v.id, true);
  batch.sources := ARRAY(SELECT unnest(batch.sources) UNION SELECT unnest(batch.cleared));
  batch.small := false;
  RETURN batch;
END $$;

-- Applies a batch's truncates alone, and returns the rest of it.
CREATE OR REPLACE FUNCTION trellis.clear_first(v trellis.view, batch trellis.batch) RETURNS trellis.batch
LANGUAGE plpgsql AS $$
DECLARE
  clearing trellis.batch := trellis.new_batch(v, 'clear', batch.cleared);
BEGIN
  IF batch.cleared IS NOT NULL THEN
    clearing.cleared := batch.cleared;
    clearing.leaves := batch.leaves;
    PERFORM trellis.apply(v, clearing);
    batch.cleared := NULL;
  END IF;
  RETURN batch;
END $$;

-- Applies a batch, or else finds the rows that fail and applies the rest. Where a truncate goes
-- together with the rows that were put back, the target gets only the difference.
CREATE OR REPLACE FUNCTION trellis.apply_or_isolate(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF v.state_fingerprint IS NULL THEN
    batch := trellis.clear_first(v, batch);  -- the SQL of release 1 cannot do both at once
  END IF;
  IF NOT trellis.writes_held_key(v, batch) THEN
    BEGIN
      PERFORM trellis.apply(v, batch);
      RETURN;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END IF;
  batch := trellis.clear_first(v, batch);
  PERFORM trellis.isolate(v, batch, retry => 'written');
  IF batch.clock IS NOT NULL THEN
    batch.sources := '{}';
    PERFORM trellis.apply(v, batch);
  END IF;
END $$;

-- The time to which a page advances the view's clock, or NULL if that is late enough.
CREATE OR REPLACE FUNCTION trellis.next_clock(v trellis.view, clock timestamptz, as_of timestamptz) RETURNS timestamptz
LANGUAGE sql
RETURN CASE WHEN clock < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN greatest(clock_timestamp(), as_of) END;

CREATE OR REPLACE FUNCTION trellis.apply_alone(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  started constant timestamptz := clock_timestamp();
BEGIN
  PERFORM trellis.apply_or_isolate(v, batch);
  -- A quick page cannot have added much, and looking at every table would be a good part of its time. So one in eight does.
  IF clock_timestamp() - started > interval '3 ms' OR hashtext(batch.until::text) % 8 = 0 THEN
    PERFORM trellis.analyze_outgrown(v);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.note_applied(batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.progress
  SET drained = batch.until, sealed = batch.until, clock = coalesce(batch.clock, clock),
      shown = NULL, interrupted_at = NULL, interruption = NULL, outlasts = false
  WHERE view = batch.view;
END $$;

-- A page that holds the lock row FOR UPDATE. It applies the oldest segment, or with
-- none stored everything that until sees, so readers go from one snapshot to the next.
CREATE OR REPLACE FUNCTION trellis.exclusive_page(v trellis.view, until pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  oldest trellis.segment;
  p trellis.progress;
  batch trellis.batch;
  marked boolean;
  lost text;
BEGIN
  SELECT * INTO oldest FROM trellis.segment WHERE view = v.id ORDER BY drained, id LIMIT 1;
  IF oldest.drained THEN
    PERFORM trellis.fold_segments(v.id);
    oldest := NULL;
  END IF;
  SELECT * INTO p FROM trellis.progress WHERE view = v.id;
  batch := trellis.changes_between(v, coalesce(oldest.since, p.drained), coalesce(oldest.until, until));
  batch.clock := trellis.next_clock(v, p.clock, as_of);

  SELECT count(*) > 0, min(gap) INTO marked, lost FROM trellis.markers(v.id, batch.since, batch.until);
  IF lost IS NOT NULL THEN
    PERFORM trellis.require_build(v.id, lost);
    RETURN 'advanced';
  END IF;
  IF marked THEN
    batch := trellis.with_truncates(v, batch);
  END IF;
  PERFORM trellis.apply_alone(v, batch);

  IF oldest.id IS NOT NULL THEN
    UPDATE trellis.segment SET drained = true WHERE view = v.id AND id = oldest.id;
    RETURN 'advanced';
  END IF;
  PERFORM trellis.note_applied(batch);
  IF NOT trellis.has_repairs(v.id, batch.until, as_of) THEN
    RETURN 'applied';
  END IF;
  IF EXISTS (SELECT FROM trellis.source WHERE view = v.id AND held > 0) THEN
    PERFORM trellis.isolate(v, NULL, retry => CASE WHEN as_of IS NULL THEN 'due' ELSE 'dependent' END);
  END IF;
  IF EXISTS (SELECT FROM trellis.request WHERE view = v.id) AND NOT trellis.serve_requests(v) THEN
    RETURN 'busy';
  END IF;
  RETURN 'applied';
END $$;

-- Takes the lock row, and applies a batch that the shortcut found before. Returns NULL if someone else has been at the view in between.
CREATE OR REPLACE FUNCTION trellis.quick_page(v trellis.view, batch trellis.batch, cut pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  covered constant boolean := pg_snapshot_xmax(cut) <= pg_snapshot_xmax(batch.since) AND trellis.covers(batch.since, cut);
BEGIN
  IF v.clock_tick IS NOT NULL THEN
    SELECT trellis.next_clock(v, clock, as_of) INTO batch.clock FROM trellis.progress WHERE view = v.id;
  END IF;
  IF batch.clock IS NULL AND (batch.sources = '{}' OR covered) THEN
    RETURN 'idle';
  ELSIF NOT trellis.lock_view(v.id, exclusive => true, wait => cut IS NOT NULL) THEN
    RETURN 'busy';
  END IF;
  IF NOT EXISTS (
    SELECT FROM trellis.view AS seen JOIN trellis.progress AS p ON p.view = seen.id
    WHERE seen.id = v.id AND seen IS NOT DISTINCT FROM v AND p.sealed::text = batch.since::text
  ) THEN
    RETURN NULL;
  END IF;
  PERFORM trellis.make_room(v), trellis.apply_alone(v, batch), trellis.note_applied(batch);
  RETURN 'applied';
END $$;

-- A page that shares the lock row with others. It claims a segment in
-- front of the first barrier, or seals one. It leaves bad rows to an exclusive page.
CREATE OR REPLACE FUNCTION trellis.concurrent_page(v trellis.view) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  claimed trellis.segment;
  batch trellis.batch;
BEGIN
  SELECT * INTO claimed FROM trellis.segment AS g
  WHERE view = v.id AND NOT drained
    AND NOT EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND id <= g.id AND barrier AND NOT drained)
  ORDER BY id LIMIT 1
  FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    IF EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND barrier AND NOT drained) THEN
      RETURN 'busy';
    END IF;
    RETURN CASE WHEN trellis.seal(v.id) THEN 'advanced' ELSE 'busy' END;
  END IF;

  batch := trellis.changes_between(v, claimed.since, claimed.until);
  batch.concurrent := true;
  IF NOT trellis.writes_held_key(v, batch) THEN
    BEGIN
      PERFORM trellis.apply(v, batch), trellis.analyze_outgrown(v);
      UPDATE trellis.segment SET drained = true WHERE view = v.id AND id = claimed.id;
      RETURN 'advanced';
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END IF;
  UPDATE trellis.segment SET barrier = true WHERE view = v.id AND id = claimed.id;
  RETURN 'advanced';
END $$;

CREATE OR REPLACE FUNCTION trellis.needs_exclusive_page(v trellis.view, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT trellis.is_parallel(v) OR NOT v.built OR v.successor IS NOT NULL THEN
    RETURN true;
  END IF;
  RETURN trellis.has_repairs(v.id, pg_current_snapshot(), as_of)
    OR coalesce((SELECT barrier FROM trellis.segment WHERE view = v.id AND NOT drained ORDER BY id LIMIT 1), false);
END $$;
$file$;

EXECUTE $file$
-- What a step does for a view in a stack, so that it never shows half a transaction. paging/cuts.sql has the idea.

-- Spends this transaction on a view under the one that was asked for, which need have no worker of its own.
CREATE OR REPLACE FUNCTION trellis.step_lower(lower_id integer, cut pg_snapshot) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
BEGIN
  RETURN CASE WHEN trellis.step(lower_id, cut) IN ('busy', 'idle') THEN 'busy' ELSE 'advanced' END;
END $$;

-- A build must not read a maintained view that has never been filled: readers would lose their old rows
-- for none. If there is such a view under this one, steps it and returns the outcome for this one.
CREATE OR REPLACE FUNCTION trellis.build_lower(v trellis.view) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  unfilled constant trellis.view := (
    SELECT lower
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
      JOIN trellis.view AS lower ON c.relation = coalesce(lower.successor, lower.target)
      JOIN trellis.progress AS p ON p.view = lower.id
    WHERE s.view = v.id AND p.drained IS NULL AND NOT lower.detached
    ORDER BY lower.id LIMIT 1);
BEGIN
  RETURN CASE
    WHEN unfilled.id IS NULL THEN NULL
    WHEN trellis.hindrance(unfilled) <> 'building' THEN 'paused'
    ELSE trellis.step_lower(unfilled.id, NULL)
  END;
END $$;

-- Decides where the next page or build of a view ends: at present, or at a cut that the views under it have reached.
-- If something else has to come first, it does that and gives the step's outcome, which is idle while
-- it waits for a view that is halted. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.align(v trellis.view, OUT outcome trellis.outcome, OUT present pg_snapshot, OUT own trellis.cut)
LANGUAGE plpgsql AS $$
DECLARE
  lagging integer[];
  unready trellis.view;
  straggler integer;
BEGIN
  own := trellis.next_cut(v.id);
  IF own.view IS NULL THEN
    SELECT trellis.without_self(pg_current_snapshot()), CASE WHEN trellis.is_meeting(v) THEN trellis.lagging(v.id) END INTO present, lagging;
    PERFORM trellis.pass_fence(v.id);
    own := trellis.next_cut(v.id);
  END IF;

  IF own.view IS NOT NULL THEN
    straggler := trellis.straggler(own);
    IF straggler IS NOT NULL THEN
      outcome := trellis.step_lower(straggler, own.snapshot);
    END IF;
    present := trellis.without_self(pg_current_snapshot());
  ELSIF lagging <> '{}' THEN
    DELETE FROM trellis.cut WHERE top = v.id;  -- it is out of reach
    unready := trellis.first_unready(lagging);
    IF unready.id IS NULL THEN
      PERFORM trellis.open_cut(v.id);
      outcome := 'advanced';
    ELSIF trellis.hindrance(unready) = 'building' THEN
      outcome := trellis.step_lower(unready.id, NULL);
    ELSE
      outcome := 'idle';
    END IF;
  ELSIF lagging = '{}' THEN
    DELETE FROM trellis.cut WHERE top = v.id;
    IF NOT v.built THEN
      -- Nothing lags, so the present is a cut. A build needs it, as it reads the sources a moment later.
      own := ROW(v.id, v.id, 0, present, clock_timestamp(), NULL)::trellis.cut;
    END IF;
  END IF;
END $$;

-- Takes out of a view that was just built the changes that came after a cut, and leaves them to the next page.
-- Returns false if that cannot be done, and the caller then has to roll the build back.
CREATE OR REPLACE FUNCTION trellis.rewind(v trellis.view, own trellis.cut) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  read constant pg_snapshot := (SELECT drained FROM trellis.progress WHERE view = v.id);
  wanted constant pg_snapshot := trellis.snapshot_at(own, read, applied => NULL);
  late constant trellis.batch := trellis.changes_between(v, wanted, read);
  forced constant text := current_setting('trellis.force_incremental', true);
  label name;
BEGIN
  IF EXISTS (SELECT FROM trellis.markers(v.id, wanted, read)) THEN
    RETURN false;
  END IF;
  FOREACH label IN ARRAY late.sources LOOP
    EXECUTE format('INSERT INTO %s SELECT * FROM %s($1)', trellis.hidden(v, label, 'staged'), trellis.hidden(v, label, 'changes')) USING late;
    EXECUTE format('UPDATE %s SET _n = -_n', trellis.hidden(v, label, 'staged'));
  END LOOP;
  UPDATE trellis.progress SET drained = wanted, sealed = wanted WHERE view = v.id;
  IF late.sources <> '{}' THEN
    PERFORM set_config('trellis.force_incremental', 'on', true);  -- another build would be no better
    PERFORM trellis.isolate(v, NULL, retry => 'written');
    PERFORM set_config('trellis.force_incremental', coalesce(forced, ''), true);
  END IF;
  RETURN true;
EXCEPTION WHEN SQLSTATE 'TR003' THEN
  RETURN false;
END $$;

-- Builds a view as of a cut. A build can only read the sources as they are, so it is rewound afterwards.
-- If what came after the cut is a truncate, or too large for that, it gives up the cut and returns false.
CREATE OR REPLACE FUNCTION trellis.build_at(v trellis.view, own trellis.cut) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  present pg_snapshot;
BEGIN
  PERFORM trellis.lock_sources(v);
  present := trellis.without_self(pg_current_snapshot());
  IF NOT EXISTS (SELECT FROM trellis.markers(v.id, trellis.snapshot_at(own, present, applied => NULL), present)) THEN
    BEGIN
      PERFORM trellis.build(v);
      IF NOT trellis.rewind(v, own) THEN
        RAISE SQLSTATE 'TR002';
      END IF;
      PERFORM trellis.reach_cut(own);
      RETURN true;
    EXCEPTION WHEN SQLSTATE 'TR002' THEN
      NULL;
    END;
  END IF;
  DELETE FROM trellis.cut WHERE top = v.id;
  RETURN false;
END $$;
$file$;

EXECUTE $file$
-- The step, which workers call in a transaction of its own at READ COMMITTED.

-- Whether this transaction has written a source of the view. No snapshot can tell those writes from its later ones.
CREATE OR REPLACE FUNCTION trellis.has_written(view_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  seeing constant pg_snapshot := trellis.with_self(pg_current_snapshot());
  blind constant pg_snapshot := trellis.without_self(seeing);
BEGIN
  RETURN EXISTS (SELECT FROM trellis.source WHERE view = view_id AND trellis.has_changes(stem, blind, seeing))
    OR EXISTS (SELECT FROM trellis.markers(view_id, blind, seeing));
END $$;

-- A build, or what has to come before it. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.build_step(v trellis.view) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  outcome constant trellis.outcome := trellis.build_lower(v);
  aligned record;
BEGIN
  IF outcome IS NOT NULL THEN
    RETURN outcome;
  ELSIF NOT trellis.is_meeting(v) THEN
    PERFORM trellis.build(v);
    RETURN 'built';
  END IF;
  aligned := trellis.align(v);
  RETURN coalesce(aligned.outcome, CASE WHEN trellis.build_at(v, aligned.own) THEN 'built' ELSE 'advanced' END::trellis.outcome);
END $$;

-- A page of a view in a stack, or what has to come before it. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.stacked_page(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  aligned constant record := trellis.align(v);
  own constant trellis.cut := aligned.own;
  outcome trellis.outcome;
BEGIN
  IF aligned.outcome IS NOT NULL THEN
    RETURN aligned.outcome;
  ELSIF own.view IS NULL THEN
    RETURN trellis.exclusive_page(v, aligned.present, as_of);
  END IF;
  outcome := trellis.exclusive_page(v, trellis.snapshot_at(own, aligned.present, (SELECT sealed FROM trellis.progress WHERE view = v.id)), as_of);
  IF outcome = 'advanced' THEN
    RETURN outcome;  -- it did something else
  END IF;
  PERFORM trellis.reach_cut(own);
  RETURN CASE WHEN outcome = 'busy' OR coalesce(trellis.covers(own.snapshot, cut), own.top = v.id) THEN outcome ELSE 'advanced' END;
END $$;

-- What a step does on a view that is running.
CREATE OR REPLACE FUNCTION trellis.work(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
DECLARE
  may_have_written constant boolean := pg_current_xact_id_if_assigned() IS NOT NULL;
  stacked boolean;
  exclusive boolean;
  quick trellis.batch;
  outcome trellis.outcome;
BEGIN
  IF v.built AND NOT may_have_written AND NOT trellis.is_parallel(v) THEN
    quick := trellis.quick_batch(v);
  END IF;
  IF quick.view IS NULL AND (trellis.audit(v) OR trellis.audit_guard(v)) THEN
    RETURN 'audited';
  END IF;
  stacked := NOT trellis.is_parallel(v) AND trellis.is_stacked(v);
  IF quick.view IS NOT NULL AND NOT stacked THEN
    outcome := trellis.quick_page(v, quick, cut, as_of);
    IF outcome IS NOT NULL THEN
      RETURN outcome;
    END IF;
  END IF;
  IF NOT trellis.is_behind(v, coalesce(cut, pg_current_snapshot()), as_of) AND (NOT stacked OR (trellis.next_cut(v.id)).view IS NULL) THEN
    RETURN 'idle';
  ELSIF may_have_written AND (NOT v.built OR (stacked AND trellis.is_meeting(v))) AND trellis.has_written(v.id) THEN
    RETURN 'advanced';
  END IF;

  exclusive := trellis.needs_exclusive_page(v, as_of);
  IF NOT trellis.lock_view(v.id, exclusive, wait => cut IS NOT NULL) THEN
    RETURN 'busy';
  ELSIF v IS DISTINCT FROM (SELECT seen FROM trellis.view AS seen WHERE id = v.id) THEN
    RETURN 'advanced';
  END IF;
  PERFORM trellis.make_room(v);
  IF NOT v.built THEN
    RETURN trellis.build_step(v);
  ELSIF v.successor IS NOT NULL THEN
    RETURN trellis.switch_target(v);
  ELSIF stacked THEN
    RETURN trellis.stacked_page(v, cut, as_of);
  ELSIF exclusive THEN
    RETURN trellis.exclusive_page(v, trellis.without_self(pg_current_snapshot()), as_of);
  END IF;
  RETURN trellis.concurrent_page(v);
END $$;

-- What comes of an error that will not pass: a build if that can help, and otherwise a stop.
CREATE OR REPLACE FUNCTION trellis.answer_error(v trellis.view, code text, message text) RETURNS trellis.outcome
LANGUAGE plpgsql AS $$
BEGIN
  IF v.built AND trellis.failure(code) = 'costly' THEN
    PERFORM trellis.mark_costly(v.id, message);
  ELSIF v.built AND trellis.failure(code) = 'row' THEN
    -- No one change is to blame, as when a truncate or the clock brings bad rows together. A build can hold them.
    RAISE WARNING '% will be rebuilt: %', v.target, message;
    PERFORM trellis.mark_unbuilt(v.id, message);
  ELSIF trellis.mark_stopped(v, message) THEN
    RETURN 'stopped';
  END IF;
  RETURN 'advanced';
END $$;

-- Does one transaction's worth of work on a view, and says how it went:
--
--   idle      there was nothing to do, or nothing can be done until a view under it runs again
--   applied   a page applied everything committed before it, or before its cut
--   advanced  something was done and there may be more: commit and call again
--   built     the same, after a build
--   audited   the same, after the audit mended something; a caller with a cut takes a new one
--   busy      another transaction is in the way: call again after a pause
--   paused, stopped, detached, gone
--
-- A worker passes only the view. A caller that waits for the transactions that cut
-- sees passes that too, and then waits for a running page rather than give way.
-- With as_of, the clock is advanced to that time, and dependent held rows are retried.
-- With even_paused an operator asks, who gets an error in place of a wait for another view.
--
-- It runs the view's functions and its target's triggers. SECURITY DEFINER gives them the rights of the
-- views' owner, and unlike SET ROLE they cannot undo it. Deferred triggers are fired before that ends.
CREATE OR REPLACE FUNCTION trellis.step(
  view_id integer, cut pg_snapshot DEFAULT NULL, as_of timestamptz DEFAULT NULL, even_paused boolean DEFAULT false
) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
  outcome trellis.outcome;
BEGIN
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  IF NOT FOUND THEN
    RETURN 'gone';
  ELSIF trellis.hindrance(v) IN ('detached', 'stopped') OR (v.paused AND NOT even_paused) THEN
    RETURN trellis.hindrance(v);
  END IF;
  BEGIN
    outcome := trellis.work(v, cut, as_of);
    IF outcome NOT IN ('idle', 'audited') THEN
      SET CONSTRAINTS ALL IMMEDIATE;
    END IF;
  EXCEPTION
    WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
      RETURN 'busy';
    WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) = 'transient' THEN
        RAISE;
      END IF;
      RETURN trellis.answer_error(v, SQLSTATE, SQLERRM);
  END;
  IF even_paused AND outcome = 'idle' AND trellis.is_behind(v, cut, NULL) AND trellis.hindrance(trellis.awaited_view(v)) <> 'building' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = v.name || ' ' || trellis.waiting_note(v), HINT = 'Have that view run again first.';
  END IF;
  RETURN outcome;
END $$;
$file$;

EXECUTE $file$
-- Which views to step, and in which order.

-- A view and the maintained views under it, or all views, each after those that it reads.
CREATE OR REPLACE FUNCTION trellis.chain(view regclass DEFAULT NULL) RETURNS integer[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  top integer;
BEGIN
  PERFORM trellis.adopt();
  IF view IS NOT NULL THEN
    top := (trellis.find_view(view)).id;
  END IF;
  IF NOT EXISTS (SELECT FROM trellis.view AS v WHERE EXISTS (SELECT FROM trellis.capture WHERE relation IN (v.target, v.successor))) THEN
    RETURN ARRAY(SELECT id FROM trellis.view WHERE top IS NULL OR id = top ORDER BY id);
  END IF;
  RETURN ARRAY(
    SELECT s.id FROM trellis.view AS v, trellis.stack(v.id, in_step => false) AS s WHERE top IS NULL OR v.id = top
    GROUP BY s.id ORDER BY max(s.depth) DESC, s.id);
END $$;

-- Every view that is running, how many workers it may have, and whether it has work for them. Writes nothing.
-- It does not audit, so workers also step each view now and then.
CREATE OR REPLACE FUNCTION trellis.due() RETURNS TABLE (id integer, name text, workers integer, due boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  v trellis.view;
  edited constant regclass[] := ARRAY(SELECT relation FROM trellis.edit);
  cut_views constant integer[] := ARRAY(SELECT view FROM trellis.cut WHERE reached IS NULL AND trellis.is_reachable(top));
  any_halted constant boolean := EXISTS (SELECT FROM trellis.view AS w WHERE trellis.hindrance(w) <> 'building');
BEGIN
  FOR v IN SELECT * FROM trellis.view WHERE error IS NULL AND NOT paused AND NOT detached ORDER BY view.id LOOP
    id := v.id;
    name := v.name;
    workers := CASE WHEN v.concurrent AND v.built THEN v.workers ELSE 1 END;
    BEGIN
      due := trellis.is_behind(v, pg_current_snapshot(), NULL);
      IF due AND any_halted AND v.successor IS NULL THEN
        due := coalesce(trellis.hindrance(trellis.awaited_view(v)), 'building') = 'building';
      END IF;
      due := due OR v.id = ANY (cut_views) OR v.target = ANY (edited);
    EXCEPTION WHEN OTHERS THEN
      due := true;  -- its step will meet the error, and deal with it
    END;
    RETURN NEXT;
  END LOOP;
END $$;
$file$;

EXECUTE $file$
-- Housekeeping, in transactions of its own.

-- Deletes the J rows that a truncate left counting nothing, and folds drained segments into the prefix.
CREATE OR REPLACE FUNCTION trellis.tidy_view(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
BEGIN
  IF NOT trellis.lock_view(v.id, exclusive => v.littered, wait => false) THEN
    RETURN false;
  END IF;
  IF NOT v.littered THEN
    PERFORM trellis.fold_segments(v.id);
    RETURN false;
  END IF;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND kind = 'matches' LOOP
    EXECUTE format('DELETE FROM %I.%I WHERE %s', v.home, side.cells, trellis.each(side.partials, '%I = 0', ' AND '));
  END LOOP;
  PERFORM trellis.mark_littered(v.id, false);
  RETURN true;
END $$;

-- Does one piece of housekeeping, and says whether to commit and call again. With nothing to do it writes nothing.
CREATE OR REPLACE FUNCTION trellis.tidy() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
  c trellis.capture;
BEGIN
  FOR v IN
    SELECT * FROM trellis.view
    WHERE built AND error IS NULL AND (littered OR id IN (SELECT view FROM trellis.segment WHERE drained))
  LOOP
    IF trellis.tidy_view(v) THEN
      RETURN true;
    END IF;
  END LOOP;
  -- An unbuilt view keeps no log, but one that is about to be built at a cut needs what came after that.
  FOR c IN
    SELECT * FROM trellis.capture
    WHERE stem NOT IN (
      SELECT s.stem FROM trellis.cut JOIN trellis.view AS w ON w.id = cut.view JOIN trellis.source AS s ON s.view = w.id
      WHERE NOT w.built AND made_at > clock_timestamp() - interval '1 minute')
  LOOP
    IF trellis.tidy_log(c.stem) THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN false;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
  RETURN false;  -- an install or a page is in the way
END $$;
$file$;

EXECUTE $file$
-- The notes in trellis.status: what an operator should know about a view, and its state does not say.

-- The tables that hold a view's state: its hidden ones, but for a successor.
CREATE OR REPLACE FUNCTION trellis.state_tables(v trellis.view) RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  -- pg_class has no index by schema.
  RETURN ARRAY(
    SELECT objid FROM pg_depend JOIN pg_class ON oid = objid
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace(quote_ident(v.home)) AND classid = 'pg_class'::regclass
      AND relkind = 'r' AND oid IS DISTINCT FROM v.successor);
END $$;

-- Says who keeps the view's dead rows from being removed, if that has gone on for long enough to slow its pages.
CREATE OR REPLACE FUNCTION trellis.old_snapshot_note(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  oldest record;
BEGIN
  SELECT * INTO oldest FROM (
    SELECT format('the session with pid %s', pid), greatest(age(backend_xmin), age(backend_xid)), xact_start FROM pg_stat_activity
    WHERE (datname = current_database() OR datname IS NULL) AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
    UNION ALL
    SELECT format('the prepared transaction %L', gid), age(transaction), prepared FROM pg_prepared_xacts WHERE database = current_database()
    UNION ALL
    SELECT format('the replication slot %I', slot_name), age(xmin), NULL FROM pg_replication_slots
  ) AS holders (holder, transactions, since)
  WHERE transactions > 100 ORDER BY transactions DESC LIMIT 1;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  -- Either pages have run since it was taken, long ago, or most of the view's rows are dead.
  IF (coalesce(oldest.since < clock_timestamp() - interval '1 minute', oldest.transactions > 100000)
      AND EXISTS (SELECT FROM trellis.progress WHERE view = v.id AND age(xmin) < oldest.transactions - 100))
    OR (SELECT sum(pg_stat_get_dead_tuples(hidden) - pg_stat_get_live_tuples(hidden)) > 1000 FROM unnest(trellis.state_tables(v) || v.target::oid) AS hidden)
  THEN
    RETURN format('an old snapshot slows its pages and makes its state grow: %s has kept dead rows from being removed for %s transactions',
      oldest.holder, oldest.transactions);
  END IF;
  RETURN NULL;
END $$;

-- Says which of the view's tables have been renamed while another took the name.
CREATE OR REPLACE FUNCTION trellis.renaming_notes(v trellis.view) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT format('follows the renamed table %s, not the one that is now called %s; install it again to read that one', c.relation, s.declared)
    -- to_regclass would fail on a schema that the owner may not use.
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem), parse_ident(trellis.unescaped(s.declared)) AS parts,
      pg_namespace AS n JOIN pg_class AS named ON named.relnamespace = n.oid
    WHERE s.view = v.id AND n.nspname = parts[1]::name AND named.relname = parts[2]::name
      AND named.oid <> c.relation AND EXISTS (SELECT FROM pg_class WHERE oid = c.relation)
      AND NOT EXISTS (SELECT FROM trellis.view WHERE c.relation IN (target, successor) AND named.oid IN (target, successor, live_view))
    ORDER BY s.label);
END $$;

CREATE OR REPLACE FUNCTION trellis.notes(v trellis.view, state trellis.view_state) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF v.detached THEN
    RETURN '{}';
  END IF;
  RETURN array_remove(ARRAY[
    trellis.waiting_note(v),
    (SELECT interruption FROM trellis.progress WHERE view = v.id AND state <> 'current'),
    trellis.old_snapshot_note(v),
    CASE WHEN trellis.search_path(v.home) IS NULL THEN
      'was compiled by release 1, whose SQL looks up functions and operators by name as it runs, so that an overload '
      'made later can change its rows, and runs as its owner; recompile and install it'
    END
  ] || trellis.renaming_notes(v) || trellis.index_notes(v), NULL);
END $$;
$file$;

EXECUTE $file$
-- trellis.status.

-- How many row images, truncates and image-less changes wait, since when, and the size of the logs that hold them.
CREATE OR REPLACE FUNCTION trellis.backlog(v trellis.view, OUT pending bigint, OUT oldest timestamptz, OUT log_bytes bigint, OUT error text)
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  images bigint;
  first timestamptz;
BEGIN
  SELECT count(*), min(logged_at), 0 INTO pending, oldest, log_bytes
  FROM (SELECT logged_at FROM trellis.pending_markers(v.id) WHERE v.built
        UNION ALL SELECT logged_at FROM trellis.request WHERE view = v.id) AS waiting;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    log_bytes := log_bytes + coalesce(trellis.log_bytes(s.stem), 0);
    CONTINUE WHEN NOT v.built;
    EXECUTE format('SELECT count(*), min(_logged_at) FROM %s', trellis.hidden(v, s.label, 'pending')) INTO images, first;
    pending := pending + images;
    oldest := least(oldest, first);
  END LOOP;
  IF NOT v.detached AND (to_regclass(format('%I.target', v.home)) IS NULL OR to_regclass(format('%I.query', v.home)) IS NULL) THEN
    error := 'its table, or something that its query uses, was dropped; install the view again';
  END IF;
EXCEPTION WHEN undefined_table OR invalid_schema_name THEN
  error := 'something that it reads was dropped; install the view again';
END $$;

-- A view's state. It is no better than the maintained views that it reads, and a clock
-- that nobody has advanced for a minute, or a capture or a table that awaits the audit, leaves it behind.
CREATE OR REPLACE FUNCTION trellis.health(
  v trellis.view, above integer[] DEFAULT '{}',
  OUT state trellis.view_state, OUT pending bigint, OUT oldest timestamptz, OUT log_bytes bigint, OUT error text)
LANGUAGE plpgsql AS $$
DECLARE
  c trellis.capture;
  under trellis.view;
  theirs record;
  states trellis.view_state[] := '{}';
BEGIN
  SELECT * INTO pending, oldest, log_bytes, error FROM trellis.backlog(v);
  v.error := coalesce(v.error, error);
  error := v.error;
  FOR c IN SELECT * FROM trellis.capture WHERE stem IN (SELECT stem FROM trellis.source WHERE view = v.id) LOOP
    -- A standby cannot tell whether an unlogged table has survived.
    IF (NOT (c.unlogged AND pg_is_in_recovery()) AND NOT trellis.is_intact(c)) OR c.leaves <> trellis.leaves(c.relation) THEN
      states := states || 'behind'::trellis.view_state;
    END IF;
    FOR under IN SELECT * FROM trellis.view WHERE target = c.relation AND id <> ALL (above || v.id) LOOP
      theirs := trellis.health(under, above || v.id);
      states := states || theirs.state;
      oldest := least(oldest, theirs.oldest);
    END LOOP;
  END LOOP;
  oldest := least(oldest,
    (SELECT clock + v.clock_tick FROM trellis.progress WHERE view = v.id AND clock + v.clock_tick < clock_timestamp() - interval '1 minute'));
  state := coalesce(trellis.hindrance(v), CASE
    WHEN trellis.held_count(v.id) > 0 OR 'degraded' = ANY (states) THEN 'degraded'::trellis.view_state
    WHEN oldest IS NOT NULL OR 'current' <> ANY (states) OR trellis.is_edited(v) THEN 'behind'
    ELSE 'current'
  END);
END $$;

-- The size of a view's hidden tables with their indexes. It does not wait for a build that has one locked, and goes by the catalog then.
CREATE OR REPLACE FUNCTION trellis.state_bytes(v trellis.view) RETURNS bigint
LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
DECLARE
  tables constant oid[] := trellis.state_tables(v);
BEGIN
  RETURN (SELECT coalesce(sum(pg_total_relation_size(hidden)), 0) FROM unnest(tables) AS hidden);
EXCEPTION WHEN lock_not_available THEN
  RETURN (
    SELECT sum(relpages) * current_setting('block_size')::integer FROM pg_class
    WHERE oid = ANY (tables) OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = ANY (tables)));
END $$;

-- All that status finds out about a view, so a role that watches needs no other function. A lock on a log
-- would keep that from being emptied until the reader's transaction ends, so it looks in a block that it then rolls back.
CREATE OR REPLACE FUNCTION trellis.inspect(
  view_id integer,
  OUT state text, OUT pending bigint, OUT oldest timestamptz, OUT log_bytes bigint, OUT error text,
  OUT held bigint, OUT state_bytes bigint, OUT notes text[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
BEGIN
  IF v.id IS NULL THEN
    RETURN;
  END IF;
  SELECT * INTO state, pending, oldest, log_bytes, error FROM trellis.health(v);
  held := trellis.held_count(v.id);
  state_bytes := trellis.state_bytes(v);
  notes := trellis.notes(v, state::trellis.view_state);
  RAISE SQLSTATE 'TR002';
EXCEPTION WHEN SQLSTATE 'TR002' THEN
  NULL;
END $$;

CREATE OR REPLACE VIEW trellis.status AS
SELECT coalesce(v.live_view, v.target) AS view, i.state, i.pending, greatest(clock_timestamp() - i.oldest, '0') AS lag,
  i.held, i.error, i.log_bytes, v.workers,
  CASE WHEN v.built AND v.successor IS NOT NULL THEN 'built; waiting to replace the old table' ELSE v.build_reason END AS build_reason,
  v.name, i.state_bytes, v.builds_for_cost, v.cost_reason, i.notes,
  v.live, trellis.why_query_runs(v) AS query_reason
FROM trellis.view AS v, trellis.inspect(v.id) AS i
WHERE i.state IS NOT NULL
ORDER BY v.name;
$file$;

EXECUTE $file$
-- trellis.held.

-- A row per held row, which the view leaves out (or, with a negative n, still counts), and per quarantined value, which is NULL.
CREATE OR REPLACE VIEW trellis.held AS
SELECT v.target AS view, c.relation AS source, h.key, NULL::name AS output, h.error, h.attempts, h.held_at, h.retry_at, h.image, h.n
FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem), trellis.list_held(v, s) AS h
UNION ALL
SELECT v.target, NULL, q.key, (SELECT declared FROM trellis.outputs(v) WHERE name = q.output), q.error, NULL, q.held_at, NULL, NULL, q.n::integer
FROM trellis.view AS v JOIN trellis.quarantine AS q ON q.view = v.id;
$file$;

EXECUTE $file$
-- The transactions of the procedures that users call.
--
-- A procedure that commits can have no SET clause, so it runs with its caller's search_path and rights. Another
-- role may have put a closer overload on that path. So these procedures name the schema of every function, operator
-- and type that is not a keyword, and leave the rest of their work to functions that set the path.

-- The server's words, in its own language, for a COMMIT where none is allowed.
CREATE OR REPLACE FUNCTION trellis.commit_refusal() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
  COMMIT;
EXCEPTION WHEN invalid_transaction_termination THEN
  RETURN SQLERRM;
END $$;

CREATE OR REPLACE PROCEDURE trellis.next_transaction()
LANGUAGE plpgsql AS $$
BEGIN
  COMMIT;
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
END $$;

-- Starts a command's first transaction. A COMMIT inside an exception block always
-- fails, but with another message where the caller's transaction is what forbids it.
CREATE OR REPLACE PROCEDURE trellis.begin_command(command text)
LANGUAGE plpgsql AS $$
BEGIN
  BEGIN
    COMMIT;
  EXCEPTION WHEN invalid_transaction_termination THEN
    IF SQLERRM OPERATOR(pg_catalog.=) trellis.commit_refusal() THEN
      RAISE invalid_transaction_termination USING
        MESSAGE = pg_catalog.format('trellis.%s commits as it goes, so it cannot run inside a transaction block', command),
        HINT = 'Send the CALL alone: outside BEGIN and COMMIT, and not in one string with other statements.';
    END IF;
  END;
  CALL trellis.next_transaction();
END $$;
$file$;

EXECUTE $file$
-- trellis.drain.

-- Records that a command was cancelled while it had been at work on a view since some time. If it had done
-- little else, or this has happened before, then the view outlasts the timeout.
CREATE OR REPLACE FUNCTION trellis.note_interruption(view_id integer, since timestamptz, message text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  spent constant interval := clock_timestamp() - since;
BEGIN
  UPDATE trellis.progress
  SET interrupted_at = clock_timestamp(),
      interruption = format('a drain was cut short after %s s of work on it: %s', round(extract(epoch FROM spent), 1), message),
      outlasts = interrupted_at IS NOT NULL OR spent > 0.8 * (clock_timestamp() - statement_timestamp())
  WHERE view = (SELECT view FROM trellis.progress WHERE view = view_id FOR NO KEY UPDATE SKIP LOCKED);
END $$;

-- The order of a drain, in which no view starves another when statement_timeout keeps ending it. A view that merely
-- had its turn too late comes first. Those that outlast the timeout are slow: they come last, and take turns.
-- Each view still comes after those that it reads.
CREATE OR REPLACE FUNCTION trellis.drain_order(view regclass, OUT quick integer[], OUT slow integer[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
  quick := trellis.chain(view);
  slow := '{}';
  IF NOT EXISTS (SELECT FROM trellis.progress WHERE interrupted_at IS NOT NULL) THEN
    RETURN;
  END IF;
  WITH ranked AS (
    SELECT id, place,
      (SELECT max(p.interrupted_at) FROM trellis.stack(c.id, in_step => false) AS s JOIN trellis.progress AS p ON p.view = s.id
       WHERE p.outlasts) AS outlasted_at,
      id IN (SELECT s.id FROM trellis.progress AS p, trellis.stack(p.view, in_step => false) AS s
             WHERE p.interrupted_at IS NOT NULL AND NOT p.outlasts) AS owed
    FROM unnest(quick) WITH ORDINALITY AS c (id, place))
  SELECT ARRAY(SELECT id FROM ranked WHERE outlasted_at IS NULL ORDER BY NOT owed, place),
         ARRAY(SELECT id FROM ranked WHERE outlasted_at IS NOT NULL ORDER BY outlasted_at, place)
  INTO quick, slow;
END $$;

-- Steps one view until everything committed so far is applied, or it cannot go on.
CREATE OR REPLACE PROCEDURE trellis.catch_up(view_id integer, even_paused boolean DEFAULT false)
LANGUAGE plpgsql AS $$
DECLARE
  cut pg_catalog.pg_snapshot := pg_catalog.pg_current_snapshot();
  as_of constant timestamp with time zone := pg_catalog.clock_timestamp();
  pause double precision := 0.001;
  outcome trellis.outcome;
  cancellation pg_catalog.text;
BEGIN
  LOOP
    BEGIN
      IF outcome OPERATOR(pg_catalog.=) 'busy' THEN
        PERFORM pg_catalog.pg_sleep(pause);
        pause := least(pause OPERATOR(pg_catalog.*) 2, 0.5);
      END IF;
      outcome := trellis.step(view_id, cut, as_of, even_paused);
    EXCEPTION WHEN query_canceled THEN
      cancellation := SQLERRM;
      PERFORM trellis.note_interruption(view_id, as_of, cancellation);
    END;
    CALL trellis.next_transaction();
    -- A cancellation is caught only to commit that note. The rest of the call would have no timeout.
    IF cancellation IS NOT NULL THEN
      RAISE query_canceled USING MESSAGE = cancellation;
    END IF;
    EXIT WHEN outcome OPERATOR(pg_catalog.<>) ALL ('{advanced,audited,built,busy}');
    IF outcome OPERATOR(pg_catalog.=) 'audited' THEN
      cut := pg_catalog.pg_current_snapshot();  -- the audit may have logged changes of its own
    END IF;
  END LOOP;
END $$;

-- Warns of what keeps a view from being exact after a command.
CREATE OR REPLACE FUNCTION trellis.warn(view_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  v trellis.view;
  held bigint;
  waiting text;
BEGIN
  IF NOT EXISTS (
    SELECT FROM trellis.view WHERE detached OR paused OR error IS NOT NULL
    UNION ALL SELECT FROM trellis.source WHERE view = view_id AND source.held > 0
    UNION ALL SELECT FROM trellis.quarantine WHERE view = view_id
  ) THEN
    RETURN;
  END IF;
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  held := trellis.held_count(view_id);
  IF EXISTS (SELECT FROM trellis.view AS other WHERE trellis.hindrance(other) <> 'building') THEN
    waiting := trellis.waiting_note(v);
  END IF;
  IF v.error IS NOT NULL THEN
    RAISE WARNING '% is stopped: %', v.name, v.error;
  ELSIF v.detached OR v.paused THEN
    RAISE WARNING '% is %, and was not drained', v.name, trellis.hindrance(v);
  ELSIF waiting IS NOT NULL THEN
    RAISE WARNING '% %', v.name, waiting;
  ELSIF held > 0 THEN
    RAISE WARNING '% has % held keys or quarantined values', v.name, held USING HINT = 'trellis.held lists them, with their errors.';
  END IF;
END $$;

-- Drains some views in order, and then tidies.
CREATE OR REPLACE PROCEDURE trellis.drain_views(views integer[])
LANGUAGE plpgsql AS $$
DECLARE
  view_id integer;
BEGIN
  FOREACH view_id IN ARRAY views LOOP
    CALL trellis.catch_up(view_id);
    PERFORM trellis.warn(view_id);
  END LOOP;
  FOR turn IN 1..100 LOOP
    EXIT WHEN NOT trellis.tidy();
    CALL trellis.next_transaction();
  END LOOP;
END $$;

-- Builds what is unbuilt, audits, advances the clock and applies everything committed before the call.
CREATE OR REPLACE PROCEDURE trellis.drain(view regclass DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
  quick integer[];
  slow integer[];
BEGIN
  CALL trellis.begin_command('drain');
  SELECT * INTO quick, slow FROM trellis.drain_order(view);
  IF pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL THEN
    CALL trellis.next_transaction();  -- it has registered views after a restore
  END IF;
  CALL trellis.drain_views(quick);
  IF slow[1] IS NOT NULL THEN
    CALL trellis.drain_views(slow);
  END IF;
END $$;
$file$;

EXECUTE $file$
-- trellis.release and trellis.repair.

-- Raises the reason why a view cannot be maintained now, if there is one.
CREATE OR REPLACE FUNCTION trellis.require_running(view_id integer) RETURNS trellis.view
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
BEGIN
  IF v.detached OR v.error IS NOT NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = v.name || ' is ' || coalesce('stopped: ' || v.error, 'detached'),
      HINT = CASE WHEN v.detached THEN 'Run its install.sql.' ELSE 'Remove the cause, then resume or rebuild it.' END;
  END IF;
  RETURN v;
END $$;

-- One attempt at a release or a repair. Returns false if it should be tried again.
-- It confines what it runs as trellis.step does.
CREATE OR REPLACE FUNCTION trellis.try_mending(view_id integer, repair boolean, relation regclass, key jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 AS $$
DECLARE
  v constant trellis.view := trellis.require_running(view_id);
BEGIN
  PERFORM trellis.make_room(v);
  IF NOT v.built THEN
    IF trellis.build_lower(v) = 'paused' THEN
      RAISE object_not_in_prerequisite_state USING
        MESSAGE = v.name || ' cannot be built, as a view that it reads is unbuilt and paused or stopped';
    END IF;
    RETURN false;
  END IF;
  PERFORM trellis.lock_view(v.id, exclusive => repair OR NOT trellis.is_parallel(v), wait => true);
  IF v IS DISTINCT FROM trellis.require_running(view_id) THEN
    RETURN false;
  END IF;
  BEGIN
    IF repair THEN
      PERFORM trellis.repair_view(v);
    ELSE
      PERFORM trellis.release_held(v, relation, key);
    END IF;
  EXCEPTION WHEN SQLSTATE 'TR003' THEN
    -- A build does all that either would.
    PERFORM trellis.lock_view(v.id, exclusive => true, wait => true);
    PERFORM trellis.mark_costly(v.id, SQLERRM);
    PERFORM trellis.build(v);
  END;
  SET CONSTRAINTS ALL IMMEDIATE;
  RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
  RETURN false;
END $$;

CREATE OR REPLACE PROCEDURE trellis.mend(view regclass, repair boolean, source regclass, key jsonb)
LANGUAGE plpgsql AS $$
DECLARE
  view_id constant integer := (trellis.find_view(view)).id;
BEGIN
  LOOP
    CALL trellis.catch_up(view_id, even_paused => true);
    EXIT WHEN trellis.try_mending(view_id, repair, source, key);
    CALL trellis.next_transaction();
    PERFORM pg_catalog.pg_sleep(0.05);
  END LOOP;
  CALL trellis.next_transaction();
  PERFORM trellis.warn(view_id);
END $$;

-- Brings the view up to date, then releases one held key, or all. A row that still fails is held again.
CREATE OR REPLACE PROCEDURE trellis.release(view regclass, source regclass DEFAULT NULL, key jsonb DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
  IF source IS NULL AND key IS NOT NULL THEN
    RAISE invalid_parameter_value USING MESSAGE = 'a key needs its source table';
  END IF;
  CALL trellis.begin_command('release');
  CALL trellis.mend(view, false, source, key);
END $$;

-- Corrects the cells that differ from the sources, and what follows from them.
CREATE OR REPLACE PROCEDURE trellis.repair(view regclass)
LANGUAGE plpgsql AS $$
BEGIN
  CALL trellis.begin_command('repair');
  CALL trellis.mend(view, true, NULL, NULL);
END $$;
$file$;

EXECUTE $file$
-- trellis.pause, trellis.resume and trellis.rebuild.

-- Changes a view's state between pages. Going on after an error starts from one segment, so that a bad row and its mending meet.
CREATE OR REPLACE FUNCTION trellis.set_state(view_id integer, command text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v trellis.view;
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  IF v.detached THEN
    PERFORM trellis.require_running(view_id);
  END IF;
  CASE command
  WHEN 'pause' THEN
    PERFORM trellis.mark_paused(view_id, true);
  WHEN 'rebuild' THEN
    PERFORM trellis.mark_unbuilt(view_id, 'asked for'), trellis.clear_error(view_id);
  WHEN 'resume' THEN
    PERFORM trellis.mark_paused(view_id, false), trellis.clear_error(view_id);
    PERFORM trellis.unseal(view_id);
    IF v.error IS NOT NULL AND EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND NOT drained) THEN
      PERFORM trellis.mark_unbuilt(view_id, 'later changes were applied before the ones that stopped it');
    END IF;
  ELSE
    RAISE invalid_parameter_value USING MESSAGE = format('%L is not pause, resume or rebuild', command);
  END CASE;
END $$;

CREATE OR REPLACE PROCEDURE trellis.change_state(view regclass, command text)
LANGUAGE plpgsql AS $$
BEGIN
  CALL trellis.begin_command(command);
  PERFORM trellis.adopt();
  PERFORM trellis.set_state((trellis.find_view(view)).id, command);
  CALL trellis.next_transaction();
END $$;

CREATE OR REPLACE PROCEDURE trellis.rebuild(view regclass)
LANGUAGE plpgsql AS $$
DECLARE
  view_id integer;
BEGIN
  CALL trellis.change_state(view, 'rebuild');
  view_id := (trellis.find_view(view)).id;
  CALL trellis.catch_up(view_id, even_paused => true);
  PERFORM trellis.require_running(view_id), trellis.warn(view_id);
END $$;

CREATE OR REPLACE PROCEDURE trellis.pause(view regclass)
LANGUAGE plpgsql AS $$ BEGIN CALL trellis.change_state(view, 'pause'); END $$;

CREATE OR REPLACE PROCEDURE trellis.resume(view regclass)
LANGUAGE plpgsql AS $$ BEGIN CALL trellis.change_state(view, 'resume'); END $$;
$file$;

EXECUTE $file$
-- The build and the switch that a migration runs once its install has committed.

-- The named views, and the maintained views that read them at any depth.
CREATE OR REPLACE FUNCTION trellis.views_from(names text[]) RETURNS integer[]
LANGUAGE sql STABLE
RETURN ARRAY(
  WITH RECURSIVE above (id) AS (
    SELECT id FROM trellis.view WHERE name = ANY (names)
    UNION
    SELECT s.view
    FROM above JOIN trellis.view AS v USING (id) JOIN trellis.capture AS c ON c.relation IN (v.target, v.successor)
      JOIN trellis.source AS s USING (stem))
  SELECT id FROM above);

-- Flyway holds its lock, or waits for it, in a transaction that stays open until its migrations have run.
-- That transaction reads no view, and a switch that waited for it would wait for itself. The lock's key is
-- the letters of "Flyway" plus a 32-bit hash, of which pg_locks shows the upper half as classid.
CREATE OR REPLACE FUNCTION trellis.flyway_sessions() RETURNS integer[]
LANGUAGE sql
RETURN ARRAY(
  SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND classid IN (18027, 18028)
  UNION
  SELECT pid FROM pg_stat_activity WHERE query ~ '^SELECT pg_try_advisory_xact_lock\(774[0-9]{11}\)$');

-- Whether another session is at work on the view's hidden objects, as a worker that has begun its build is.
CREATE OR REPLACE FUNCTION trellis.is_being_built(v trellis.view) RETURNS boolean
LANGUAGE sql
RETURN NOT v.built AND EXISTS (
  SELECT FROM pg_locks AS l JOIN pg_class AS c ON c.oid = l.relation JOIN pg_stat_activity AS a USING (pid)
  WHERE c.relnamespace = to_regnamespace(quote_ident(v.home)) AND a.datname = current_database() AND l.pid <> pg_backend_pid()
    AND coalesce(a.state, 'active') = 'active' AND cardinality(pg_blocking_pids(l.pid)) = 0);

-- Steps the first of the views that is not built and switched. Returns NULL if there is none, and otherwise
-- 'advanced', or 'building' while another session does the work, or 'busy'. Raises if out_of_patience and still busy.
CREATE OR REPLACE FUNCTION trellis.settle_step(names text[], out_of_patience boolean) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  ordered constant integer[] := trellis.chain();
  wanted constant integer[] := trellis.views_from(names);
  v trellis.view;
  outcome text;
BEGIN
  -- A view above that an operator has paused, or that is stopped, is no concern of this migration.
  SELECT * INTO v FROM trellis.view
  WHERE id = ANY (wanted) AND (NOT built OR successor IS NOT NULL) AND (name = ANY (names) OR (error IS NULL AND NOT paused AND NOT detached))
  ORDER BY array_position(ordered, id) LIMIT 1;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  PERFORM trellis.require_running(v.id);
  PERFORM set_config('trellis.not_awaited', trellis.flyway_sessions()::text, true);
  outcome := trellis.step(v.id, even_paused => true);
  IF outcome IN ('applied', 'advanced', 'audited', 'built', 'stopped') THEN
    RETURN 'advanced';
  ELSIF outcome = 'paused' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = v.name || ' cannot be built, as a view that it reads is paused or stopped',
      HINT = 'Resume that view, and run the migration again.';
  ELSIF trellis.is_being_built(v) THEN
    RETURN 'building';
  ELSIF out_of_patience THEN
    RAISE lock_not_available USING
      MESSAGE = format('the new version of %s is installed, but its %s still waits for other transactions',
        v.name, CASE WHEN v.built THEN 'switch' ELSE 'build' END),
      DETAIL = coalesce('It waits for process ' || (
        SELECT string_agg(DISTINCT pid::text, ', ') FROM pg_locks WHERE virtualtransaction = ANY (v.awaited)) || '.',
        'A table that it reads, or the view itself, is locked.'),
      HINT = 'Nothing is lost, and workers will finish it. Run the migration again when those transactions have ended.';
  END IF;
  RETURN 'busy';
END $$;

-- Builds these views and switches them to their new tables, with the views above them. It holds no writer.
-- Patience bounds the time spent waiting for other transactions, and not that of a build.
CREATE OR REPLACE PROCEDURE trellis.settle(views text[], patience interval DEFAULT '30 seconds')
LANGUAGE plpgsql AS $$
DECLARE
  waited interval := '0';
  began pg_catalog.timestamptz;
  outcome pg_catalog.text;
BEGIN
  BEGIN
    COMMIT;
  EXCEPTION WHEN invalid_transaction_termination THEN
    -- As in trellis.begin_command. A tool that wraps every migration in a transaction must still be able to run this one.
    IF SQLERRM OPERATOR(pg_catalog.=) trellis.commit_refusal() THEN
      RAISE WARNING 'the views are left for workers or a drain to build, as trellis.settle was called inside a transaction block';
      RETURN;
    END IF;
  END;
  LOOP
    CALL trellis.next_transaction();
    began := pg_catalog.clock_timestamp();
    outcome := trellis.settle_step(views, waited OPERATOR(pg_catalog.>=) patience);
    EXIT WHEN outcome IS NULL;
    CONTINUE WHEN outcome OPERATOR(pg_catalog.=) 'advanced';
    CALL trellis.next_transaction();
    PERFORM pg_catalog.pg_sleep(0.1);
    IF outcome OPERATOR(pg_catalog.=) 'busy' THEN
      waited := waited OPERATOR(pg_catalog.+) (pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) began);
    END IF;
  END LOOP;
END $$;
$file$;

CREATE OR REPLACE FUNCTION trellis.format_version() RETURNS integer LANGUAGE sql STABLE RETURN 2;
IF installed > 0 THEN
  PERFORM trellisc_upgrade.finish();
  DROP SCHEMA trellisc_upgrade CASCADE;
ELSE
  PERFORM trellis.make_private('trellis'), trellis.make_private('trellis_log');
END IF;
EXIT;

EXCEPTION
WHEN unique_violation OR duplicate_schema THEN
  -- Another first install may have come in between.
  IF installed > 0 OR NOT EXISTS (SELECT FROM pg_proc WHERE proname = 'format_version' AND pronamespace = to_regnamespace('trellis')) THEN
    RAISE;
  END IF;
WHEN lock_not_available OR deadlock_detected THEN
  IF installed = 0 THEN
    RAISE;
  ELSIF clock_timestamp() >= deadline THEN
    RAISE lock_not_available USING
      MESSAGE = 'could not upgrade the trellis schema: ' || SQLERRM,
      HINT = 'A build or a long transaction is using a view or one of its tables. Try again when it has ended.';
  END IF;
  attempt := attempt + 1;
  PERFORM pg_sleep(least(0.05 * attempt, 1));
END;
END LOOP;
PERFORM set_config('role', role, true), set_config('client_min_messages', messages, true), set_config('lock_timeout', lock_timeout, true),
  set_config('jit', jit, true), set_config('search_path', search_path, true);
END $trellis$;
