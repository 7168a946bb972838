-- The trellis schema, version 1. It is the same for all views; theirs follow it.
DO $trellis$
DECLARE
  installed integer := 0;
  search_path constant text := pg_catalog.current_setting('search_path');
  role constant text := pg_catalog.current_setting('role');
BEGIN
PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);
IF NOT pg_catalog.pg_has_role((SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname = 'trellis'), 'USAGE') THEN
  RAISE insufficient_privilege USING
    MESSAGE = 'the views of this database are maintained by role ' || (SELECT nspowner::regrole FROM pg_catalog.pg_namespace WHERE nspname = 'trellis'),
    HINT = 'Run this as that role. It must own the tables that the views read, or be a member of their owners.';
END IF;
IF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = 'format_version' AND pronamespace = pg_catalog.to_regnamespace('trellis')) THEN
  installed := trellis.format_version();
END IF;
IF installed >= 1 THEN
  RETURN;
END IF;
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'trellis' AND installed > 0;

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
$file$;

EXECUTE $file$
-- Small tools of the other routines.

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

-- Formats each name with pattern, and joins the results.
CREATE OR REPLACE FUNCTION trellis.each(names name[], pattern text, separator text DEFAULT '') RETURNS text
LANGUAGE sql STABLE
RETURN coalesce((SELECT string_agg(format(pattern, name), separator ORDER BY place)
                 FROM unnest(names) WITH ORDINALITY AS n (name, place)), '');

-- The quoted name of one of a view's hidden objects.
CREATE OR REPLACE FUNCTION trellis.hidden(v trellis.view, label name, suffix text) RETURNS text
LANGUAGE sql STABLE
RETURN format('%I.%I', v.home, label || '_' || suffix);

CREATE OR REPLACE FUNCTION trellis.find_view(target regclass) RETURNS trellis.view
LANGUAGE plpgsql STABLE AS $$
DECLARE
  found_view trellis.view;
BEGIN
  SELECT * INTO found_view FROM trellis.view AS v WHERE v.target OPERATOR(pg_catalog.=) find_view.target;
  IF NOT FOUND THEN
    RAISE undefined_object USING
      MESSAGE = pg_catalog.format('%s is not a maintained view', target),
      HINT = 'trellis.status lists the maintained views.';
  END IF;
  RETURN found_view;
END $$;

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

-- How to answer an error: transient ones are retried, structural ones stop the
-- view, and any other is blamed on a row.
CREATE OR REPLACE FUNCTION trellis.failure(code text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
  WHEN left(code, 2) IN ('08', '25', '40', '53', '57', '58', '72') OR code IN ('55P03', '55006') THEN 'transient'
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

CREATE OR REPLACE FUNCTION trellis.new_batch(v trellis.view, kind text, sources name[]) RETURNS trellis.batch
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  batch trellis.batch;
BEGIN
  batch.view := v.id;
  batch.kind := kind;
  batch.sources := sources;
  batch.concurrent := false;
  batch.small := false;
  batch.page_bytes := v.page_bytes;
  RETURN batch;
END $$;

CREATE OR REPLACE FUNCTION trellis.apply(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('SELECT %I.apply($1)', v.home) USING batch;
END $$;

-- Without wait it returns false at once when the row is taken. FOR SHARE passes a waiting FOR UPDATE,
-- which overlapping pages would therefore starve, so both first queue on an advisory lock, which is fair.
CREATE OR REPLACE FUNCTION trellis.take_lock_row(view_id integer, exclusive boolean, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  queue constant integer := 'trellis.lock_row'::regclass::oid;
BEGIN
  IF exclusive THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR UPDATE SKIP LOCKED;
    IF wait AND NOT FOUND THEN
      PERFORM pg_advisory_xact_lock(queue, view_id);
      PERFORM FROM trellis.lock_row WHERE view = view_id FOR UPDATE;
    END IF;
  ELSIF wait THEN
    PERFORM pg_advisory_xact_lock_shared(queue, view_id);
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE;
  ELSIF pg_try_advisory_xact_lock_shared(queue, view_id) THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE SKIP LOCKED;
  END IF;
  RETURN FOUND;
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

-- Locks what a reader of the sources needs. Waiting for one source while holding
-- another would deadlock a user's TRUNCATE of both, so this fails instead. The lock
-- on the logs keeps their slots from being retired under the reader's snapshot.
CREATE OR REPLACE FUNCTION trellis.lock_sources(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('LOCK %s, trellis_log.%I IN ACCESS SHARE MODE NOWAIT',
      trellis.hidden(v, s.label, 'source'), s.stem || '_log');
  END LOOP;
END $$;

-- Has the next page build the view, or raises lock_not_available while one is running.
CREATE OR REPLACE FUNCTION trellis.require_build(view_id integer, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  UPDATE trellis.view SET built = false, build_reason = reason WHERE id = view_id;
END $$;

CREATE OR REPLACE FUNCTION trellis.role_name(role oid) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END;

-- Takes away every right on a relation, routine or schema but its owner's, whatever the default privileges gave.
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

-- Does so for a schema and its objects, or for those whose names have a prefix.
CREATE OR REPLACE FUNCTION trellis.make_private(schema name, prefix text DEFAULT '') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  namespace oid := to_regnamespace(quote_ident(schema));
BEGIN
  PERFORM trellis.revoke_all('SCHEMA', quote_ident(schema), nspacl, nspowner)
  FROM pg_namespace WHERE oid = namespace AND prefix = '';
  PERFORM trellis.revoke_all('TABLE', oid::regclass::text, relacl, relowner)
  FROM pg_class WHERE relnamespace = namespace AND relacl IS NOT NULL AND starts_with(relname, prefix);
  PERFORM trellis.revoke_all('ROUTINE', oid::regprocedure::text, coalesce(proacl, acldefault('f', proowner)), proowner)
  FROM pg_proc WHERE pronamespace = namespace AND starts_with(proname, prefix);
END $$;
$file$;

EXECUTE $file$
-- Capture. The views that read a table share one set of triggers and one log, so
-- these are put together at install from the columns that the views' anchors read.
-- For a table orders, trellis_log holds:
--
--   orders_anchor         a plain view of the columns logged, which the triggers depend on
--   orders_log            the parent of the slots orders_log_0, _1 and _2
--   orders_slot           a sequence that says which slot writers use; 3 once they have abandoned the log
--   orders_insert() ...   the trigger functions
--   orders_probe()        how many images the log has between two snapshots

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

-- Whether the columns still have these names, and the table no children. It is marked
-- IMMUTABLE so that a trigger function asks once per plan: a plan that holds a table's
-- OID as a constant is thrown away when that table is altered.
CREATE OR REPLACE FUNCTION trellis.is_unaltered(relation oid, attnums smallint[], names text[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN NOT trellis.has_children(relation) AND NOT EXISTS (
    SELECT FROM unnest(attnums, names) AS c (attnum, name)
    WHERE trellis.column_name(relation, c.attnum) IS DISTINCT FROM c.name);
END $$;

-- Reading a sequence locks it until the transaction ends. The log is locked first, as it is by whatever drops both.
CREATE OR REPLACE FUNCTION trellis.active_slot(stem name) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  log constant text := format('trellis_log.%I', stem || '_log');
BEGIN
  IF to_regclass(log) IS NOT NULL THEN
    EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', log);
  END IF;
  RETURN coalesce(pg_sequence_last_value(to_regclass(format('trellis_log.%I', stem || '_slot'))), 0);
END $$;

CREATE OR REPLACE FUNCTION trellis.is_abandoned(stem name) RETURNS boolean
LANGUAGE sql
RETURN trellis.active_slot(stem) = 3;

-- Whether this transaction may point writers at another slot.
CREATE OR REPLACE FUNCTION trellis.try_lock_slots(stem name) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RETURN pg_try_advisory_xact_lock('trellis.capture'::regclass::oid::integer, hashtext(stem));
END $$;

-- Has writers stop logging once the active slot is twice as large as any view allows, which
-- workers would have prevented. A sequence is not rolled back, so the audit is sure to learn of it.
CREATE OR REPLACE FUNCTION trellis.abandon_if_neglected(log_stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  bytes constant bigint := pg_table_size(to_regclass(format('trellis_log.%I', log_stem || '_log_' || trellis.active_slot(log_stem))));
BEGIN
  IF bytes < 8 * 1024 * 1024 THEN
    RETURN;
  END IF;
  IF bytes / 2 > (SELECT max(v.max_log_bytes) FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE s.stem = log_stem) THEN
    IF trellis.try_lock_slots(log_stem) THEN
      PERFORM setval(format('trellis_log.%I', log_stem || '_slot'), 3);
    END IF;
  END IF;
END $$;

-- Marks a table or a leaf as emptied, then logs whatever it holds: another
-- TRUNCATE trigger may have put rows back, and a new leaf may come with some.
CREATE OR REPLACE FUNCTION trellis.log_restart(stem name, relation regclass, leaf oid) RETURNS void
LANGUAGE plpgsql SET row_security = off AS $$
BEGIN
  INSERT INTO trellis.marker (stem, leaf) VALUES (stem, leaf);
  IF pg_relation_size(relation) = 0 THEN
    RETURN;
  END IF;
  BEGIN
    EXECUTE trellis.log_statement(stem, trellis.active_slot(stem),
      ARRAY[['1', 'r', format(' FROM ONLY %s AS r', relation)]], 'r.tableoid');
  EXCEPTION WHEN OTHERS THEN
    INSERT INTO trellis.marker (stem, gap) VALUES (stem, format('%s could not be read: %s', relation, SQLERRM));
  END;
END $$;

-- Makes or replaces the trigger functions, with the columns' present names. A plan
-- is kept from the first statement, so with JIT one huge write would slow all later ones.
CREATE OR REPLACE FUNCTION trellis.write_capture_functions(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  event text;
  body text;
  owner regrole;
BEGIN
  FOR event, body IN
    SELECT name, trellis.capture_body(c.stem, name) FROM unnest('{insert,update,delete,row}'::text[]) AS name
    UNION ALL
    -- A leaf's trigger has an argument, and outlives the leaf's DETACH until the next audit.
    SELECT 'truncate', format($body$
BEGIN
  IF TG_NARGS = 0 THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, 0);
  ELSIF trellis.anchored_table(%2$L) IN (SELECT relid FROM pg_partition_ancestors(TG_RELID)) THEN
    PERFORM trellis.log_restart(%1$L, TG_RELID, TG_RELID);
  END IF;
  RETURN NULL;
END$body$, c.stem, format('trellis_log.%I', c.stem || '_anchor'))
  LOOP
    EXECUTE format(
      'CREATE OR REPLACE FUNCTION trellis_log.%I() RETURNS trigger LANGUAGE plpgsql '
      'SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS %L',
      c.stem || '_' || event, body);
  END LOOP;
  PERFORM trellis.make_private('trellis_log', c.stem || '_');
  -- Whoever adds a partition gives it a copy of the row trigger, and needs this right to.
  FOR owner IN SELECT relowner FROM pg_class WHERE oid = c.relation AND relkind = 'p' LOOP
    EXECUTE format('GRANT EXECUTE ON FUNCTION trellis_log.%I TO %s', c.stem || '_row', owner);
  END LOOP;
  UPDATE trellis.capture
  SET functions = trellis.function_state(c), columns = trellis.column_state(c), column_versions = trellis.column_versions(c)
  WHERE stem = c.stem;
END $$;

-- Makes one trigger. Its WHEN clause ties it to the anchor, so that DROP … CASCADE takes it along.
CREATE OR REPLACE FUNCTION trellis.create_trigger(
  stem name, relation regclass, event text, timing text, options text, mode text,
  condition text DEFAULT '', argument text DEFAULT ''
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  name constant name := 'trellis_' || stem || '_' || event;
BEGIN
  EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s WHEN (NULL::trellis_log.%I[] IS NULL%s) '
                 'EXECUTE FUNCTION trellis_log.%I(%s)',
    name, timing, relation, options, stem || '_anchor', condition, stem || '_' || event, argument);
  EXECUTE format('ALTER TABLE %s ENABLE %s TRIGGER %I', relation, mode, name);
END $$;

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

CREATE OR REPLACE FUNCTION trellis.watch_leaf(stem name, leaf regclass) RETURNS void
LANGUAGE sql
RETURN trellis.create_trigger(stem, leaf, 'truncate', 'TRUNCATE', '', 'ALWAYS', argument => 'leaf');

-- Statement triggers are the cheapest, but miss writes that go through a parent
-- or straight to a partition, and rows that a subscription applies. Those take
-- the row trigger. Exactly one of the two kinds fires for any write.
CREATE OR REPLACE FUNCTION trellis.create_triggers(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  partitioned constant boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = c.relation);
  known_leaves constant oid[] := trellis.leaves(c.relation);
BEGIN
  IF partitioned OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.relation) THEN
    PERFORM trellis.create_trigger(c.stem, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'ALWAYS');
  ELSE
    PERFORM trellis.create_trigger(c.stem, c.relation, 'insert', 'INSERT', 'REFERENCING NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c.stem, c.relation, 'update', 'UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows', '');
    PERFORM trellis.create_trigger(c.stem, c.relation, 'delete', 'DELETE', 'REFERENCING OLD TABLE old_rows', '');
    PERFORM trellis.create_trigger(c.stem, c.relation, 'row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'REPLICA',
      condition => ' AND current_setting(''session_replication_role'') = ''replica''');
  END IF;
  IF partitioned THEN
    PERFORM trellis.watch_leaf(c.stem, leaf) FROM unnest(known_leaves) AS leaf;
  ELSE
    PERFORM trellis.create_trigger(c.stem, c.relation, 'truncate', 'TRUNCATE', '', 'ALWAYS');
  END IF;
  UPDATE trellis.capture
  SET leaves = known_leaves, leaf_states = trellis.leaf_states(c), triggers = trellis.trigger_state(c.stem, c.relation)
  WHERE stem = c.stem;
  INSERT INTO trellis.survivor VALUES (c.stem) ON CONFLICT DO NOTHING;
END $$;
$file$;

EXECUTE $file$
-- The statements by which trigger functions append to a log. A row of the log is
-- one image, or a pack: up to 1,000 images of one sign, with an array per column.
-- A pack costs a writer a fraction of the heap rows and index entries that it replaces.

CREATE OR REPLACE FUNCTION trellis.pack_column(logged name) RETURNS name
LANGUAGE sql IMMUTABLE
RETURN 'p' || substr(logged, 2);

-- Formats each logged column with pattern, and joins the results. %1 is the column's
-- name in the log, %2 its present name in the table, and %3 the name of its array.
CREATE OR REPLACE FUNCTION trellis.each_logged(stem name, pattern text, leaf_pattern text DEFAULT '') RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
BEGIN
  RETURN coalesce((
    SELECT string_agg(format(CASE WHEN attnum < 0 THEN leaf_pattern ELSE pattern END,
                             name, trellis.column_name(relation, attnum), trellis.pack_column(name)), '' ORDER BY place)
    FROM trellis.anchored(anchor)), '');
END $$;

-- The statement that appends images to a slot. Each image is a sign, the name of
-- a row and an optional FROM clause; leaf is the expression for the row's partition.
CREATE OR REPLACE FUNCTION trellis.log_statement(stem name, slot bigint, images text[], leaf text DEFAULT 'TG_RELID') RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  selects text[];
  image text[];
BEGIN
  IF trellis.anchored_table(format('trellis_log.%I', stem || '_anchor')::regclass) IS NULL THEN
    RAISE undefined_object USING MESSAGE = 'capture was set up after this transaction took its snapshot';
  END IF;
  FOREACH image SLICE 1 IN ARRAY images LOOP
    selects := selects || format('(SELECT pg_current_xact_id(), pg_current_wal_insert_lsn(), statement_timestamp(), %s%s%s)',
      image[1], trellis.each_logged(stem, ', ' || image[2] || '.%2$I', ', ' || leaf), image[3]);
  END LOOP;
  RETURN format('INSERT INTO trellis_log.%I (_xid, _position, _logged_at, _n%s) %s',
    stem || '_log_' || slot, trellis.each_logged(stem, ', %I', ', %I'), array_to_string(selects, ' UNION ALL '));
END $$;

-- The statement that appends the rows of a transition table after the first few, in
-- packs. Wide rows go singly, so that no array comes near the limit on a value's size.
-- A compressed value is wide, as an array would hold it in full.
CREATE OR REPLACE FUNCTION trellis.pack_statement(stem name, slot bigint, sign text, transition text, skipped integer) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
  wide constant text := (
    SELECT string_agg(format('pg_column_size(r.%1$I) > 256 OR pg_column_compression(r.%1$I) IS NOT NULL', attname), ' OR ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = anchor AND attlen < 0);
BEGIN
  RETURN format(
    CASE WHEN wide IS NOT NULL THEN $sql$WITH wide AS (
          INSERT INTO %1$s (_xid, _position, _logged_at, _n%3$s) SELECT %2$s%3$s FROM (SELECT %6$s FROM %7$s) AS r WHERE %8$s)
        $sql$ ELSE '' END || $sql$INSERT INTO %1$s (_xid, _position, _logged_at, _n, _packed%4$s) SELECT %2$s, count(*)%5$s
        FROM (SELECT row_number() OVER (ROWS CURRENT ROW) / 1000 AS pack, %6$s FROM %7$s) AS r
        WHERE (%8$s) IS NOT TRUE GROUP BY pack$sql$,
    format('trellis_log.%I', stem || '_log_' || slot),
    'pg_current_xact_id(), pg_current_wal_insert_lsn(), statement_timestamp(), ' || sign,
    trellis.each_logged(stem, ', %I'), trellis.each_logged(stem, ', %3$I'), trellis.each_logged(stem, ', array_agg(%I)'),
    'true' || trellis.each_logged(stem, ', r.%2$I AS %1$I'), format('%s AS r OFFSET %s', transition, skipped), coalesce(wide, 'false'));
END $$;

-- The statements that append whole transition tables, each given with its sign.
CREATE OR REPLACE FUNCTION trellis.append_transitions(stem name, slot bigint, transitions text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  singly constant integer := 16;
  packable constant boolean := NOT EXISTS (
    SELECT FROM trellis.anchored(format('trellis_log.%I', stem || '_anchor')::regclass) AS a
    WHERE NOT trellis.has_pack_column(stem, a.name));
  transition text[];
  images text[];
  packs text[];
BEGIN
  FOREACH transition SLICE 1 IN ARRAY transitions LOOP
    images := images || ARRAY[[transition[1], 'r', format(' FROM %s AS r', transition[2]) || CASE WHEN packable THEN ' LIMIT ' || singly ELSE '' END]];
    packs := packs || trellis.pack_statement(stem, slot, transition[1], transition[2], singly);
  END LOOP;
  RETURN format(CASE WHEN NOT packable THEN '%s;' ELSE $sql$%s;
      GET DIAGNOSTICS logged = ROW_COUNT;
      IF logged = %s THEN
        %s;
      END IF;$sql$ END,
    trellis.log_statement(stem, slot, images), singly * cardinality(packs), array_to_string(packs, E';\n        '));
END $$;

CREATE OR REPLACE FUNCTION trellis.has_pack_column(stem name, logged name) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM pg_attribute WHERE attrelid = format('trellis_log.%I', stem || '_log')::regclass AND attname = trellis.pack_column(logged));

-- The statements that append what one event changed. An old and a new image that are
-- the same bit for bit cancel, whichever rows they belong to. Pairing them off costs
-- a join, so a statement does so only if its first pair is such a one.
CREATE OR REPLACE FUNCTION trellis.append_event(stem name, slot bigint, event text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE event
  WHEN 'insert' THEN trellis.append_transitions(stem, slot, '{{1,new_rows}}')
  WHEN 'delete' THEN trellis.append_transitions(stem, slot, '{{-1,old_rows}}')
  WHEN 'update' THEN format($sql$IF EXISTS (SELECT FROM (SELECT %1$s FROM old_rows AS r LIMIT 1) AS o, (SELECT %1$s FROM new_rows AS r LIMIT 1) AS n WHERE %2$s) THEN
      IF EXISTS (SELECT FROM old_rows OFFSET 1) THEN
        WITH pairs AS (
          SELECT %3$s FROM (SELECT row_number() OVER () AS place, %1$s FROM old_rows AS r) AS o
            FULL JOIN (SELECT row_number() OVER () AS place, %1$s FROM new_rows AS r) AS n USING (place)
          WHERE NOT (%2$s))
        INSERT INTO trellis_log.%4$I (_xid, _position, _logged_at, _n%5$s)
        SELECT pg_current_xact_id(), pg_current_wal_insert_lsn(), statement_timestamp(), image.*
        FROM pairs, LATERAL (VALUES (-1%6$s), (1%5$s)) AS image;
      END IF;
    ELSE
      %7$s
    END IF;$sql$,
    'true' || trellis.each_logged(stem, ', r.%2$I AS %1$I'),
    'true' || trellis.each_logged(stem, ' AND record_image_eq(ROW(o.%1$I), ROW(n.%1$I))'),
    'true' || trellis.each_logged(stem, ', o.%1$I AS %3$I, n.%1$I'),
    stem || '_log_' || slot, trellis.each_logged(stem, ', %I'), trellis.each_logged(stem, ', %3$I'),
    trellis.append_transitions(stem, slot, '{{-1,old_rows},{1,new_rows}}'))
  WHEN 'row' THEN format($sql$IF TG_OP = 'INSERT' THEN
      %s;
    ELSIF TG_OP = 'DELETE' THEN
      %s;
    ELSIF NOT (true%s) THEN
      %s;
    END IF;$sql$,
    trellis.log_statement(stem, slot, '{{1,NEW,""}}'), trellis.log_statement(stem, slot, '{{-1,OLD,""}}'),
    trellis.each_logged(stem, ' AND record_image_eq(ROW(OLD.%2$I), ROW(NEW.%2$I))'),
    trellis.log_statement(stem, slot, '{{-1,OLD,""},{1,NEW,""}}'))
END;

-- The statement that a trigger runs once a column has been renamed, with OLD, NEW and TG_RELID as its parameters.
CREATE OR REPLACE FUNCTION trellis.renamed_statement(stem name, level text, operation text) RETURNS text
LANGUAGE sql
RETURN trellis.log_statement(stem, trellis.active_slot(stem),
  (CASE level WHEN 'ROW' THEN ARRAY[['-1', '($1)', ''], ['1', '($2)', '']]
              ELSE ARRAY[['-1', 'r', ' FROM old_rows AS r'], ['1', 'r', ' FROM new_rows AS r']] END
  )[CASE operation WHEN 'INSERT' THEN 2 ELSE 1 END : CASE operation WHEN 'DELETE' THEN 1 ELSE 2 END],
  leaf => '$3');

-- The body of a trigger function: static statements for each slot, and a dynamic one
-- for when the table has been altered since. It never fails a write: what it cannot
-- log it marks as a gap.
CREATE OR REPLACE FUNCTION trellis.capture_body(stem name, event text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
BEGIN
  RETURN format($body$
DECLARE
  slot constant bigint := CASE WHEN trellis.is_unaltered(%L::oid, %L, %L) THEN pg_sequence_last_value(%L) END;
  started constant pg_lsn := pg_current_wal_insert_lsn();
  logged bigint;
BEGIN
  IF slot = 0 THEN
    %s
  ELSIF slot = 1 THEN
    %s
  ELSIF slot = 2 THEN
    %s
  ELSIF NOT trellis.is_abandoned(%8$L) THEN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'INSERT' AND trellis.has_children(TG_RELID) THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%8$L, TG_RELID::regclass || ' was written together with its inheritance children');
    END IF;
    BEGIN
      EXECUTE trellis.renamed_statement(%8$L, TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%8$L, 'a change could not be logged: ' || SQLERRM);
    END;
  END IF;
  -- About once in 256 kB logged, whatever the size of a statement or a row.
  IF div(started - '0/0'::pg_lsn, 262144) <> div(pg_current_wal_insert_lsn() - '0/0'::pg_lsn, 262144) THEN
    PERFORM trellis.abandon_if_neglected(%8$L);
  END IF;
  RETURN NULL;
END$body$,
    trellis.anchored_table(anchor)::oid,
    ARRAY(SELECT attnum FROM trellis.anchored(anchor) ORDER BY place),
    ARRAY(SELECT trellis.column_name(relation, attnum) FROM trellis.anchored(anchor) ORDER BY place),
    format('trellis_log.%I', stem || '_slot'),
    trellis.append_event(stem, 0, event), trellis.append_event(stem, 1, event), trellis.append_event(stem, 2, event), stem);
END $$;
$file$;

EXECUTE $file$
-- Logs: their making, and the columns they hold.

-- A column's type without domains and modifiers, and its collation. When packed, the array of that, if there is one.
CREATE OR REPLACE FUNCTION trellis.bare_type(relation regclass, attnum smallint, packed boolean DEFAULT false) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE chain (type, collated) AS (
    SELECT a.atttypid, a.attcollation FROM pg_attribute AS a WHERE a.attrelid = relation AND a.attnum = bare_type.attnum
    UNION ALL
    SELECT t.typbasetype, collated FROM chain JOIN pg_type AS t ON t.oid = type WHERE t.typtype = 'd')
  SELECT format_type(CASE WHEN NOT packed THEN type WHEN t.typelem = 0 THEN nullif(t.typarray, 0) END, -1)
    || CASE WHEN collated <> t.typcollation THEN ' COLLATE ' || collated::regcollation ELSE '' END
  FROM chain JOIN pg_type AS t ON t.oid = type
  WHERE t.typtype <> 'd';
END;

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
  PERFORM setval(format('trellis_log.%I', c.stem || '_slot'), 0);
  INSERT INTO trellis.capture (stem, relation) VALUES (c.stem, relation) RETURNING * INTO c;
  RETURN c;
END $$;

CREATE OR REPLACE FUNCTION trellis.create_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  log constant name := stem || '_log';
  slots constant name[] := ARRAY[log || '_0', log || '_1', log || '_2'];
  slot name;
BEGIN
  EXECUTE format('CREATE SEQUENCE trellis_log.%I MINVALUE 0 MAXVALUE 3', stem || '_slot');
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

-- Adds a column to a log, and its array for packs unless the type has none or the log is very wide.
CREATE OR REPLACE FUNCTION trellis.add_log_column(log regclass, relation regclass, attnum smallint) RETURNS name
LANGUAGE plpgsql AS $$
DECLARE
  place constant integer := (SELECT relnatts + 1 FROM pg_class WHERE oid = log);
  added constant name := 'c' || place || '_' || trellis.column_name(relation, attnum);
  packed constant text := trellis.bare_type(relation, attnum, packed => true);
BEGIN
  EXECUTE format('ALTER TABLE %s ADD %I %s', log, added, trellis.bare_type(relation, attnum));
  IF packed IS NOT NULL AND place < 200 THEN
    EXECUTE format('ALTER TABLE %1$s ADD %2$I %3$s; ALTER TABLE %1$s ALTER %2$I SET STORAGE EXTERNAL', log, trellis.pack_column(added), packed);
  END IF;
  RETURN added;
END $$;

CREATE OR REPLACE FUNCTION trellis.drop_capture(stem name) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
  EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', stem || '_anchor');
  EXECUTE format('DROP FUNCTION IF EXISTS %s CASCADE',
    trellis.each('{insert,update,delete,row,truncate,probe}', 'trellis_log.' || stem || '_%s', ', '));
  EXECUTE format('DROP TABLE IF EXISTS trellis_log.%I CASCADE', stem || '_log');
  EXECUTE format('DROP SEQUENCE IF EXISTS trellis_log.%I', stem || '_slot');
  DELETE FROM trellis.marker WHERE marker.stem = drop_capture.stem;
  DELETE FROM trellis.survivor WHERE survivor.stem = drop_capture.stem;
  DELETE FROM trellis.capture WHERE capture.stem = drop_capture.stem;
END $$;

-- The anchors of the views that read a captured table, but for any that has been dropped.
CREATE OR REPLACE FUNCTION trellis.readers(stem name) RETURNS TABLE (view integer, label name, anchor regclass)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT v.id, s.label, anchor
  FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view, to_regclass(trellis.hidden(v, s.label, 'source')) AS anchor
  WHERE s.stem = readers.stem AND anchor IS NOT NULL;
END;

-- Makes a log hold the columns that its readers need, and makes the anchor and the
-- triggers anew. The caller holds the locks of trellis.lock_captures, so no
-- transaction that has written the table is open.
CREATE OR REPLACE FUNCTION trellis.sync_capture(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  log constant regclass := format('trellis_log.%I', c.stem || '_log');
  anchor constant text := format('trellis_log.%I', c.stem || '_anchor');
  intact constant boolean := trellis.is_intact(c) AND c.leaf_states = trellis.leaf_states(c);
  wanted record;
  kept name[] := '{}';
  items text[] := '{}';
BEGIN
  c.relation := (SELECT trellis.anchored_table(r.anchor) FROM trellis.readers(c.stem) AS r LIMIT 1);
  IF c.relation IS NULL THEN
    PERFORM trellis.drop_capture(c.stem);
    RETURN;
  END IF;
  FOR wanted IN
    SELECT needed.attnum, logged.name, trellis.column_name(c.relation, needed.attnum) AS source_name
    FROM (SELECT DISTINCT a.attnum FROM trellis.readers(c.stem) AS r, trellis.anchored(r.anchor) AS a) AS needed
      LEFT JOIN trellis.anchored(to_regclass(anchor)) AS logged ON logged.attnum = needed.attnum AND logged.relation = c.relation
    ORDER BY needed.attnum
  LOOP
    IF wanted.name IS NULL THEN
      wanted.name := trellis.add_log_column(log, c.relation, wanted.attnum);
    END IF;
    kept := kept || wanted.name || trellis.pack_column(wanted.name);
    items := items || format('%I AS %I', wanted.source_name, wanted.name);
  END LOOP;
  EXECUTE format('DROP VIEW IF EXISTS %s CASCADE', anchor);
  EXECUTE format('CREATE VIEW %s AS SELECT %s FROM %s', anchor, array_to_string(items, ', '), c.relation);
  UPDATE trellis.capture SET relation = c.relation WHERE stem = c.stem;
  PERFORM trellis.connect_log(r.view, r.label) FROM trellis.readers(c.stem) AS r;
  FOR wanted IN SELECT attname FROM pg_attribute WHERE attrelid = log AND attnum > 5 AND NOT attisdropped AND attname <> ALL (kept) LOOP
    EXECUTE format('ALTER TABLE %s DROP %I CASCADE', log, wanted.attname);
  END LOOP;

  IF NOT intact THEN
    -- After a restore the log's transaction ids may be another cluster's.
    EXECUTE format('TRUNCATE %s', log);
    DELETE FROM trellis.marker WHERE stem = c.stem;
    UPDATE trellis.view
    SET built = false, build_reason = format(
      CASE WHEN trellis.is_abandoned(c.stem) THEN 'nothing drained the log of %s, so writers gave it up' ELSE 'the capture of %s was interrupted' END,
      c.relation)
    WHERE built AND id IN (SELECT view FROM trellis.source WHERE stem = c.stem);
  END IF;
  IF trellis.is_abandoned(c.stem) THEN
    -- RESTART gives the sequence new storage, so that a rollback undoes the setval too.
    EXECUTE format('ALTER SEQUENCE trellis_log.%I RESTART', c.stem || '_slot');
    PERFORM setval(format('trellis_log.%I', c.stem || '_slot'), 0);
  END IF;
  PERFORM trellis.write_capture_functions(c);
  PERFORM trellis.create_triggers(c);
END $$;

CREATE OR REPLACE FUNCTION trellis.log_bytes(stem name) RETURNS bigint
LANGUAGE sql
RETURN (SELECT sum(pg_total_relation_size(to_regclass(format('trellis_log.%I', stem || '_log_' || slot))))
        FROM generate_series(0, 2) AS slot);
$file$;

EXECUTE $file$
-- How a view reads the images in a log.

-- The query for the images whose transactions lie between two snapshots, with the columns of a view's anchor.
-- Starting from xmax and the transactions that have finished since keeps it cheap beside an old open one.
CREATE OR REPLACE FUNCTION trellis.images_query(stem name, anchor regclass, since text, finished text, until text) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT format($sql$
      SELECT _xid, _position, _logged_at, _n%1$s
      FROM (
        SELECT _xid, _position, _logged_at, _n, generate_series(1, coalesce(_packed, 1))%2$s FROM trellis_log.%3$I
        WHERE (_xid >= pg_snapshot_xmax(%4$s) AND _xid < pg_snapshot_xmax(%6$s) OR _xid = ANY (%5$s)) AND pg_visible_in_snapshot(_xid, %6$s)
      ) AS unpacked$sql$,
    string_agg(format(CASE WHEN packed THEN ', coalesce(%1$I, %2$I) AS %3$I' ELSE ', %1$I AS %3$I' END, shared.name, pack, own.name), '' ORDER BY own.place),
    string_agg(format(CASE WHEN packed THEN ', %1$I, unnest(%2$I) AS %2$I' ELSE ', %1$I' END, shared.name, pack), '' ORDER BY own.place),
    stem || '_log', since, finished, until)
  FROM trellis.anchored(anchor) AS own
    JOIN trellis.anchored(format('trellis_log.%I', stem || '_anchor')::regclass) AS shared USING (attnum),
    trellis.pack_column(shared.name) AS pack, trellis.has_pack_column(stem, shared.name) AS packed;
END;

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

-- Makes the objects through which a view reads one source's log. For a source orders:
--
--   orders_changes(batch)  the rows that a batch applies: logged changes above the floor, or staged rows
--   orders_pending         the logged changes that are not applied yet
--   orders_applied         the rows that the cells stand for: the table, less what is pending or held
CREATE OR REPLACE FUNCTION trellis.connect_log(view_id integer, source_label name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  s constant trellis.source := (SELECT s FROM trellis.source AS s WHERE view = view_id AND label = source_label);
  anchor constant regclass := trellis.hidden(v, s.label, 'source');
  this_view constant text := format('(SELECT id FROM trellis.view WHERE home = %L)', v.home);
  columns constant text := trellis.each(s.columns, ', %I');
  net constant record := trellis.netting(s);
  progress constant text := format('FROM trellis.progress WHERE view = %s', this_view);
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION %s(trellis.batch) RETURNS SETOF %s LANGUAGE sql STABLE AS %L',
    trellis.hidden(v, s.label, 'changes'), trellis.hidden(v, s.label, 'staged'),
    format($sql$
      SELECT NULL::bigint, _n%s FROM (%s) AS l
      WHERE $1.kind = 'changes' AND %s
      UNION ALL
      SELECT * FROM %4$s WHERE $1.kind <> 'changes' AND _id BETWEEN $1.first_id AND $1.last_id
      UNION ALL
      SELECT * FROM %4$s WHERE $1.kind <> 'changes' AND ctid BETWEEN $1.first_place AND $1.last_place$sql$,
      columns, trellis.images_query(s.stem, anchor, '$1.since', '$1.finished', '$1.until'),
      format(CASE WHEN '_leaf' <> ALL (s.columns) THEN 'l._position >= (SELECT trellis.floor_of($1.view, %L))'
             -- The audit logs all of a leaf when it first sees it, and never sees one that came and went.
             ELSE 'l._leaf IN (SELECT unnest(leaves) FROM trellis.capture WHERE stem = %2$L) AND NOT EXISTS ('
                  'SELECT FROM trellis.floor AS f WHERE (f.view, f.source, f.leaf) = ($1.view, %1$L, l._leaf) AND l._position < f.position)'
             END, s.label, s.stem),
      trellis.hidden(v, s.label, 'staged')));

  EXECUTE format($sql$
    CREATE OR REPLACE VIEW %1$s AS
    SELECT _logged_at, _n%2$s FROM (%3$s) AS l
    WHERE NOT EXISTS (
      SELECT FROM trellis.segment AS g
      WHERE g.view = %4$s AND g.drained
        AND pg_visible_in_snapshot(l._xid, g.until) AND NOT pg_visible_in_snapshot(l._xid, g.since))$sql$,
    trellis.hidden(v, s.label, 'pending'), columns,
    trellis.images_query(s.stem, anchor, format('(SELECT drained %s)', progress),
      format('(SELECT trellis.finished(drained, pg_current_snapshot()) %s)::xid8[]', progress), '(SELECT pg_current_snapshot())'),
    this_view);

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
END $$;

CREATE OR REPLACE FUNCTION trellis.floor_of(view_id integer, source_label name) RETURNS pg_lsn
LANGUAGE plpgsql STABLE PARALLEL SAFE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN coalesce((SELECT position FROM trellis.floor WHERE (view, source, leaf) = (view_id, source_label, 0)), '0/0');
END $$;
$file$;

EXECUTE $file$
-- How pages are planned. Planning would be most of a small page's time, so it uses
-- plans that are kept. Those are made for a few rows and for the tables' sizes at
-- the time, so a larger page plans each statement anew, and a table that grows is analyzed.

CREATE OR REPLACE FUNCTION trellis.few() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 100;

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
  IF deltas > 4 * trellis.few() THEN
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
$file$;

EXECUTE $file$
-- Seals, segments and pages.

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

CREATE OR REPLACE FUNCTION trellis.markers(view_id integer, since pg_snapshot, until pg_snapshot)
RETURNS TABLE (source name, leaf oid, "position" pg_lsn, gap text, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT s.label, m.leaf, m.position, m.gap, m.logged_at
  FROM trellis.source AS s JOIN trellis.marker AS m USING (stem)
  WHERE s.view = view_id AND m.xid >= pg_snapshot_xmin(since)
    AND NOT pg_visible_in_snapshot(m.xid, since) AND pg_visible_in_snapshot(m.xid, until);
END;

CREATE OR REPLACE FUNCTION trellis.pending_markers(view_id integer) RETURNS TABLE (source name, logged_at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT m.source, m.logged_at
  FROM trellis.progress AS p,
    LATERAL (SELECT p.sealed, pg_current_snapshot() UNION ALL
             SELECT since, until FROM trellis.segment WHERE view = p.view AND NOT segment.drained) AS undrained (since, until),
    trellis.markers(p.view, undrained.since, undrained.until) AS m
  WHERE p.view = view_id;
END;

-- Whether the view has work that only a page running alone may do.
CREATE OR REPLACE FUNCTION trellis.has_repairs(view_id integer, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.request WHERE view = view_id AND pg_visible_in_snapshot(xid, cut))
    OR EXISTS (SELECT FROM trellis.source WHERE view = view_id AND (retry_at <= coalesce(as_of, clock_timestamp()) OR tried_at < as_of));
END $$;

-- Whether anything that cut sees is not applied yet, or the clock is earlier than as_of. Writes nothing.
CREATE OR REPLACE FUNCTION trellis.is_behind(v trellis.view, cut pg_snapshot, as_of timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
  p trellis.progress;
  s trellis.source;
BEGIN
  SELECT * INTO p FROM trellis.progress WHERE view = v.id;
  IF NOT v.built OR v.successor IS NOT NULL OR p.clock < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN
    RETURN true;
  END IF;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    IF trellis.has_changes(s.stem, p.sealed, cut) THEN
      RETURN true;
    END IF;
  END LOOP;
  RETURN EXISTS (SELECT FROM trellis.markers(v.id, p.sealed, cut))
    OR EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND NOT drained AND NOT trellis.covers(since, cut))
    OR trellis.has_repairs(v.id, cut, as_of);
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
  UPDATE trellis.progress SET drained = last.until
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
  SELECT sealed, pg_current_snapshot() INTO previous, present FROM trellis.progress WHERE view = view_id;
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

-- Applies the truncates between two snapshots: raises the floors, forgets the held
-- rows and takes every cell away, which refills what an outer join preserves.
-- The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.clear_truncated(v trellis.view, since pg_snapshot, until pg_snapshot) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  batch trellis.batch := trellis.new_batch(v, 'clear', NULL);
  cleared record;
BEGIN
  INSERT INTO trellis.floor AS f (view, source, leaf, position)
  SELECT v.id, source, leaf, max(position) FROM trellis.markers(v.id, since, until) GROUP BY source, leaf
  ON CONFLICT (view, source, leaf) DO UPDATE SET position = greatest(f.position, excluded.position);

  FOR cleared IN SELECT source, array_agg(DISTINCT leaf) AS leaves FROM trellis.markers(v.id, since, until) GROUP BY source LOOP
    batch.sources := batch.sources || cleared.source;
    batch.leaves := batch.leaves || cleared.leaves;
    EXECUTE format('DELETE FROM %s %s', trellis.hidden(v, cleared.source, 'held'),
      CASE WHEN 0 <> ALL (cleared.leaves) THEN 'WHERE _leaf = ANY ($1)' END) USING cleared.leaves;
  END LOOP;
  PERFORM trellis.count_held(v);
  PERFORM trellis.apply(v, batch);
  UPDATE trellis.view SET littered = true WHERE id = v.id AND NOT littered;
END $$;

-- Applies a batch of changes, or else finds the rows that fail and applies the rest.
CREATE OR REPLACE FUNCTION trellis.apply_or_isolate(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT trellis.writes_held_key(v, batch) THEN
    BEGIN
      PERFORM trellis.apply(v, batch);
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END IF;
  PERFORM trellis.isolate(v, batch, retry => 'written');
  IF batch.clock IS NOT NULL THEN
    batch.sources := '{}';
    PERFORM trellis.apply(v, batch);
  END IF;
END $$;

-- A page that holds the lock row FOR UPDATE. It applies the oldest segment, or with
-- none stored everything committed so far, so readers go from one snapshot to the next.
CREATE OR REPLACE FUNCTION trellis.exclusive_page(v trellis.view, as_of timestamptz) RETURNS text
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
  batch := trellis.changes_between(v, coalesce(oldest.since, p.drained), coalesce(oldest.until, pg_current_snapshot()));
  IF p.clock < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN
    batch.clock := greatest(clock_timestamp(), as_of);
  END IF;

  SELECT count(*) > 0, min(gap) INTO marked, lost FROM trellis.markers(v.id, batch.since, batch.until);
  IF lost IS NOT NULL THEN
    PERFORM trellis.require_build(v.id, lost);
    RETURN 'advanced';
  END IF;
  IF marked THEN
    PERFORM trellis.clear_truncated(v, batch.since, batch.until);
  END IF;
  PERFORM trellis.apply_or_isolate(v, batch), trellis.analyze_outgrown(v);

  IF oldest.id IS NOT NULL THEN
    UPDATE trellis.segment SET drained = true WHERE view = v.id AND id = oldest.id;
    RETURN 'advanced';
  END IF;
  UPDATE trellis.progress SET drained = batch.until, sealed = batch.until, clock = coalesce(batch.clock, clock)
  WHERE view = v.id;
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

-- A page that holds the lock row FOR SHARE, beside others. It claims a segment in
-- front of the first barrier, or seals one. It leaves bad rows to an exclusive page.
CREATE OR REPLACE FUNCTION trellis.concurrent_page(v trellis.view) RETURNS text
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
    EXCEPTION WHEN OTHERS THEN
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
  IF v.workers = 1 OR NOT v.concurrent OR NOT v.built OR v.successor IS NOT NULL THEN
    RETURN true;
  END IF;
  RETURN trellis.has_repairs(v.id, pg_current_snapshot(), as_of)
    OR coalesce((SELECT barrier FROM trellis.segment WHERE view = v.id AND NOT drained ORDER BY id LIMIT 1), false);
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

-- Fills the derived tables and the target from the cells of the sides that sources
-- feed. With read_sources it fills those first, and returns the snapshot it read.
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

-- The build for sources that hold a bad row: start from nothing, copy every source
-- and the snapshot in one statement, and apply the copies as changes.
CREATE OR REPLACE FUNCTION trellis.fill_carefully(v trellis.view) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
  s trellis.source;
  copies text[] := '{}';
  snapshot pg_snapshot;
BEGIN
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND source IS NOT NULL LOOP
    EXECUTE format('DELETE FROM %I.%I', v.home, side.cells);
  END LOOP;
  PERFORM trellis.fill(v, read_sources => false);
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    copies := copies || format('%I AS (INSERT INTO %s SELECT NULL, 1, * FROM %s)',
      s.label, trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'source'));
  END LOOP;
  EXECUTE format('WITH %s SELECT pg_current_snapshot()', array_to_string(copies, ', ')) INTO snapshot;
  PERFORM trellis.apply_staged(v, failed => true);
  RETURN snapshot;
END $$;

-- Fills every hidden table and the target from one snapshot of the sources, without
-- blocking writers. Readers keep the old rows until it commits. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.build(v trellis.view) RETURNS void
LANGUAGE plpgsql SET default_statistics_target = 10 AS $$
DECLARE
  snapshot pg_snapshot;
  side trellis.side;
BEGIN
  PERFORM trellis.lock_sources(v);
  PERFORM trellis.forget_history(v);
  UPDATE trellis.progress SET clock = greatest(clock, clock_timestamp()) WHERE view = v.id AND v.clock_tick IS NOT NULL;
  BEGIN
    snapshot := trellis.fill(v, read_sources => true);
  EXCEPTION WHEN OTHERS THEN
    IF trellis.failure(SQLSTATE) <> 'row' THEN
      RAISE;
    END IF;
    snapshot := trellis.fill_carefully(v);
  END;
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id LOOP
    EXECUTE format('ANALYZE (SKIP_LOCKED) %I.%I', v.home, side.cells);
  END LOOP;
  PERFORM trellis.note_new_leaves(v);
  UPDATE trellis.progress SET drained = snapshot, sealed = snapshot WHERE view = v.id;
  UPDATE trellis.view SET built = true, build_reason = NULL, littered = false WHERE id = v.id;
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

-- Brings the registry's count of held rows up to date.
CREATE OR REPLACE FUNCTION trellis.count_held(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('SELECT count(*), min(_retry_at), min(_tried_at) FILTER (WHERE _dependent) FROM %s', trellis.hidden(v, s.label, 'held'))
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
      INSERT INTO %2$s (_n, _error, _dependent%3$s) SELECT _n, $2, $3%3$s FROM bad$sql$,
      trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'held'), trellis.each(s.columns, ', %I'))
    USING staged_id, error, dependent;
    GET DIAGNOSTICS moved = ROW_COUNT;
    EXIT WHEN moved > 0;
  END LOOP;
  UPDATE trellis.source SET held = held + moved WHERE view = v.id AND label = s.label;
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
LANGUAGE plpgsql AS $$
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
EXCEPTION WHEN OTHERS THEN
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

-- The columns of a hidden table: all in order, those of its unique index, and its partials.
CREATE OR REPLACE FUNCTION trellis.layout(cells regclass, OUT columns name[], OUT identity name[], OUT partials name[])
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT array_agg(attname ORDER BY attnum),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnum = ANY (i.indkey)),
         array_agg(attname ORDER BY attnum) FILTER (WHERE attnotnull)
  FROM pg_attribute JOIN pg_index AS i ON i.indrelid = attrelid AND i.indisunique
  WHERE attrelid = cells AND attnum > 0;
END;

-- The condition that a column has one of these values, NULL included. Constants let an index find the rows.
-- An extension's type is compared as text, as its operators are not on the search path.
CREATE OR REPLACE FUNCTION trellis.among(name name, type regtype, items text[]) RETURNS text
LANGUAGE sql STABLE
RETURN '(' || concat_ws(' OR ',
  (SELECT format('%I::%s IN (', among.name, compared) || string_agg(format('%L::%s', item, compared), ', ') || ')'
   FROM unnest(items) AS item, pg_type AS t,
     format_type(CASE WHEN t.typtype = 'b' AND t.typnamespace <> 'pg_catalog'::regnamespace THEN 'text'::regtype ELSE type END, -1) AS compared
   WHERE item IS NOT NULL AND t.oid = type GROUP BY compared),
  CASE WHEN array_position(items, NULL) > 0 THEN format('%I IS NULL', name) END,
  -- An image cannot tell a JSON null from none.
  CASE WHEN array_position(items, NULL) > 0 AND type = 'jsonb'::regtype THEN format('%I::jsonb = ''null''', name) END) || ')';

-- A query for the condition that selects at least the rows of a relation, by some of its columns. NULL if it is empty.
CREATE OR REPLACE FUNCTION trellis.region_query(columns name[], relation text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT concat_ws('' AND '', ''true''%s) FROM %s AS r HAVING count(*) > 0',
  trellis.each(columns, ', trellis.among(%1$L, pg_typeof(trellis.any_of(r.%1$I)), array_agg(DISTINCT r.%1$I::text))'), relation);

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
    EXCEPTION WHEN OTHERS THEN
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
      PERFORM trellis.recompute_keys(v, s, trellis.key_scope(v, s, keys), images);
    END IF;
  END LOOP;
  RETURN true;
EXCEPTION WHEN lock_not_available THEN
  RETURN false;
END $$;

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
  EXECUTE format('SELECT to_jsonb(jsonb_populate_record(NULL::%s, $1))', trellis.hidden(v, s.label, 'staged')) INTO typed USING image;
  RETURN (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(typed) WHERE image ? key);
END $$;

CREATE OR REPLACE FUNCTION trellis.import_key(v trellis.view, s trellis.source, key jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  imported constant jsonb := trellis.import_image(v, s, key);
BEGIN
  IF EXISTS (
    SELECT FROM pg_attribute
    WHERE attrelid = trellis.hidden(v, s.label, 'staged')::regclass AND attname = ANY (s.key)
      AND (NOT imported ? attname OR (imported -> attname = 'null' AND atttypid <> 'jsonb'::regtype))
  ) THEN
    RAISE invalid_parameter_value USING MESSAGE = format('the key %s lacks a column of the primary key (%s)', key, trellis.each(s.key, '%I', ', '));
  END IF;
  RETURN imported;
END $$;

-- Logs an image-less change: the next page recomputes the cells of the key's row,
-- as it is now and as it is then, and the cell of its prior image.
CREATE OR REPLACE FUNCTION trellis.recompute(view regclass, source regclass, key jsonb, prior jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET extra_float_digits = 1 SET row_security = off AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
  s constant trellis.source := trellis.find_source(v, source);
  row_key constant jsonb := trellis.import_key(v, s, key);
  hint constant jsonb := row_key || trellis.import_image(v, s, coalesce(prior, '{}'));
  images jsonb;
BEGIN
  EXECUTE format('SELECT jsonb_agg(DISTINCT _image) FROM %s AS _row, unnest(ARRAY[to_jsonb(_row.*), to_jsonb(_row.*) || $1]) AS _image WHERE %s',
    trellis.hidden(v, s.label, 'source'), trellis.key_scope(v, s, jsonb_build_array(row_key)))
  INTO images USING hint;
  INSERT INTO trellis.request (view, source, key, images) VALUES (v.id, s.label, row_key, coalesce(images, jsonb_build_array(hint)));
END $$;
$file$;

EXECUTE $file$
-- Locks on the user's tables, taken so that the application does not queue behind them for long.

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

-- Takes the exclusive lock of one relation. LOCK refuses a materialized view, and would take the tables under a plain one.
CREATE OR REPLACE FUNCTION trellis.lock_relation(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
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
        SELECT t.oid::regclass AS relation, t.relkind, c.stem
        FROM pg_class AS t LEFT JOIN trellis.capture AS c ON c.relation = t.oid WHERE t.oid = ANY (relations) ORDER BY t.oid
      LOOP
        busy := wanted.relation;
        IF wanted.stem IS NOT NULL THEN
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
$file$;

EXECUTE $file$
-- The part of the audit that watches what a view's query was compiled against.

-- Hashes of what a view's query is made of. The first covers what is compiled in: the plain views that
-- it reads through, and the names of its functions and operators. The second covers what a build
-- can catch up with: the bodies of those functions, its generated columns and composite types, and the enum labels that it turns into text.
CREATE OR REPLACE FUNCTION trellis.dependencies(home name, OUT read_through text, OUT definitions text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  own_query constant regclass := format('%I.query', home);
  spelled constant regclass := to_regclass(format('%I.spelled', home));
BEGIN
  WITH RECURSIVE used (class, object, attnum, by_name) AS (
    SELECT 'pg_class'::regclass::oid, own_query::oid, 0, true
    UNION
    SELECT d.refclassid, d.refobjid, d.refobjsubid, class = 'pg_class'::regclass
    FROM used LEFT JOIN pg_rewrite AS r ON r.ev_class = object AND class = 'pg_class'::regclass
      JOIN pg_depend AS d ON d.classid = CASE WHEN r.oid IS NULL THEN class ELSE 'pg_rewrite'::regclass END AND d.objid = coalesce(r.oid, object)
    WHERE r.oid IS NOT NULL OR class IN ('pg_proc'::regclass, 'pg_operator'::regclass))
  SELECT
    -- The rule's OID comes first, to tell a restored database from a changed view.
    (SELECT oid FROM pg_rewrite WHERE ev_class = own_query) || ' ' || nullif(concat(
      (SELECT sum(hashtext(regexp_replace(ev_action::text, ':(location|stmt_location|stmt_len) -?\d+', '', 'g')))
       FROM pg_rewrite WHERE ev_class = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_class'::regclass AND object <> own_query))),
      (SELECT sum(hashtext(concat(object, (pg_identify_object_as_address(class, object, 0)).object_names)))
       FROM used WHERE by_name AND class IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_collation'::regclass))), ''),
    nullif(concat(
      (SELECT sum(hashtext(concat(prosrc, prosqlbody, proisstrict, proconfig)))
       FROM pg_proc WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass))),
      -- SET EXPRESSION rewrites a generated column, and fires no trigger.
      (SELECT sum(d.oid::bigint) FROM used JOIN pg_attrdef AS d ON class = 'pg_class'::regclass AND d.adrelid = object AND d.adnum = used.attnum
         JOIN pg_attribute AS a ON a.attrelid = object AND a.attnum = used.attnum AND a.attgenerated <> ''),
      -- A new attribute changes the text and the hash of every value of a composite type.
      (WITH RECURSIVE part (type, attnum) AS (
         SELECT a.atttypid, 0::smallint FROM used JOIN pg_attribute AS a ON class = 'pg_class'::regclass AND a.attrelid = object AND a.attnum = used.attnum
         UNION
         SELECT coalesce(a.atttypid, nullif(t.typbasetype, 0), t.typelem), coalesce(a.attnum, 0::smallint)
         FROM part JOIN pg_type AS t ON t.oid = type LEFT JOIN pg_attribute AS a ON a.attrelid = t.typrelid AND a.attnum > 0)
       SELECT sum(hashtext(concat(type, ' ', attnum))) FROM part WHERE attnum > 0),
      (SELECT sum(hashtext(concat(oid, enumlabel))) FROM pg_enum
       WHERE enumtypid = ANY (ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = spelled)))), '')
  INTO read_through, definitions;
END $$;

CREATE OR REPLACE FUNCTION trellis.audit_dependencies(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  present constant record := trellis.dependencies(v.home);
  routine pg_proc;
BEGIN
  IF (present.read_through, present.definitions) IS NOT DISTINCT FROM (v.read_through, v.definitions) THEN
    RETURN false;
  END IF;
  IF present.read_through <> v.read_through AND split_part(present.read_through, ' ', 1) = split_part(v.read_through, ' ', 1) THEN
    PERFORM trellis.stop('a plain view that it reads was replaced, or a function that it calls was renamed; '
      'compile it again, then detach and install it');
  END IF;
  IF present.definitions IS DISTINCT FROM v.definitions THEN
    PERFORM trellis.require_build(v.id, 'a function, a generated column or a type that it uses has changed');
    -- A kept plan may hold the old function's result as a constant. Altering a routine ends its plans in every session.
    FOR routine IN SELECT * FROM pg_proc WHERE pronamespace = to_regnamespace(quote_ident(v.home)) AND prokind = 'f' LOOP
      EXECUTE format('ALTER FUNCTION %s COST %s', routine.oid::regprocedure, routine.procost);
    END LOOP;
  END IF;
  UPDATE trellis.view SET read_through = present.read_through, definitions = present.definitions WHERE id = v.id;
  RETURN true;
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
-- The audit: what can change a view's result without passing through capture.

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

CREATE OR REPLACE FUNCTION trellis.function_state(c trellis.capture) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT sum(hashtext(prosrc)) FROM pg_proc
    WHERE proname = ANY (ARRAY[c.stem || '_insert', c.stem || '_update', c.stem || '_delete', c.stem || '_row', c.stem || '_truncate']::name[])
      AND pronamespace = 'trellis_log'::regnamespace);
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
CREATE OR REPLACE FUNCTION trellis.may_have_had_parent(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN c.column_versions <> '{}' AND NOT c.column_versions && trellis.column_versions(c) AND c.columns = trellis.column_state(c);
END $$;

-- The state of each partition, in the order of trellis.leaves.
CREATE OR REPLACE FUNCTION trellis.leaf_states(c trellis.capture) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(SELECT trellis.trigger_state(c.stem, leaf) FROM unnest(trellis.leaves(c.relation)) AS leaf);
END $$;

-- Whether capture has seen every write since it was set up.
CREATE OR REPLACE FUNCTION trellis.is_intact(c trellis.capture) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (c.triggers = trellis.trigger_state(c.stem, c.relation) AND c.functions = trellis.function_state(c)) IS TRUE
    AND NOT trellis.is_abandoned(c.stem) AND NOT trellis.may_have_had_parent(c)
    AND (EXISTS (SELECT FROM trellis.survivor WHERE stem = c.stem)
         OR NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves || c.relation::oid) AND relpersistence = 'u'));
END $$;

-- Catches up with partitions that came, went or were tampered with. A leaf is part
-- of its cells' keys, so one that went costs only its own cells.
CREATE OR REPLACE FUNCTION trellis.sync_leaves(c trellis.capture) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' SET client_min_messages = warning AS $$
DECLARE
  present constant oid[] := trellis.leaves(c.relation);
  states text[] := '{}';
  leaf oid;
BEGIN
  PERFORM trellis.displace_autovacuum(ARRAY(
    SELECT p FROM unnest(present) AS p WHERE trellis.trigger_state(c.stem, p) IS DISTINCT FROM c.leaf_states[array_position(c.leaves, p)]));
  FOR leaf IN SELECT unnest(c.leaves) EXCEPT SELECT unnest(present) LOOP
    INSERT INTO trellis.marker (stem, leaf) VALUES (c.stem, leaf);
    CONTINUE WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = leaf);
    BEGIN
      EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', 'trellis_' || c.stem || '_truncate', leaf::regclass);
    EXCEPTION WHEN lock_not_available OR insufficient_privilege THEN
      NULL;  -- the trigger does nothing outside the tree, and goes with the anchor
    END;
  END LOOP;
  FOREACH leaf IN ARRAY present LOOP
    IF trellis.trigger_state(c.stem, leaf) = c.leaf_states[array_position(c.leaves, leaf)] THEN
      states := states || c.leaf_states[array_position(c.leaves, leaf)];
      CONTINUE;
    END IF;
    PERFORM trellis.watch_leaf(c.stem, leaf);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', leaf::regclass, 'trellis_' || c.stem || '_row');
    -- The leaf's writers wait until this commits, so only a small one is copied.
    IF pg_relation_size(leaf) <= 8 * 1024 * 1024 THEN
      PERFORM trellis.log_restart(c.stem, leaf, leaf);
    ELSE
      INSERT INTO trellis.marker (stem, gap) VALUES (c.stem, format('the large partition %s was attached', leaf::regclass));
    END IF;
    states := states || trellis.trigger_state(c.stem, leaf);
  END LOOP;
  UPDATE trellis.capture SET leaves = present, leaf_states = states WHERE stem = c.stem;
END $$;

-- Makes the next audit deal with the partitions that have come since the last. A build may
-- have read one, and its cells would stay if it left again unseen.
CREATE OR REPLACE FUNCTION trellis.note_new_leaves(v trellis.view) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  UPDATE trellis.capture AS c
  SET (leaves, leaf_states) = (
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

-- Mends one capture, and says whether there was anything to mend.
CREATE OR REPLACE FUNCTION trellis.audit_capture(c trellis.capture, partitioned boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.is_intact(c) AND c.column_versions = trellis.column_versions(c) THEN
    IF NOT partitioned OR c.leaf_states = trellis.leaf_states(c) THEN
      RETURN false;
    END IF;
  END IF;
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  IF NOT trellis.is_intact(c) THEN
    PERFORM trellis.lock_captures(ARRAY[c.relation], patience => '0');
    SET LOCAL lock_timeout = '50ms';  -- writers now wait behind this transaction
    PERFORM trellis.sync_capture(c);
    RETURN true;
  END IF;
  PERFORM trellis.write_capture_functions(c);
  IF partitioned THEN
    PERFORM trellis.sync_leaves(c);
  END IF;
  RETURN true;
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

-- Stops the view, or mends one thing and returns true. The caller commits at once, as mending may lock a source.
CREATE OR REPLACE FUNCTION trellis.audit(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  read record;
  fault text;
BEGIN
  FOR read IN
    SELECT s, c, (SELECT t FROM pg_class AS t WHERE t.oid = c.relation) AS t
    FROM trellis.source AS s LEFT JOIN trellis.capture AS c USING (stem) WHERE s.view = v.id
  LOOP
    fault := trellis.source_fault(v, read.s, read.c, read.t);
    IF fault IS NOT NULL THEN
      PERFORM trellis.stop(fault);
    END IF;
    IF trellis.audit_capture(read.c, partitioned => (read.t).relkind = 'p') THEN
      RETURN true;
    END IF;
  END LOOP;
  IF to_regclass(format('%I.target', v.home)) IS NULL OR to_regclass(format('%I.query', v.home)) IS NULL THEN
    PERFORM trellis.stop('its table, or something that its query uses, was dropped; install the view again');
  END IF;
  IF v.relied_on > 0 THEN
    PERFORM trellis.audit_keys(v);
  END IF;
  IF v.read_through IS NULL AND v.definitions IS NULL THEN
    RETURN false;
  END IF;
  RETURN trellis.audit_dependencies(v);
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
  layout constant record := trellis.layout(stored);
  digested constant name[] := ARRAY(SELECT unnest(layout.columns) EXCEPT SELECT unnest(layout.identity || layout.partials));
BEGIN
  RETURN format($sql$
    SELECT (array_agg(cell) FILTER (WHERE sign > 0))[1] AS expected, (array_agg(cell) FILTER (WHERE sign < 0))[1] AS actual, max(place) AS place
    FROM (SELECT 1, ROW(e.*)::%1$s, NULL::tid FROM %2$I.%3$I AS e UNION ALL SELECT -1, ROW(s.*)::%1$s, s.ctid FROM %1$s AS s) AS c (sign, cell, place)
    GROUP BY %4$s, ROW(%5$s)::text HAVING %6$s$sql$,
    stored, v.home, side.expected, trellis.each(layout.identity, '(cell).%I', ', '), trellis.each(digested, '(cell).%I', ', '),
    trellis.each(layout.partials, 'sum(sign * (cell).%I) <> 0', ' OR '));
END $$;

CREATE OR REPLACE FUNCTION trellis.side_differences(v trellis.view, side trellis.side) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  stored constant regclass := format('%I.%I', v.home, side.cells);
  layout constant record := trellis.layout(stored);
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, coalesce(to_jsonb(expected), to_jsonb(actual)) - $2 - '{_part,_digest,_one}'::text[], to_jsonb(expected) - $3, to_jsonb(actual) - $3
    FROM (%s) AS wrong$sql$, trellis.wrong_cells_query(v, side))
  USING stored::text, layout.partials::text[], ARRAY(SELECT unnest(layout.columns) EXCEPT SELECT unnest(layout.partials))::text[];
EXCEPTION WHEN OTHERS THEN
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
  USING v.target::text, ARRAY(SELECT unnest(columns) EXCEPT SELECT unnest(coalesce(v.key, columns)))::text[];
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
EXCEPTION WHEN OTHERS THEN
  IF trellis.failure(SQLSTATE) <> 'row' THEN
    RAISE;
  END IF;
  RETURN NEXT ROW(v.target::text, '{}', jsonb_build_object('error', SQLERRM), NULL)::trellis.difference;
END $$;

CREATE OR REPLACE FUNCTION trellis.query_differences(v trellis.view) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  columns constant name[] := ARRAY(SELECT name FROM trellis.outputs(v) ORDER BY place);
BEGIN
  RETURN QUERY SELECT * FROM trellis.target_differences(v,
    format('(SELECT 1, * FROM %I.query) AS q (_n%s)', v.home, trellis.each(columns, ', %I')), columns);
EXCEPTION WHEN OTHERS THEN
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
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END LOOP;
  PERFORM trellis.build(v);
END $$;
$file$;

EXECUTE $file$
-- Housekeeping, in transactions of its own.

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
BEGIN
  IF trellis.slot_needed(stem, slot) THEN
    RETURN false;
  END IF;
  -- Busy pages could keep NOWAIT out for ever, so a large slot is worth holding them up a moment.
  EXECUTE format('LOCK %s %s', slot, CASE WHEN pg_table_size(slot) < 32 * 1024 * 1024 THEN 'NOWAIT' END);
  IF trellis.slot_needed(stem, slot) THEN
    RETURN false;
  END IF;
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
  active := trellis.active_slot(stem) + 1;
  FOR slot IN 1..3 LOOP
    slots[slot] := format('trellis_log.%I', stem || '_log_' || slot - 1);
    sizes[slot] := CASE WHEN pg_relation_size(slots[slot]) > 0 THEN pg_table_size(slots[slot]) ELSE 0 END;
  END LOOP;
  IF sizes[active] < 1024 * 1024 AND sizes[active] = sizes[1] + sizes[2] + sizes[3] THEN
    RETURN false;
  END IF;
  IF trellis.is_abandoned(stem) OR NOT trellis.try_lock_slots(stem) OR active <> trellis.active_slot(stem) + 1 THEN
    RETURN false;
  END IF;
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
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND cells LIKE '%\_matches' LOOP
    EXECUTE format('DELETE FROM %I.%I WHERE %s', v.home, side.cells,
      trellis.each((trellis.layout(format('%I.%I', v.home, side.cells)::regclass)).partials, '%I = 0', ' AND '));
  END LOOP;
  UPDATE trellis.view SET littered = false WHERE id = v.id;
  RETURN true;
END $$;

-- Does one piece of housekeeping, and says whether to commit and call again. With nothing to do it writes nothing.
CREATE OR REPLACE FUNCTION trellis.tidy() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' SET plan_cache_mode = force_generic_plan AS $$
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
  FOR c IN SELECT * FROM trellis.capture LOOP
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
-- The target. Install makes a table inside the view's home. If the view's name is free, the
-- table takes it at once. If a target of the same shape has the name, that one is kept and
-- built again. Otherwise the new table is the successor, and waits for the switch.

CREATE OR REPLACE FUNCTION trellis.refuse_edit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
  RAISE object_not_in_prerequisite_state USING
    MESSAGE = pg_catalog.format('%s is a maintained view and cannot be written to', TG_RELID::pg_catalog.regclass),
    HINT = 'Write to the tables that it reads.';
END $$;

-- Whether a relation is a target that an install made.
CREATE OR REPLACE FUNCTION trellis.is_target(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = relation AND tgfoid = 'trellis.refuse_edit()'::regprocedure);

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

-- The index by which maintenance finds a target's rows, as opposed to the user's own.
CREATE OR REPLACE FUNCTION trellis.key_index(relation regclass) RETURNS regclass
LANGUAGE sql STABLE
RETURN (
  SELECT min(i.indexrelid) FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid
  WHERE i.indrelid = relation AND c.relname ~ '^trellis_.*_(key|new)$' AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = c.oid));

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

-- Decides what readers see under the view's name, and what is to follow it. A target that was renamed keeps its name.
CREATE OR REPLACE FUNCTION trellis.place_target(home name, name text, take_over boolean, OUT target regclass, OUT successor regclass)
LANGUAGE plpgsql AS $$
DECLARE
  made constant regclass := trellis.anchored_table(format('%I.target', home)::regclass);
  named constant regclass := to_regclass(trellis.unescaped(name));
  other constant text := (SELECT v.name FROM trellis.view AS v WHERE v.target = named AND v.home <> place_target.home);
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
  EXECUTE format('CREATE OR REPLACE TRIGGER trellis_refuse_edit BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
    'WHEN (current_setting(''trellis.maintaining'', true) IS DISTINCT FROM ''on'') EXECUTE FUNCTION trellis.refuse_edit()', made);
  PERFORM trellis.make_private(home);
  IF trellis.key_index(made) IS NULL THEN
    PERFORM trellis.rename_index(indexrelid, home || '_new') FROM pg_index WHERE indrelid = made;
  END IF;

  target := coalesce((SELECT v.target FROM trellis.view AS v WHERE v.home = place_target.home AND trellis.is_target(v.target)), named);
  IF target IS NULL THEN
    target := made;
    PERFORM trellis.move_relation(made, parse_ident(trellis.unescaped(name)));
  ELSIF NOT trellis.is_target(target) AND NOT (take_over AND (SELECT relkind IN ('v', 'm') FROM pg_class WHERE oid = target)) THEN
    RAISE duplicate_table USING
      MESSAGE = format('%s already exists', name),
      HINT = 'To replace a plain or materialized view, put SET trellis.take_over = on; before the view in its file.';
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
-- What the user has put on a target or built over it, and how each thing moves to a successor.
-- Statements here are printed while the old relation has the name, and run when the new one has it.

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
CREATE OR REPLACE FUNCTION trellis.views_over(relation regclass) RETURNS TABLE (view regclass, depth integer)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE above (reader, level) AS (
    SELECT relation::oid, 0
    UNION
    SELECT r.ev_class, level + 1
    FROM above JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reader AND d.classid = 'pg_rewrite'::regclass
      JOIN pg_rewrite AS r ON r.oid = d.objid AND r.ev_class <> reader
    WHERE level < 100)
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

-- Gives the successor the target's indexes and constraints, under names of their own, and no
-- others. It can take long, and keeps no reader of the target waiting. Says whether it did anything.
CREATE OR REPLACE FUNCTION trellis.copy_indexes(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  work record;
BEGIN
  FOR work IN
    WITH wanted AS (
      SELECT 'trellis_copy_' || object AS name, kind, object, description FROM trellis.dependents(v.target) WHERE kind IN ('INDEX', 'CONSTRAINT')
    ), present AS (
      SELECT names[cardinality(names)] AS name, kind, object
      FROM trellis.dependents(v.successor), LATERAL (SELECT (pg_identify_object_as_address(class, object, 0)).object_names) AS a (names)
      WHERE kind IN ('INDEX', 'CONSTRAINT'))
    SELECT 1 AS turn, name AS description,
      CASE kind WHEN 'INDEX' THEN format('DROP INDEX %s', object::regclass) ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', v.successor, name) END AS statement
    FROM present WHERE name NOT IN (SELECT name FROM wanted)
    UNION ALL
    SELECT 2, format('NOT NULL on %I', old.attname), format('ALTER TABLE %s ALTER %I SET NOT NULL', v.successor, old.attname)
    FROM pg_attribute AS old JOIN pg_attribute AS new ON new.attrelid = v.successor AND new.attname = old.attname
    WHERE old.attrelid = v.target AND old.attnotnull AND NOT new.attnotnull
    UNION ALL
    SELECT 3, description, CASE kind
      WHEN 'INDEX' THEN trellis.index_statement(object, name, v.successor::text)
      ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', v.successor, name, pg_get_constraintdef(object)) END
    FROM wanted WHERE name NOT IN (SELECT name FROM present)
    ORDER BY turn
  LOOP
    BEGIN
      EXECUTE work.statement;
    EXCEPTION WHEN integrity_constraint_violation OR syntax_error_or_access_rule_violation OR data_exception OR program_limit_exceeded THEN
      RAISE dependent_objects_still_exist USING
        MESSAGE = format('cannot replace %s: %s does not fit the new version: %s', v.target, work.description, SQLERRM);
    END;
  END LOOP;
  RETURN FOUND;
END $$;

-- Why the target cannot give way to its successor without something of the user's being lost or changed.
CREATE OR REPLACE FUNCTION trellis.obstacles(v trellis.view) RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH changed AS (
    SELECT name, old.type AS was, new.type, old.place IS DISTINCT FROM new.place AS moved
    FROM trellis.columns_of(v.target) AS old LEFT JOIN trellis.columns_of(v.successor) AS new USING (name)
  ), dependent AS (
    SELECT d.*, coalesce('the maintained view ' || above.name, d.description) AS subject
    FROM trellis.dependents(v.target) AS d
      LEFT JOIN pg_rewrite AS r ON d.kind = 'VIEW' AND r.oid = d.object
      LEFT JOIN trellis.view AS above ON above.home = (trellis.address(r.ev_class))[1])
  SELECT format('%s cannot be moved to another table', subject) FROM dependent WHERE kind IS NULL
  UNION
  SELECT format('%s belongs to role %s', subject, owner::regrole) FROM dependent WHERE NOT pg_has_role(owner, 'USAGE')
  UNION
  SELECT format('%s uses the column %I, which %s', subject, c.name, coalesce('changes from ' || c.was || ' to ' || c.type, 'goes'))
  FROM dependent JOIN changed AS c ON c.name = ANY (columns)
  WHERE c.type IS NULL OR (c.type <> c.was AND kind NOT IN ('INDEX', 'CONSTRAINT'))
  UNION
  -- An alias with a list of columns, after a table or a join, would give its names to other columns.
  SELECT format('%s names columns by position, and they move', subject)
  FROM dependent, replace(trellis.rebinding(v.target, kind, object), v.target::text || ' ', ') ') AS statement
  WHERE statement ~ '\) (\w+|"([^"]|"")+")\((\w+|"([^"]|"")+")[,)]' AND EXISTS (SELECT FROM changed WHERE moved)
    AND kind IN ('VIEW', 'FUNCTION', 'POLICY')
  UNION
  SELECT format('the maintained view %s uses its whole rows', above.name)
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) JOIN trellis.view AS above ON above.id = s.view
  WHERE c.relation = v.target AND s.whole_row
  UNION
  SELECT format('the maintained view %s was compiled to read through it', above.name)
  FROM trellis.views_over(v.target) AS o JOIN trellis.view AS above ON trellis.address(o.view) = ARRAY[above.home::text, 'query']
  WHERE NOT EXISTS (SELECT FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
                    WHERE s.view = above.id AND c.relation IN (v.target, v.successor))
  UNION
  SELECT reason FROM pg_class AS c, unnest(ARRAY[
    CASE WHEN NOT pg_has_role(c.relowner, 'USAGE') THEN format('it belongs to role %s', c.relowner::regrole) END,
    CASE WHEN (SELECT option_value::boolean FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_invoker')
      THEN 'it is a security_invoker view, whose grants would show more on a table' END,
    CASE WHEN NOT has_schema_privilege(c.relnamespace, 'CREATE') THEN format('%I may not create tables in its schema', current_user) END,
    CASE WHEN EXISTS (SELECT FROM pg_seclabel WHERE classoid = c.tableoid AND objoid = c.oid) THEN 'it has security labels' END,
    (SELECT 'its replica identity is the key, which changes' FROM pg_index WHERE indexrelid = trellis.key_index(c.oid) AND indisreplident
       AND trellis.index_statement(indexrelid, '', '') IS DISTINCT FROM trellis.index_statement(trellis.key_index(v.successor), '', '')),
    (SELECT format('it inherits from %s', min(inhparent)::regclass) FROM pg_inherits WHERE inhrelid = c.oid HAVING count(*) > 0)]) AS reason
  WHERE c.oid = v.target AND reason IS NOT NULL;
END;

CREATE OR REPLACE FUNCTION trellis.refuse_obstacles(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  reasons constant text := (SELECT string_agg(reason, '; ' ORDER BY reason) FROM trellis.obstacles(v) AS reason);
BEGIN
  IF reasons IS NOT NULL THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('cannot replace %s: %s', v.target, reasons),
      HINT = 'Drop or change each of these first, and make it again after the switch. '
        'A maintained view can be detached, or changed in the same install.sql.';
  END IF;
END $$;

-- The statements that give the successor all that the target has. Those with an early turn
-- run while the old relation still exists, and the others when it has given up its names.
CREATE OR REPLACE FUNCTION trellis.handover(v trellis.view) RETURNS TABLE (turn integer, statement text)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH dependent AS (
    SELECT d.*, d.kind IN ('VIEW', 'FUNCTION') OR p.polrelid <> v.target IS TRUE AS outside, names[cardinality(names)] AS name
    FROM trellis.dependents(v.target) AS d LEFT JOIN pg_policy AS p ON d.kind = 'POLICY' AND p.oid = d.object,
      LATERAL (SELECT (pg_identify_object_as_address(d.class, d.object, 0)).object_names) AS a (names)
  ), old AS (
    SELECT * FROM pg_class WHERE oid = v.target
  ), kept AS (
    SELECT a.attnum, a.attname, a.attacl FROM pg_attribute AS a JOIN trellis.columns_of(v.successor) AS new ON new.name = a.attname
    WHERE a.attrelid = v.target)
  SELECT * FROM (
    SELECT CASE WHEN outside THEN 1 WHEN kind = 'PUBLICATION' THEN 3 ELSE 5 END, CASE kind
      WHEN 'INDEX' THEN format('ALTER INDEX %I.%I RENAME TO %I', (trellis.address(v.target))[1], 'trellis_copy_' || object, name)
      WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', v.target, 'trellis_copy_' || object, name)
      ELSE trellis.rebinding(v.target, kind, object) END
    FROM dependent
    UNION ALL
    SELECT 2, format('DROP %s %I.%I', CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END,
      (trellis.address(v.target))[1], 'trellis_former_' || v.id)
    FROM old
    UNION ALL
    SELECT 6, format('COMMENT ON %s %s IS %L', kind, (pg_identify_object(class, object, 0)).identity, c.description)
    FROM dependent JOIN pg_description AS c ON c.classoid = class AND c.objoid = object WHERE NOT outside
    UNION ALL
    SELECT 6, format('COMMENT ON %s IS %L', coalesce('COLUMN ' || v.target || '.' || quote_ident(attname), 'TABLE ' || v.target), c.description)
    FROM pg_description AS c LEFT JOIN kept ON attnum = c.objsubid
    WHERE c.classoid = 'pg_class'::regclass AND c.objoid = v.target AND (c.objsubid = 0 OR attname IS NOT NULL)
    UNION ALL
    SELECT 6, format('GRANT %s %s ON %s TO %s %s', g.privilege_type, '(' || quote_ident(acl.name) || ')', v.target,
      trellis.role_name(g.grantee), CASE WHEN g.is_grantable THEN 'WITH GRANT OPTION' END)
    FROM (SELECT NULL::name, relacl FROM old UNION ALL SELECT attname, attacl FROM kept) AS acl (name, items), aclexplode(acl.items) AS g
    WHERE g.grantee <> (SELECT relowner FROM old)
    UNION ALL
    SELECT 7, format('ALTER TABLE %s %s', v.target, action)
    FROM old, unnest(ARRAY[
      CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
      CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
      CASE WHEN relkind <> 'v' THEN 'SET (' || nullif(array_to_string(reloptions, ', '), '') || ')' END,
      (SELECT format('REPLICA IDENTITY USING INDEX %I', (trellis.address(
         CASE WHEN indexrelid = trellis.key_index(v.target) THEN trellis.key_index(v.successor) ELSE indexrelid END))[2])
       FROM pg_index WHERE indrelid = v.target AND indisreplident),
      CASE WHEN relkind = 'r' AND relreplident = 'd' THEN 'REPLICA IDENTITY DEFAULT' END,
      format('OWNER TO %s', relowner::regrole)]) AS action
    WHERE action IS NOT NULL
  ) AS steps;
END;
$file$;

EXECUTE $file$
-- The switch from a target to its built successor. It is a transaction of its own,
-- so that a reader in its way costs an attempt and never the build.

-- The other transactions of this database that have a lock on one of the relations, or any snapshot.
CREATE OR REPLACE FUNCTION trellis.transactions(relations regclass[], with_snapshot boolean) RETURNS text[]
LANGUAGE sql
RETURN ARRAY(
  SELECT DISTINCT l.virtualtransaction FROM pg_locks AS l
  WHERE l.pid IS DISTINCT FROM pg_backend_pid() AND l.granted
    AND ((l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND l.relation = ANY (relations))
      OR (with_snapshot AND l.locktype = 'virtualxid' AND l.pid IN (
        SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL AND backend_xmin IS NOT NULL))));

-- What a switch locks, in the order in which a reader does.
CREATE OR REPLACE FUNCTION trellis.switched_relations(v trellis.view) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT o.view FROM trellis.views_over(v.target) AS o
  WHERE o.view IN (SELECT r.ev_class FROM trellis.dependents(v.target) AS d JOIN pg_rewrite AS r ON r.oid = d.object WHERE d.kind = 'VIEW')
  ORDER BY o.depth DESC, o.view)
  || ARRAY(SELECT p.polrelid::regclass FROM trellis.dependents(v.target) AS d JOIN pg_policy AS p ON p.oid = d.object WHERE d.kind = 'POLICY')
  || ARRAY[v.target, v.successor];

-- Has the maintained views that read the target read its successor, from a new build.
CREATE OR REPLACE FUNCTION trellis.move_capture(old trellis.capture, replacement regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  new constant trellis.capture := trellis.open_capture(replacement);
BEGIN
  UPDATE trellis.view SET built = false, build_reason = format('%s was replaced', replacement), revision = revision + 1
  WHERE id IN (SELECT view FROM trellis.source WHERE stem = old.stem);
  UPDATE trellis.source SET stem = new.stem WHERE stem = old.stem;
  PERFORM trellis.sync_capture(new);
  PERFORM trellis.drop_capture(old.stem);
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
  step record;
BEGIN
  PERFORM set_config('trellis.maintaining', 'on', true);
  IF published THEN
    -- Subscribers know a table by its name, so they must see the old rows go and the new ones come under it.
    EXECUTE format('CREATE UNLOGGED TABLE %I.unsent AS TABLE %2$s; DELETE FROM %2$s', v.home, v.successor);
  END IF;
  PERFORM trellis.lock_relation(relation) FROM unnest(trellis.switched_relations(v)) AS relation;
  PERFORM trellis.lock_captures(ARRAY(SELECT relation FROM trellis.capture WHERE relation IN (v.target, v.successor)), patience => '0');
  PERFORM trellis.refuse_obstacles(v), trellis.copy_indexes(v);
  -- Binding a view or a function again must not look to the audit like a change to it.
  unchanged := ARRAY(
    SELECT id FROM trellis.view
    WHERE CASE WHEN coalesce(read_through, definitions) IS NOT NULL AND to_regclass(format('%I.query', home)) IS NOT NULL
      THEN ROW(read_through, definitions) IS NOT DISTINCT FROM trellis.dependencies(home) END);
  IF captured.stem IS NOT NULL THEN
    EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', captured.stem || '_anchor');
  END IF;
  IF published THEN
    EXECUTE format('TRUNCATE %s', v.target);
  END IF;

  FOR step IN
    SELECT * FROM trellis.handover(v)
    UNION ALL SELECT 0, 'SELECT trellis.lend_name($1)'
    UNION ALL SELECT 4, format('INSERT INTO %s TABLE %2$I.unsent; DROP TABLE %2$I.unsent', v.target, v.home) WHERE published
    ORDER BY turn
  LOOP
    EXECUTE step.statement USING v;
  END LOOP;
  PERFORM trellis.rename_index(trellis.key_index(v.successor), v.home || '_key');
  IF captured.stem IS NOT NULL THEN
    PERFORM trellis.move_capture(captured, v.successor);
  END IF;
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies(home))
  WHERE CASE WHEN id = ANY (unchanged) THEN ROW(read_through, definitions) IS DISTINCT FROM trellis.dependencies(home) END;
  UPDATE trellis.view SET target = successor, successor = NULL, awaited = NULL WHERE id = v.id;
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
    PERFORM trellis.move_relation(v.successor, parse_ident(trellis.unescaped(v.name)));
    PERFORM trellis.rename_index(trellis.key_index(v.successor), v.home || '_key');
    UPDATE trellis.view SET target = successor, successor = NULL, awaited = NULL WHERE id = v.id;
    RETURN 'advanced';
  END IF;
  PERFORM trellis.refuse_obstacles(v);
  IF trellis.copy_indexes(v) THEN
    RETURN 'advanced';
  END IF;
  IF v.awaited IS NULL THEN
    EXECUTE format('ANALYZE (SKIP_LOCKED) %s', v.successor);
    UPDATE trellis.view SET awaited = trellis.transactions(trellis.switched_relations(v), with_snapshot => true) WHERE id = v.id;
    RETURN 'advanced';
  END IF;
  IF EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY (v.awaited) AND pid IS DISTINCT FROM pg_backend_pid())
     OR NOT pg_try_advisory_xact_lock(hashtext('trellis'), 0) THEN
    RETURN 'busy';
  END IF;
  BEGIN
    PERFORM trellis.replace_target(v);
    RETURN 'advanced';
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    UPDATE trellis.view SET awaited = trellis.transactions(trellis.switched_relations(v), with_snapshot => false) WHERE id = v.id;
    RETURN 'busy';
  END;
EXCEPTION WHEN OTHERS THEN
  IF trellis.failure(SQLSTATE) = 'row' THEN
    PERFORM trellis.stop(SQLERRM);  -- another build would not help
  END IF;
  RAISE;
END $$;

-- Fails an install whose switch could not succeed. An empty target has nothing to keep for readers,
-- and gives way at once, so that a run of migrations on a new database needs no drain between them.
CREATE OR REPLACE FUNCTION trellis.prepare_switch(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  tablespace constant name := (SELECT spcname FROM pg_class AS c JOIN pg_tablespace AS t ON t.oid = reltablespace WHERE c.oid = v.target);
  empty boolean := trellis.is_target(v.target);
BEGIN
  PERFORM trellis.refuse_obstacles(v);
  IF tablespace IS NOT NULL THEN
    EXECUTE format('ALTER TABLE %s SET TABLESPACE %I', v.successor, tablespace);
  END IF;
  BEGIN
    PERFORM trellis.copy_indexes(v);
    RAISE SQLSTATE 'TR002';  -- they fit, and are made faster after the build
  EXCEPTION WHEN SQLSTATE 'TR002' THEN
    NULL;
  END;
  IF empty THEN
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s)', v.target) INTO empty;
  END IF;
  IF empty THEN
    PERFORM trellis.replace_target(v);
  END IF;
EXCEPTION WHEN lock_not_available THEN
  NULL;  -- the ordinary switch will do it
END $$;

-- A build must not read a maintained view that has never been filled: readers would lose their old rows
-- for none. If there is such a view under this one, steps it and returns the outcome for this one.
CREATE OR REPLACE FUNCTION trellis.build_lower(v trellis.view) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  unfilled constant integer := (
    SELECT min(lower.id)
    FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
      JOIN trellis.view AS lower ON c.relation = coalesce(lower.successor, lower.target)
      JOIN trellis.progress AS p ON p.view = lower.id
    WHERE s.view = v.id AND p.drained IS NULL AND NOT lower.detached);
BEGIN
  IF unfilled IS NULL THEN
    RETURN NULL;
  END IF;
  RETURN CASE trellis.step(unfilled) WHEN 'busy' THEN 'busy' WHEN 'paused' THEN 'paused' WHEN 'stopped' THEN 'paused' ELSE 'advanced' END;
END $$;
$file$;

EXECUTE $file$
-- What a view's part of install.sql calls.

CREATE OR REPLACE FUNCTION trellis.is_installed(home name, fingerprint text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.adopt();
  RETURN EXISTS (
    SELECT FROM trellis.view AS v
    WHERE v.home = is_installed.home AND v.fingerprint = is_installed.fingerprint
      AND to_regclass(format('%I.query', v.home)) IS NOT NULL AND to_regclass(format('%I.target', v.home)) IS NOT NULL
      AND NOT EXISTS (SELECT FROM trellis.source AS s WHERE s.view = v.id AND to_regclass(trellis.hidden(v, s.label, 'source')) IS NULL));
END $$;

-- Sets parameters for the rest of the transaction, and returns the values they had.
CREATE OR REPLACE FUNCTION trellis.swap_settings(settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant jsonb := (SELECT jsonb_object_agg(name, current_setting(name)) FROM jsonb_object_keys(settings) AS name);
BEGIN
  PERFORM set_config(key, value, true) FROM jsonb_each_text(settings);
  RETURN before;
END $$;

-- A view declared under the name that another's target was renamed to is the next version of that one.
CREATE OR REPLACE FUNCTION trellis.claim(view_home name, view_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  former name;
BEGIN
  PERFORM trellis.adopt();
  SELECT home INTO former FROM trellis.view
  WHERE target = to_regclass(trellis.unescaped(view_name)) AND NOT EXISTS (SELECT FROM trellis.view WHERE home = view_home);
  IF FOUND THEN
    PERFORM trellis.dismantle(ARRAY[former]);
    UPDATE trellis.view SET home = view_home WHERE home = former;
  END IF;
END $$;

-- Whether a view reads the successor of one of these, and so has to be installed again with it.
CREATE OR REPLACE FUNCTION trellis.reads_successor(view_home name, homes name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (
  SELECT FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    JOIN trellis.view AS lower ON lower.successor = c.relation
  WHERE v.home = view_home AND lower.home = ANY (homes));

CREATE OR REPLACE FUNCTION trellis.relations(names text[]) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT relation FROM unnest(names) AS name, to_regclass(trellis.unescaped(name)) AS relation WHERE relation IS NOT NULL);

-- Takes every lock that installing or removing these views needs. The views' own come
-- first, as waiting for a page must not hold up writers.
CREATE OR REPLACE FUNCTION trellis.lock_for_install(homes name[], tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1min' AS $$
DECLARE
  relations regclass[];
  foreign_table pg_class;
BEGIN
  BEGIN
    PERFORM trellis.take_lock_row(id, exclusive => true, wait => true) FROM trellis.view WHERE home = ANY (homes) ORDER BY id;
  EXCEPTION WHEN lock_not_available THEN
    RAISE lock_not_available USING MESSAGE = 'could not lock the view, as a build or a page is still running', HINT = 'Try again when it has ended.';
  END;
  relations := trellis.relations(tables) || ARRAY(
    SELECT c.relation FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    WHERE v.home = ANY (homes));
  SELECT * INTO foreign_table FROM pg_class WHERE oid = ANY (relations) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY oid;
  IF FOUND THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('%s belongs to role %s, but the views of this database are maintained by role %I',
        foreign_table.oid::regclass, foreign_table.relowner::regrole, current_user),
      HINT = format('Make %I its owner, or GRANT %s TO %1$I.', current_user, foreign_table.relowner::regrole);
  END IF;
  PERFORM trellis.lock_captures(relations);
END $$;

-- Makes room for a view, and returns what trellis.finish_install has to put back. Until then the session
-- has the view's settings and the role that owns all views, and a view under this one that is
-- waiting for its switch shows its successor under its name.
CREATE OR REPLACE FUNCTION trellis.begin_install(home name, name text, tables text[], settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  before constant jsonb := trellis.swap_settings(settings || '{"jit": "off"}') || trellis.swap_settings(
    (SELECT jsonb_build_object('role', pg_get_userbyid(nspowner)) FROM pg_namespace WHERE nspname = 'trellis'));
  lower trellis.view;
BEGIN
  PERFORM trellis.claim(home, name);
  PERFORM trellis.dismantle(ARRAY[home], tables);
  FOR lower IN SELECT * FROM trellis.view WHERE successor IS NOT NULL AND target = ANY (trellis.relations(tables)) LOOP
    PERFORM trellis.lend_name(lower);
  END LOOP;
  RETURN before;
END $$;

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
  IF printed[1] <> printed[2] AND NOT (has_star AND unsure) THEN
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

CREATE OR REPLACE FUNCTION trellis.add_view(
  home name, name text, fingerprint text, key name[], concurrent boolean, repeatable boolean,
  clock_tick interval DEFAULT NULL, take_over boolean DEFAULT false, relied_on integer DEFAULT 0
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  placed constant record := trellis.place_target($1, $2, take_over);
  view_id integer;
BEGIN
  -- Logical replication copies the registry without its sequence.
  PERFORM setval('trellis.view_id_seq', max(id)) FROM trellis.view HAVING max(id) > coalesce(pg_sequence_last_value('trellis.view_id_seq'), 0);
  INSERT INTO trellis.view (home, name, target, successor, fingerprint, key, concurrent, repeatable, clock_tick, relied_on)
  VALUES ($1, $2, placed.target, placed.successor, $3, $4, $5, $6, $7, $9)
  ON CONFLICT (home) DO UPDATE
  SET (name, target, successor, fingerprint, key, concurrent, repeatable, clock_tick, relied_on, detached, build_reason) =
      ($2, placed.target, placed.successor, $3, $4, $5, $6, $7, $9, false, NULL)
  RETURNING id INTO view_id;
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies($1)) WHERE id = view_id;
  INSERT INTO trellis.lock_row VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.fence VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.progress VALUES (view_id) ON CONFLICT (view) DO UPDATE SET drained = NULL, sealed = NULL, clock = NULL;
END $$;

-- Registers the table under the anchor <label>_source, and makes the tables for its staged and held rows.
CREATE OR REPLACE FUNCTION trellis.add_source(
  home name, label name, key name[], loose name[] DEFAULT '{}', opaque name[] DEFAULT '{}',
  whole_row boolean DEFAULT false, row_security_off boolean DEFAULT false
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
    WHEN t.relrowsecurity AND NOT row_security_off THEN format(
      '%s has row security, which the view''s table would not inherit; if that is meant, put SET row_security = off; in the view''s file', relation)
  END;
  IF fault IS NULL THEN
    PERFORM trellis.lock_captures(ARRAY[relation]);
    c := trellis.open_capture(relation);
    INSERT INTO trellis.source VALUES (v.id, label, c.stem, columns, key, loose, opaque, whole_row) RETURNING * INTO s;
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

-- Starts capture for registered views. A log keeps only the columns of the readers known by then.
CREATE OR REPLACE FUNCTION trellis.start_capture(VARIADIC homes name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c
  WHERE stem IN (SELECT s.stem FROM trellis.source AS s JOIN trellis.view AS v ON v.id = s.view WHERE v.home = ANY (homes));
END $$;

CREATE OR REPLACE FUNCTION trellis.add_side(
  home name, label name, suffix text DEFAULT 'cells', source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side
  SELECT v.id, label, label || '_' || suffix, label || '_expected', source, locators FROM trellis.view AS v WHERE v.home = add_side.home;
END;

-- Lets a publication of all tables carry the hidden ones, makes them private, and undoes trellis.begin_install.
CREATE OR REPLACE FUNCTION trellis.finish_install(view_home name, settings jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  relation regclass;
BEGIN
  -- A SET clause would undo the last line.
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  FOR relation IN SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(view_home)) AND relkind = 'r' LOOP
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
  END LOOP;
  PERFORM trellis.make_private(view_home);
  PERFORM trellis.audit_keys(v) FROM trellis.view AS v WHERE home = view_home;
  PERFORM trellis.return_name(v) FROM trellis.view AS v WHERE (trellis.address(successor))[1] <> home;
  PERFORM trellis.prepare_switch(v) FROM trellis.view AS v WHERE home = view_home AND successor IS NOT NULL;
  PERFORM trellis.swap_settings(settings);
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
    PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
    CONTINUE WHEN EXISTS (SELECT FROM trellis.view WHERE home = orphan);
    EXECUTE format('SELECT %I.register_view()', orphan);
    PERFORM trellis.make_private(orphan);  -- the dump may have left out privileges
    adopted := adopted || orphan;
  END LOOP;
  IF adopted IS NOT NULL THEN
    PERFORM trellis.start_capture(VARIADIC adopted), trellis.make_private('trellis');
  END IF;
END $$;
$file$;

EXECUTE $file$
-- Taking views apart: for a new version, for a migration, or for good.

-- Fails if dropping these schemas would take something outside them along.
CREATE OR REPLACE FUNCTION trellis.check_unused(schemas name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  namespaces constant oid[] := ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (schemas));
  used record;
BEGIN
  SELECT pg_describe_object(d.refclassid, d.refobjid, 0) AS ours, above.name AS maintained,
    coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0), pg_describe_object(d.classid, d.objid, d.objsubid)) AS theirs
  INTO used
  FROM (SELECT tableoid, oid FROM pg_class WHERE relnamespace = ANY (namespaces)
        UNION ALL SELECT tableoid, oid FROM pg_proc WHERE pronamespace = ANY (namespaces)
        UNION ALL SELECT tableoid, oid FROM pg_type WHERE typnamespace = ANY (namespaces)) AS inside (class, object)
    JOIN pg_depend AS d ON d.refclassid = inside.class AND d.refobjid = inside.object AND d.deptype = 'n'
    LEFT JOIN pg_rewrite AS r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    CROSS JOIN LATERAL (SELECT coalesce((pg_identify_object(d.classid, d.objid, 0)).schema,
      quote_ident((pg_identify_object_as_address(d.classid, d.objid, 0)).object_names[1]))) AS place (schema)
    LEFT JOIN trellis.view AS above ON quote_ident(above.home) = place.schema
  WHERE place.schema NOT IN (SELECT quote_ident(unnest(schemas))) AND place.schema <> 'trellis_log'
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

-- Drops views' hidden objects and their share of capture, the last view first. Their targets and their
-- rows in the registry stay. It also locks the tables that new versions are about to read.
CREATE OR REPLACE FUNCTION trellis.dismantle(homes name[], tables text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET client_min_messages = warning AS $$
DECLARE
  v trellis.view;
  stems name[];
BEGIN
  PERFORM trellis.lock_for_install(homes, tables);
  FOR v IN SELECT * FROM trellis.view WHERE home = ANY (homes) AND NOT detached ORDER BY array_position(homes, home) DESC LOOP
    stems := ARRAY(SELECT stem FROM trellis.source WHERE view = v.id);
    PERFORM trellis.check_unused(ARRAY[v.home]);
    EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', v.home);
    DELETE FROM trellis.source WHERE view = v.id;
    DELETE FROM trellis.side WHERE view = v.id;
    DELETE FROM trellis.segment WHERE view = v.id;
    DELETE FROM trellis.request WHERE view = v.id;
    DELETE FROM trellis.quarantine WHERE view = v.id;
    UPDATE trellis.view SET detached = true, built = false, error = NULL, successor = NULL, awaited = NULL, revision = revision + 1
    WHERE id = v.id;
    PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE stem = ANY (stems);
  END LOOP;
END $$;

-- Drops capture and the anchors but keeps the target readable, so that a migration can change a column that the view reads.
CREATE OR REPLACE FUNCTION trellis.detach(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(ARRAY[(trellis.find_view(view)).home]);
END $$;

-- Removes views, the last first. Fails, dropping nothing, if something of the user's depends on a target.
CREATE OR REPLACE FUNCTION trellis.uninstall(VARIADIC homes name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  targets text;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(homes, ARRAY(SELECT target::text FROM trellis.view WHERE home = ANY (homes) AND trellis.is_target(target)));
  WITH removed AS (DELETE FROM trellis.view WHERE home = ANY (homes) RETURNING target)
  SELECT string_agg(target::text, ', ') INTO targets FROM removed WHERE trellis.is_target(target);
  IF targets IS NOT NULL THEN
    EXECUTE format('DROP TABLE %s', targets);
  END IF;
END $$;
$file$;

EXECUTE $file$
-- What workers call, each in a transaction of its own at READ COMMITTED: due, chain, step and tidy.

-- Does maintenance as the role that installed the view, for the rest of the transaction.
CREATE OR REPLACE FUNCTION trellis.become_owner(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM set_config('role', pg_get_userbyid(nspowner), true)
  FROM pg_namespace WHERE nspname = v.home AND pg_get_userbyid(nspowner) <> current_user;
END $$;

-- Does one transaction's worth of work on a view, and says how it went:
--
--   idle      there was nothing to do, and nothing was written
--   applied   a page applied everything committed before it
--   advanced  something was done and there may be more: commit and call again
--   built     the same, after a build
--   audited   the same, after the audit mended something; a caller with a cut takes a new one
--   busy      another transaction is in the way: call again after a pause
--   paused, stopped, detached, gone
--
-- A worker passes only the view. A caller that waits for the transactions that cut
-- sees passes that too, and then waits for a running page rather than give way.
-- With as_of, the clock is advanced to that time, and dependent held rows are retried.
CREATE OR REPLACE FUNCTION trellis.step(
  view_id integer, cut pg_snapshot DEFAULT NULL, as_of timestamptz DEFAULT NULL, even_paused boolean DEFAULT false
) RETURNS text
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
  seen trellis.view;
  exclusive boolean;
  outcome text;
BEGIN
  SELECT * INTO v FROM trellis.view WHERE id = view_id;
  IF NOT FOUND OR v.detached OR v.error IS NOT NULL OR (v.paused AND NOT even_paused) THEN
    RETURN CASE WHEN NOT FOUND THEN 'gone' WHEN v.detached THEN 'detached' WHEN v.error IS NOT NULL THEN 'stopped' ELSE 'paused' END;
  END IF;
  PERFORM trellis.become_owner(v), trellis.make_room(v);
  BEGIN
    IF trellis.audit(v) THEN
      RETURN 'audited';
    END IF;
    IF NOT trellis.is_behind(v, coalesce(cut, pg_current_snapshot()), as_of) THEN
      RETURN 'idle';
    END IF;
    exclusive := trellis.needs_exclusive_page(v, as_of);
    IF NOT trellis.lock_view(v.id, exclusive, wait => cut IS NOT NULL) THEN
      RETURN 'busy';
    END IF;
    SELECT * INTO seen FROM trellis.view WHERE id = view_id;
    IF seen IS DISTINCT FROM v THEN
      RETURN 'advanced';
    ELSIF NOT v.built THEN
      outcome := trellis.build_lower(v);
      IF outcome IS NOT NULL THEN
        RETURN outcome;
      END IF;
      PERFORM trellis.build(v);
      RETURN 'built';
    ELSIF v.successor IS NOT NULL THEN
      RETURN trellis.switch_target(v);
    ELSIF exclusive THEN
      RETURN trellis.exclusive_page(v, as_of);
    END IF;
    RETURN trellis.concurrent_page(v);
  EXCEPTION
    WHEN lock_not_available OR deadlock_detected OR serialization_failure THEN
      RETURN 'busy';
    WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) = 'transient' THEN
        RAISE;
      ELSIF trellis.failure(SQLSTATE) = 'row' AND v.built THEN
        -- No one change is to blame, as when a truncate or the clock brings bad rows together. A build can hold them.
        RAISE WARNING '% will be rebuilt: %', v.target, SQLERRM;
        UPDATE trellis.view SET built = false, build_reason = SQLERRM WHERE id = v.id;
        RETURN 'advanced';
      END IF;
      UPDATE trellis.view SET error = SQLERRM WHERE id = v.id AND revision = v.revision;
      RETURN CASE WHEN FOUND THEN 'stopped' ELSE 'advanced' END;
  END;
END $$;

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
  RETURN ARRAY(
    WITH RECURSIVE under (id, depth) AS (
      SELECT id, 0 FROM trellis.view WHERE top IS NULL OR id = top
      UNION
      SELECT v.id, depth + 1
      FROM under JOIN trellis.source AS s ON s.view = under.id JOIN trellis.capture AS c USING (stem)
        JOIN trellis.view AS v ON c.relation IN (v.target, v.successor)
      WHERE depth < 100)
    SELECT id FROM under GROUP BY id ORDER BY max(depth) DESC, id);
END $$;

-- Every view that is running, how many workers it may have, and whether it has work for them. Writes nothing.
-- It does not audit, so workers also step each view now and then.
CREATE OR REPLACE FUNCTION trellis.due() RETURNS TABLE (id integer, name text, workers integer, due boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '10ms' SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  v trellis.view;
BEGIN
  FOR v IN SELECT * FROM trellis.view WHERE error IS NULL AND NOT paused AND NOT detached ORDER BY view.id LOOP
    id := v.id;
    name := v.name;
    workers := CASE WHEN v.concurrent AND v.built THEN v.workers ELSE 1 END;
    BEGIN
      due := trellis.is_behind(v, pg_current_snapshot(), NULL);
    EXCEPTION WHEN OTHERS THEN
      due := true;  -- its step will meet the error, and deal with it
    END;
    RETURN NEXT;
  END LOOP;
END $$;
$file$;

EXECUTE $file$
-- trellis.status and trellis.held.

CREATE OR REPLACE FUNCTION trellis.held_count(view_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT coalesce(sum(held), 0) FROM trellis.source WHERE view = view_id)
    + (SELECT count(*) FROM trellis.quarantine WHERE view = view_id);
END $$;

-- How many row images, truncates and image-less changes wait, since when, and the size of the logs that hold them.
CREATE OR REPLACE FUNCTION trellis.backlog(v trellis.view, OUT pending bigint, OUT oldest timestamptz, OUT log_bytes bigint, OUT error text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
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
EXCEPTION WHEN undefined_table OR invalid_schema_name THEN
  error := 'something that it reads was dropped; install the view again';
END $$;

-- A view's state. It is no better than the maintained views that it reads, and a clock
-- that nobody has advanced for a minute, or a capture that awaits the audit, leaves it behind.
CREATE OR REPLACE FUNCTION trellis.health(
  v trellis.view, above integer[] DEFAULT '{}', OUT state text, OUT pending bigint, OUT oldest timestamptz, OUT log_bytes bigint, OUT error text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
  c trellis.capture;
  under trellis.view;
  theirs record;
  states text[] := '{}';
BEGIN
  SELECT * INTO pending, oldest, log_bytes, error FROM trellis.backlog(v);
  error := coalesce(v.error, error);
  FOR c IN SELECT * FROM trellis.capture WHERE stem IN (SELECT stem FROM trellis.source WHERE view = v.id) LOOP
    -- is_intact reads an unlogged table, which a standby cannot.
    IF (NOT pg_is_in_recovery() AND NOT trellis.is_intact(c)) OR c.leaves <> trellis.leaves(c.relation) THEN
      states := states || 'behind'::text;
    END IF;
    FOR under IN SELECT * FROM trellis.view WHERE target = c.relation AND id <> ALL (above || v.id) LOOP
      theirs := trellis.health(under, above || v.id);
      states := states || theirs.state;
      oldest := least(oldest, theirs.oldest);
    END LOOP;
  END LOOP;
  oldest := least(oldest,
    (SELECT clock + v.clock_tick FROM trellis.progress WHERE view = v.id AND clock + v.clock_tick < clock_timestamp() - interval '1 minute'));
  state := CASE
    WHEN v.detached THEN 'detached'
    WHEN error IS NOT NULL THEN 'stopped'
    WHEN v.paused THEN 'paused'
    WHEN NOT v.built OR v.successor IS NOT NULL THEN 'building'
    WHEN trellis.held_count(v.id) > 0 OR 'degraded' = ANY (states) THEN 'degraded'
    WHEN oldest IS NOT NULL OR 'current' <> ANY (states) THEN 'behind'
    ELSE 'current'
  END;
END $$;

CREATE OR REPLACE VIEW trellis.status AS
SELECT v.target AS view, h.state, h.pending, greatest(clock_timestamp() - h.oldest, '0') AS lag, trellis.held_count(v.id) AS held,
  h.error, h.log_bytes, v.workers,
  CASE WHEN v.built AND v.successor IS NOT NULL THEN 'built; waiting to replace the old table' ELSE v.build_reason END AS build_reason,
  v.name
FROM trellis.view AS v, trellis.health(v) AS h
ORDER BY v.name;

CREATE OR REPLACE FUNCTION trellis.held_rows(v trellis.view, s trellis.source)
RETURNS TABLE (key jsonb, error text, attempts integer, held_at timestamptz, retry_at timestamptz, image jsonb, n integer)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
BEGIN
  IF s.held = 0 THEN
    RETURN;
  END IF;
  RETURN QUERY EXECUTE format($sql$
    WITH names AS MATERIALIZED (
      SELECT name, trellis.column_name(relation, attnum) AS present FROM trellis.anchored($1) WHERE attnum > 0)
    SELECT shown.key, h._error, h._attempts, h._held_at, h._retry_at, shown.image, h._n
    FROM %s AS h, LATERAL (
      SELECT jsonb_object_agg(present, to_jsonb(h.*) -> name) FILTER (WHERE $2 = '{}' OR name = ANY ($2)),
             jsonb_object_agg(present, to_jsonb(h.*) -> name)
      FROM names) AS shown (key, image)$sql$, trellis.hidden(v, s.label, 'held'))
  USING to_regclass(trellis.hidden(v, s.label, 'source')), s.key;
END $$;

-- A row per held row, which the view leaves out (or, with a negative n, still counts), and per quarantined value, which is NULL.
CREATE OR REPLACE VIEW trellis.held AS
SELECT v.target AS view, c.relation AS source, h.key, NULL::name AS output, h.error, h.attempts, h.held_at, h.retry_at, h.image, h.n
FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem), trellis.held_rows(v, s) AS h
UNION ALL
SELECT v.target, NULL, q.key, (SELECT declared FROM trellis.outputs(v) WHERE name = q.output), q.error, NULL, q.held_at, NULL, NULL, q.n::integer
FROM trellis.view AS v JOIN trellis.quarantine AS q ON q.view = v.id;
$file$;

EXECUTE $file$
-- The procedures that users call. They commit, so they can have no SET clause.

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
    IF SQLERRM = trellis.commit_refusal() THEN
      RAISE invalid_transaction_termination USING
        MESSAGE = 'trellis.' || command || ' commits as it goes, so it cannot run inside a transaction block',
        HINT = 'Send the CALL alone: outside BEGIN and COMMIT, and not in one string with other statements.';
    END IF;
  END;
  CALL trellis.next_transaction();
END $$;

-- Steps one view until everything committed so far is applied, or it cannot go on.
CREATE OR REPLACE PROCEDURE trellis.catch_up(view_id integer, even_paused boolean DEFAULT false)
LANGUAGE plpgsql AS $$
DECLARE
  cut pg_snapshot := pg_current_snapshot();
  as_of constant timestamptz := clock_timestamp();
  pause double precision := 0.001;
  outcome text;
BEGIN
  LOOP
    outcome := trellis.step(view_id, cut, as_of, even_paused);
    CALL trellis.next_transaction();
    EXIT WHEN outcome NOT IN ('advanced', 'audited', 'built', 'busy');
    IF outcome = 'audited' THEN
      cut := pg_current_snapshot();  -- the audit may have logged changes of its own
    ELSIF outcome = 'busy' THEN
      PERFORM pg_sleep(pause);
      pause := least(pause * 2, 0.5);
    END IF;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION trellis.warn(view_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  held constant bigint := trellis.held_count(view_id);
BEGIN
  IF v.error IS NOT NULL THEN
    RAISE WARNING '% is stopped: %', v.name, v.error;
  ELSIF v.detached OR v.paused THEN
    RAISE WARNING '% is %, and was not drained', v.name, CASE WHEN v.detached THEN 'detached' ELSE 'paused' END;
  ELSIF held > 0 THEN
    RAISE WARNING '% has % held keys or quarantined values', v.name, held USING HINT = 'trellis.held lists them, with their errors.';
  END IF;
END $$;

-- Builds what is unbuilt, audits, advances the clock and applies everything committed before the call.
CREATE OR REPLACE PROCEDURE trellis.drain(view regclass DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
  views integer[];
  view_id integer;
BEGIN
  CALL trellis.begin_command('drain');
  views := trellis.chain(view);
  CALL trellis.next_transaction();
  FOREACH view_id IN ARRAY views LOOP
    CALL trellis.catch_up(view_id);
    PERFORM trellis.warn(view_id);
  END LOOP;
  FOR turn IN 1..100 LOOP
    EXIT WHEN NOT trellis.tidy();
    CALL trellis.next_transaction();
  END LOOP;
END $$;

-- Raises the reason why a view cannot be maintained now, if there is one.
CREATE OR REPLACE FUNCTION trellis.require_running(view_id integer) RETURNS trellis.view
LANGUAGE plpgsql AS $$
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

-- Recomputes the cells of one held key, or of all. With several workers it runs beside their pages, and meets them at the J rows.
CREATE OR REPLACE FUNCTION trellis.release_keys(v trellis.view, relation regclass, key jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  keys jsonb;
  scope text;
BEGIN
  PERFORM trellis.begin_recompute(v);
  IF relation IS NOT NULL THEN
    s := trellis.find_source(v, relation);
  END IF;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND (relation IS NULL OR label = s.label) LOOP
    IF key IS NULL THEN
      EXECUTE trellis.region_query(coalesce(nullif(s.key, '{}'), ARRAY(SELECT unnest(s.columns) EXCEPT SELECT unnest(s.opaque))),
        trellis.hidden(v, s.label, 'held')) INTO scope;
    ELSE
      keys := jsonb_build_array(trellis.import_key(v, s, key));
      scope := trellis.key_scope(v, s, keys);
    END IF;
    CONTINUE WHEN scope IS NULL;
    PERFORM trellis.recompute_keys(v, s, scope, keys);
  END LOOP;
END $$;

-- One attempt at a release or a repair. Returns false if it should be tried again.
CREATE OR REPLACE FUNCTION trellis.try_mending(view_id integer, repair boolean, relation regclass, key jsonb) RETURNS boolean
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' SET jit = off SET row_security = off
SET TimeZone = 'UTC' SET extra_float_digits = 1 AS $$
DECLARE
  v constant trellis.view := trellis.require_running(view_id);
BEGIN
  PERFORM trellis.become_owner(v), trellis.make_room(v);
  IF NOT v.built AND trellis.build_lower(v) = 'paused' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = v.name || ' cannot be built, as a view that it reads is unbuilt and paused or stopped';
  END IF;
  PERFORM trellis.lock_view(v.id, exclusive => repair OR NOT v.concurrent OR v.workers = 1, wait => true);
  IF NOT v.built OR v IS DISTINCT FROM trellis.require_running(view_id) THEN
    RETURN false;
  ELSIF repair THEN
    PERFORM trellis.repair_view(v);
  ELSE
    PERFORM trellis.release_keys(v, relation, key);
  END IF;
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
    PERFORM pg_sleep(0.05);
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
  IF command = 'pause' THEN
    UPDATE trellis.view SET paused = true WHERE id = view_id;
  ELSIF command = 'rebuild' THEN
    UPDATE trellis.view SET built = false, build_reason = 'asked for', error = NULL WHERE id = view_id;
  ELSE
    UPDATE trellis.view SET paused = false, error = NULL WHERE id = view_id;
    PERFORM trellis.unseal(view_id);
    IF v.error IS NOT NULL AND EXISTS (SELECT FROM trellis.segment WHERE view = view_id AND NOT drained) THEN
      PERFORM trellis.require_build(view_id, 'later changes were applied before the ones that stopped it');
    END IF;
  END IF;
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

CREATE OR REPLACE FUNCTION trellis.format_version() RETURNS integer LANGUAGE sql STABLE RETURN 1;
PERFORM trellis.make_private('trellis');
PERFORM trellis.make_private('trellis_log') WHERE installed = 0;
PERFORM set_config('role', role, true), set_config('search_path', search_path, true);
END $trellis$;
