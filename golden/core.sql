-- The trellis schema, version 1. It is the same for all views; theirs follow it.
DO $trellis$
DECLARE
  installed integer := 0;
  search_path constant text := pg_catalog.current_setting('search_path');
BEGIN
PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);
IF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = 'format_version' AND pronamespace = pg_catalog.to_regnamespace('trellis')) THEN
  installed := trellis.format_version();
END IF;
IF installed >= 1 THEN
  RETURN;
END IF;
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);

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
  target regclass NOT NULL,
  key name[],                               -- of the target, by hidden names; NULL without one
  fingerprint text NOT NULL,                -- of the SQL that installed it
  concurrent boolean NOT NULL,              -- whether its pages may commit out of order
  repeatable boolean NOT NULL,              -- whether its query gives the same digits under any plan
  clock_tick interval,                      -- NULL unless it reads the clock
  definitions text,                         -- of the functions and enums it uses, as last audited
  read_through text,                        -- of the plain views it reads, as installed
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
  -- staged     the staged rows in a range
  -- probe      evaluate those, and write nothing
  -- recompute  correct the cells that the staged rows name
  -- repair     correct every cell
  kind text,
  sources name[],
  since pg_snapshot,
  until pg_snapshot,
  finished xid8[],                          -- the transactions that since saw running and until sees
  small boolean,                            -- whether there are so few changes that kept plans will do
  first_id bigint,
  last_id bigint,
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

-- Takes the view's lock row, and lets this transaction write the target.
-- Without wait it returns false at once when the row is taken.
CREATE OR REPLACE FUNCTION trellis.lock_view(view_id integer, exclusive boolean, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
    RAISE invalid_transaction_state USING MESSAGE = 'maintenance must run at READ COMMITTED';
  END IF;
  IF exclusive AND wait THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR UPDATE;
  ELSIF exclusive THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR UPDATE SKIP LOCKED;
  ELSIF wait THEN
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE;
  ELSE
    PERFORM FROM trellis.lock_row WHERE view = view_id FOR SHARE SKIP LOCKED;
  END IF;
  RETURN FOUND AND set_config('trellis.maintaining', 'on', true) = 'on';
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

-- Takes away every right on a relation, routine or schema but its owner's, whatever the default privileges gave.
CREATE OR REPLACE FUNCTION trellis.revoke_all(kind text, object text, acl aclitem[], owner oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  grantees text := (
    SELECT string_agg(DISTINCT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, ', ')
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
--   orders_slot           a sequence that says which slot writers use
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

-- Whether the columns still have these names. It is marked IMMUTABLE so that a
-- trigger function asks once per plan: a plan that holds a table's OID as a
-- constant is thrown away when that table is altered.
CREATE OR REPLACE FUNCTION trellis.has_names(relation oid, attnums smallint[], names text[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN NOT EXISTS (
    SELECT FROM unnest(attnums, names) AS c (attnum, name)
    WHERE trellis.column_name(relation, c.attnum) IS DISTINCT FROM c.name);
END $$;

CREATE OR REPLACE FUNCTION trellis.active_slot(stem name) RETURNS bigint
LANGUAGE sql
RETURN coalesce(pg_sequence_last_value(format('trellis_log.%I', stem || '_slot')::regclass), 0);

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

-- Makes or replaces the trigger functions, with the columns' present names.
CREATE OR REPLACE FUNCTION trellis.write_capture_functions(c trellis.capture) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  event text;
  body text;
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
      'SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L',
      c.stem || '_' || event, body);
  END LOOP;
  PERFORM trellis.make_private('trellis_log', c.stem || '_');
  UPDATE trellis.capture SET functions = trellis.function_state(c), columns = trellis.column_state(c) WHERE stem = c.stem;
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
      SELECT inhrelid FROM pg_inherits WHERE inhparent = relation
      UNION ALL
      SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member)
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
LANGUAGE sql STABLE
RETURN coalesce((
  SELECT string_agg(format(CASE WHEN attnum < 0 THEN leaf_pattern ELSE pattern END,
                           name, trellis.column_name(relation, attnum), trellis.pack_column(name)), '' ORDER BY place)
  FROM trellis.anchored(format('trellis_log.%I', stem || '_anchor')::regclass)), '');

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
CREATE OR REPLACE FUNCTION trellis.pack_statement(stem name, slot bigint, sign text, transition text, skipped integer) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
  wide constant text := (
    SELECT string_agg(format('pg_column_size(r.%I) > 256', attname), ' OR ' ORDER BY attnum)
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
-- for when a column has been renamed since. It never fails a write: what it cannot
-- log it marks as a gap.
CREATE OR REPLACE FUNCTION trellis.capture_body(stem name, event text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  anchor constant regclass := format('trellis_log.%I', stem || '_anchor');
BEGIN
  RETURN format($body$
DECLARE
  slot constant bigint := CASE WHEN trellis.has_names(%L::oid, %L, %L) THEN pg_sequence_last_value(%L) END;
  logged bigint;
BEGIN
  IF slot = 0 THEN
    %s
  ELSIF slot = 1 THEN
    %s
  ELSIF slot = 2 THEN
    %s
  ELSE
    BEGIN
      EXECUTE trellis.renamed_statement(%8$L, TG_LEVEL, TG_OP) USING OLD, NEW, TG_RELID;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO trellis.marker (stem, gap) VALUES (%8$L, 'a change could not be logged: ' || SQLERRM);
    END;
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
  EXECUTE format('CREATE SEQUENCE trellis_log.%I MINVALUE 0 MAXVALUE 2', stem || '_slot');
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
    UPDATE trellis.view SET built = false, build_reason = format('the capture of %s was interrupted', c.relation)
    WHERE built AND id IN (SELECT view FROM trellis.source WHERE stem = c.stem);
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
      SELECT * FROM %s WHERE $1.kind <> 'changes' AND _id BETWEEN $1.first_id AND $1.last_id$sql$,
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
    trellis.hidden(v, s.label, 'pending'), trellis.hidden(v, s.label, 'held'),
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
  IF NOT v.built OR p.clock < coalesce(as_of, clock_timestamp() - v.clock_tick) THEN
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
  IF v.workers = 1 OR NOT v.concurrent OR NOT v.built THEN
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
  EXECUTE format('SELECT %I.build($1)', v.home) INTO snapshot USING read_sources;
  RETURN snapshot;
END $$;

-- The build for sources that hold a bad row: start from nothing, copy every source
-- and the snapshot in one statement, and apply the copies as changes. Small tables
-- go first, so that a failing pair of rows is blamed on the fact, not the dimension.
CREATE OR REPLACE FUNCTION trellis.fill_carefully(v trellis.view) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
  side trellis.side;
  s trellis.source;
  copies text[] := '{}';
  earlier text := '0';
  snapshot pg_snapshot;
  staged bigint;
BEGIN
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id AND source IS NOT NULL LOOP
    EXECUTE format('DELETE FROM %I.%I', v.home, side.cells);
  END LOOP;
  PERFORM trellis.fill(v, read_sources => false);
  FOR s IN SELECT * FROM trellis.sources_by_size(v.id) LOOP
    copies := copies || format('%I AS (INSERT INTO %s SELECT %s + row_number() OVER (), 1, * FROM %s RETURNING 1)',
      s.label, trellis.hidden(v, s.label, 'staged'), earlier, trellis.hidden(v, s.label, 'source'));
    earlier := format('%s + (SELECT count(*) FROM %I)', earlier, s.label);
  END LOOP;
  EXECUTE format('WITH %s SELECT pg_current_snapshot(), %s', array_to_string(copies, ', '), earlier) INTO snapshot, staged;
  PERFORM trellis.apply_staged(v, staged);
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
  UPDATE trellis.progress SET drained = snapshot, sealed = snapshot WHERE view = v.id;
  UPDATE trellis.view SET built = true, build_reason = NULL, littered = false WHERE id = v.id;
  PERFORM trellis.switch_target(v);
END $$;
$file$;

EXECUTE $file$
-- Quarantine. A row that cannot be applied is kept, with its sign, in the table
-- <source>_held. Deltas add up in any order, so the cells stay exact for all other
-- rows, and the change that deletes or mends a held row cancels it.

CREATE OR REPLACE FUNCTION trellis.sources_by_size(view_id integer) RETURNS SETOF trellis.source
LANGUAGE sql
BEGIN ATOMIC
  SELECT s.* FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
  WHERE s.view = view_id ORDER BY c.leaves <> '{}', pg_relation_size(c.relation), s.label;
END;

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

-- Moves one staged row to its source's held rows, or drops it. A flood stops the view, which rolls the page back.
CREATE OR REPLACE FUNCTION trellis.hold(v trellis.view, staged_id bigint, error text, dependent boolean, keep boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  moved integer;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format($sql$
      WITH bad AS (DELETE FROM %1$s WHERE _id = $1 RETURNING *)
      INSERT INTO %2$s (_n, _error, _dependent%3$s) SELECT _n, $2, $3%3$s FROM bad WHERE $4$sql$,
      trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'held'), trellis.each(s.columns, ', %I'))
    USING staged_id, error, dependent, keep;
    GET DIAGNOSTICS moved = ROW_COUNT;
    UPDATE trellis.source SET held = held + moved WHERE view = v.id AND label = s.label AND moved > 0;
  END LOOP;
  IF (SELECT sum(held) FROM trellis.source WHERE view = v.id) > v.max_held THEN
    PERFORM trellis.stop(format(
      'more than %s rows cannot be applied, the latest with: %s; mend them or raise trellis.view.max_held, then resume the view',
      v.max_held, error));
  END IF;
END $$;

-- Runs a batch of staged rows, halving its range down to each row that fails. Returns their number.
CREATE OR REPLACE FUNCTION trellis.bisect(v trellis.view, batch trellis.batch, keep boolean DEFAULT true) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  error text;
  lower_half trellis.batch := batch;
  upper_half trellis.batch := batch;
BEGIN
  BEGIN
    PERFORM trellis.apply(v, batch);
    RETURN 0;
  EXCEPTION WHEN OTHERS THEN
    IF trellis.failure(SQLSTATE) <> 'row' OR batch.first_id > batch.last_id THEN
      RAISE;
    END IF;
    error := SQLERRM;
  END;
  IF batch.first_id = batch.last_id THEN
    PERFORM trellis.hold(v, batch.first_id, error, dependent => batch.kind <> 'probe', keep => keep);
    RETURN 1;
  END IF;
  lower_half.last_id := (batch.first_id + batch.last_id) / 2;
  upper_half.first_id := lower_half.last_id + 1;
  RETURN trellis.bisect(v, lower_half, keep) + trellis.bisect(v, upper_half, keep);
END $$;

CREATE OR REPLACE FUNCTION trellis.staged_batch(v trellis.view, kind text, staged bigint) RETURNS trellis.batch
LANGUAGE plpgsql STABLE AS $$
DECLARE
  batch trellis.batch := trellis.new_batch(v, kind, ARRAY(SELECT label FROM trellis.source WHERE view = v.id));
BEGIN
  batch.first_id := 1;
  batch.last_id := staged;
  RETURN batch;
END $$;

CREATE OR REPLACE FUNCTION trellis.unstage(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    EXECUTE format('DELETE FROM %s', trellis.hidden(v, s.label, 'staged'));
  END LOOP;
END $$;

-- Applies the staged rows and holds those that fail. Most fail by themselves, and a
-- probe finds those without writing. The rest are dependent: they fail with other rows.
CREATE OR REPLACE FUNCTION trellis.apply_staged(v trellis.view, staged bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  dependent bigint;
BEGIN
  PERFORM trellis.bisect(v, trellis.staged_batch(v, 'probe', staged));
  dependent := trellis.bisect(v, trellis.staged_batch(v, 'staged', staged));
  PERFORM trellis.unstage(v);
  PERFORM trellis.count_held(v);
  RETURN dependent;
END $$;

-- Nets a batch's changes with the held rows that are to be retried, applies what is
-- left, removals first, and holds what fails. The rows retried are those that are:
--   written    of a key that the batch changes
--   due        past their backoff
--   dependent  due, or held for how they met other rows
CREATE OR REPLACE FUNCTION trellis.isolate(v trellis.view, batch trellis.batch, retry text, again boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  net record;
  added bigint;
  tried jsonb;
  history jsonb := '{}';
  staged bigint := 0;
  dependent bigint;
BEGIN
  FOR s IN SELECT * FROM trellis.sources_by_size(v.id) LOOP
    net := trellis.netting(s);
    EXECUTE format($sql$
      WITH retried AS (DELETE FROM %1$s AS h WHERE %2$s RETURNING *),
      added AS (
        INSERT INTO %3$s
        SELECT $2 + row_number() OVER (ORDER BY sum(i._n) > 0), sum(i._n)%4$s
        FROM (SELECT _n%5$s FROM %6$s($1) UNION ALL SELECT _n%5$s FROM retried) AS i
        GROUP BY %7$s HAVING sum(i._n) <> 0
        RETURNING 1)
      SELECT (SELECT count(*) FROM added),
             (SELECT jsonb_object_agg(%8$s, jsonb_build_array(_attempts, _held_at)) FROM retried AS h)$sql$,
      trellis.hidden(v, s.label, 'held'),
      CASE retry
        WHEN 'written' THEN format('_dependent OR %s IN (SELECT %s FROM %s($1) AS c)',
          trellis.row_key(s, 'h'), trellis.row_key(s, 'c'), trellis.hidden(v, s.label, 'changes'))
        WHEN 'due' THEN '_retry_at <= clock_timestamp()'
        WHEN 'dependent' THEN '_dependent OR _retry_at <= clock_timestamp()'
      END,
      trellis.hidden(v, s.label, 'staged'), net.items, trellis.each(s.columns, ', %I'),
      trellis.hidden(v, s.label, 'changes'), net.groups, trellis.row_key(s, 'h'))
    INTO added, tried USING batch, staged;
    staged := staged + added;
    history := history || jsonb_build_object(s.label, tried);
  END LOOP;
  PERFORM trellis.count_held(v);
  IF staged = 0 THEN
    RETURN;
  END IF;
  dependent := trellis.apply_staged(v, staged);
  PERFORM trellis.back_off(v, history);
  -- Halving can part two changes that only work together, such as the halves of an update.
  IF dependent > 1 AND again THEN
    PERFORM trellis.isolate(v, NULL, 'dependent', again => false);
  END IF;
END $$;

-- Doubles the wait of each row that failed again, up to an hour.
CREATE OR REPLACE FUNCTION trellis.back_off(v trellis.view, history jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
BEGIN
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND held > 0 AND history -> label <> 'null' LOOP
    EXECUTE format($sql$
      UPDATE %s AS h
      SET _attempts = (old.value ->> 0)::integer + 1,
          _held_at = (old.value ->> 1)::timestamptz,
          _retry_at = clock_timestamp() + least(interval '10 seconds' * 2 ^ least((old.value ->> 0)::integer, 9), interval '1 hour')
      FROM jsonb_each($1) AS old WHERE old.key = %s$sql$,
      trellis.hidden(v, s.label, 'held'), trellis.row_key(s, 'h'))
    USING history -> s.label;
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
CREATE OR REPLACE FUNCTION trellis.among(name name, type regtype, items text[]) RETURNS text
LANGUAGE sql STABLE
RETURN '(' || concat_ws(' OR ',
  (SELECT format('%I IN (', name) || string_agg(format('%L::%s', item, format_type(type, -1)), ', ') || ')'
   FROM unnest(items) AS item WHERE item IS NOT NULL),
  CASE WHEN array_position(items, NULL) > 0 THEN format('%I IS NULL', name) END) || ')';

-- A query for the condition that selects at least the rows of a relation, by some of its columns. NULL if it is empty.
CREATE OR REPLACE FUNCTION trellis.region_query(columns name[], relation text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT concat_ws('' AND '', ''true''%s) FROM %s AS r HAVING count(*) > 0',
  trellis.each(columns, ', trellis.among(%1$L, pg_typeof(trellis.any_of(r.%1$I)), array_agg(DISTINCT r.%1$I::text))'), relation);

-- The deltas that make a side's cells right: all of them, or those that agree in
-- their locators with a cell that the staged rows name.
CREATE OR REPLACE FUNCTION trellis.corrections(cell anyelement, batch trellis.batch) RETURNS SETOF anyelement
LANGUAGE plpgsql SET enable_seqscan = on SET enable_sort = on AS $$
DECLARE
  stored constant regclass := (SELECT typrelid FROM pg_type WHERE oid = pg_typeof(cell));
  home constant name := (SELECT v.home FROM trellis.view AS v WHERE id = batch.view);
  layout constant record := trellis.layout(stored);
  side trellis.side;
  region text := 'true';
BEGIN
  SELECT * INTO side FROM trellis.side WHERE view = batch.view AND cells = (SELECT relname FROM pg_class WHERE oid = stored);
  IF batch.kind = 'recompute' THEN
    batch.kind := 'staged';
    EXECUTE trellis.region_query(side.locators, format('%I.%I($1)', home, 'read_' || side.label)) INTO region USING batch;
    IF region IS NULL THEN
      RETURN;
    END IF;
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
    stored, home, side.expected, region,
    trellis.each(layout.identity, 'c.%I', ', '), trellis.each(layout.partials, 'sum(c._sign * c.%I) <> 0', ' OR '));
END $$;

-- Holds the rows of a source, among those that match a condition, which cannot be evaluated and were never logged.
CREATE OR REPLACE FUNCTION trellis.hold_unlogged_rows(v trellis.view, s trellis.source, region text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staged bigint;
BEGIN
  EXECUTE format('INSERT INTO %s SELECT row_number() OVER (), * FROM %s WHERE %s',
    trellis.hidden(v, s.label, 'staged'), trellis.hidden(v, s.label, 'applied'), region);
  GET DIAGNOSTICS staged = ROW_COUNT;
  PERFORM trellis.bisect(v, trellis.staged_batch(v, 'probe', staged));
  PERFORM trellis.unstage(v);
END $$;

-- Recomputes the cells named by some images and by the present rows of some keys,
-- and lets go of those keys' held rows; a row that still fails is held again.
-- The caller holds the lock row, the fence and the sources, and no truncate is pending.
CREATE OR REPLACE FUNCTION trellis.recompute_keys(v trellis.view, s trellis.source, keys jsonb, images jsonb, concurrent boolean)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staging constant text := trellis.hidden(v, s.label, 'staged');
  columns constant text := trellis.each(s.columns, ', %I');
  region text := 'false';
  staged bigint;
  batch trellis.batch;
BEGIN
  IF s.key <> '{}' THEN
    EXECUTE trellis.region_query(s.key, format('jsonb_populate_recordset(NULL::%s, $1)', staging)) INTO region USING keys;
  END IF;
  -- Each attempt assumes less: that the keys' dependent rows now apply, then that no other row of the table is bad.
  FOR attempt IN 1..3 LOOP
    BEGIN
      EXECUTE format('DELETE FROM %s AS h WHERE ($2 OR NOT _dependent) AND to_jsonb(h.*) @> ANY ($1)', trellis.hidden(v, s.label, 'held'))
      USING ARRAY(SELECT jsonb_array_elements(keys)), attempt = 1;
      PERFORM trellis.count_held(v);
      PERFORM trellis.hold_unlogged_rows(v, s, CASE WHEN attempt < 3 THEN region ELSE 'true' END);

      EXECUTE format($sql$
        INSERT INTO %1$s SELECT row_number() OVER (), *
        FROM (SELECT 1%2$s FROM jsonb_populate_recordset(NULL::%1$s, $1) UNION ALL SELECT 1%2$s FROM %3$s WHERE %4$s) AS named$sql$,
        staging, columns, trellis.hidden(v, s.label, 'source'), region)
      USING images;
      GET DIAGNOSTICS staged = ROW_COUNT;
      PERFORM trellis.bisect(v, trellis.staged_batch(v, 'probe', staged), keep => false);

      batch := trellis.staged_batch(v, 'recompute', staged);
      batch.sources := ARRAY[s.label];
      batch.concurrent := concurrent;
      PERFORM trellis.apply(v, batch);
      PERFORM trellis.unstage(v);
      PERFORM trellis.count_held(v);
      RETURN;
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) <> 'row' OR attempt = 3 THEN
        RAISE;
      END IF;
    END;
  END LOOP;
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
    SELECT jsonb_agg(DISTINCT key), jsonb_agg(DISTINCT image) INTO keys, images FROM served, jsonb_array_elements(named) AS image;
    IF keys IS NOT NULL THEN
      PERFORM trellis.recompute_keys(v, s, keys, images, concurrent => false);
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
  IF NOT imported ?& s.key::text[] THEN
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
  region text;
  images jsonb;
BEGIN
  EXECUTE trellis.region_query(s.key, format('jsonb_populate_record(NULL::%s, $1)', trellis.hidden(v, s.label, 'staged')))
  INTO region USING row_key;
  EXECUTE format($sql$
    SELECT jsonb_agg(DISTINCT image) FROM %s AS r, LATERAL (VALUES (to_jsonb(r.*)), (to_jsonb(r.*) || $2)) AS named (image)
    WHERE %s AND ($3 OR to_jsonb(r.*) @> $1)$sql$, trellis.hidden(v, s.label, 'source'), region)
  INTO images USING row_key, hint, s.key <> '{}';
  INSERT INTO trellis.request (view, source, key, images)
  VALUES (v.id, s.label, row_key, coalesce(images, '[]') || jsonb_build_array(hint));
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
    AND (EXISTS (SELECT FROM trellis.survivor WHERE stem = c.stem)
         OR NOT EXISTS (SELECT FROM pg_class WHERE oid = ANY (c.leaves || c.relation::oid) AND relpersistence = 'u'));
END $$;

-- Locks tables and their logs for a change of capture. A waiting lock stalls every
-- writer behind it, so each attempt waits briefly and lets go of everything on failure.
CREATE OR REPLACE FUNCTION trellis.lock_captures(relations regclass[], patience interval DEFAULT '1 minute') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
  deadline constant timestamptz := clock_timestamp() + patience;
  pause double precision := 0.02;
  wanted record;
BEGIN
  LOOP
    BEGIN
      FOR wanted IN
        SELECT t.oid::regclass AS relation, c.stem
        FROM pg_class AS t LEFT JOIN trellis.capture AS c ON c.relation = t.oid WHERE t.oid = ANY (relations) ORDER BY t.oid
      LOOP
        IF wanted.stem IS NULL THEN
          EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', wanted.relation);
        ELSE
          EXECUTE format('LOCK %s, trellis_log.%I', wanted.relation, wanted.stem || '_log');
        END IF;
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      IF clock_timestamp() >= deadline THEN
        RAISE lock_not_available USING
          MESSAGE = format('could not lock %s to set up its capture', wanted.relation),
          HINT = 'A long transaction or a build is using the table. Try again when it has ended.';
      END IF;
    END;
    PERFORM pg_sleep(pause);
    pause := least(pause * 2, 1);
  END LOOP;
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
  FOR leaf IN SELECT unnest(c.leaves) EXCEPT SELECT unnest(present) LOOP
    INSERT INTO trellis.marker (stem, leaf) VALUES (c.stem, leaf);
    IF EXISTS (SELECT FROM pg_class WHERE oid = leaf) THEN
      EXECUTE format('DROP TRIGGER IF EXISTS %I ON %s', 'trellis_' || c.stem || '_truncate', leaf::regclass);
    END IF;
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

-- Mends one capture, and says whether there was anything to mend.
CREATE OR REPLACE FUNCTION trellis.audit_capture(c trellis.capture, partitioned boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF trellis.is_intact(c) AND c.columns = trellis.column_state(c) THEN
    IF NOT partitioned OR c.leaf_states = trellis.leaf_states(c) THEN
      RETURN false;
    END IF;
  END IF;
  SELECT * INTO STRICT c FROM trellis.capture WHERE stem = c.stem FOR UPDATE NOWAIT;
  IF NOT trellis.is_intact(c) THEN
    PERFORM trellis.lock_captures(ARRAY[c.relation], patience => '0');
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

-- Hashes of what a view's query is made of: the plain views that it reads through,
-- and the functions that it calls together with the enum labels that it turns into text.
CREATE OR REPLACE FUNCTION trellis.dependencies(home name, OUT read_through text, OUT definitions text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  own_query constant regclass := format('%I.query', home);
  spelled constant regclass := to_regclass(format('%I.spelled', home));
BEGIN
  WITH RECURSIVE used (class, object) AS (
    SELECT 'pg_class'::regclass::oid, own_query::oid
    UNION
    SELECT d.refclassid, d.refobjid
    FROM used JOIN pg_rewrite AS r ON r.ev_class = object AND class = 'pg_class'::regclass
      JOIN pg_depend AS d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid)
  SELECT
    -- The rule's OID comes first, to tell a restored database from a changed view.
    (SELECT oid FROM pg_rewrite WHERE ev_class = own_query) || ' ' ||
      (SELECT sum(hashtext(regexp_replace(ev_action::text, ':(location|stmt_location|stmt_len) -?\d+', '', 'g')))
       FROM pg_rewrite WHERE ev_class = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_class'::regclass AND object <> own_query))),
    nullif(concat(
      (SELECT sum(hashtext(concat(prosrc, prosqlbody, proisstrict, proconfig)))
       FROM pg_proc WHERE oid = ANY (ARRAY(SELECT object FROM used WHERE class = 'pg_proc'::regclass))),
      (SELECT sum(hashtext(concat(oid, enumlabel))) FROM pg_enum
       WHERE enumtypid = ANY (ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = spelled)))), '')
  INTO read_through, definitions;
END $$;

CREATE OR REPLACE FUNCTION trellis.audit_dependencies(v trellis.view) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  present constant record := trellis.dependencies(v.home);
BEGIN
  IF (present.read_through, present.definitions) IS NOT DISTINCT FROM (v.read_through, v.definitions) THEN
    RETURN false;
  END IF;
  IF present.read_through <> v.read_through AND split_part(present.read_through, ' ', 1) = split_part(v.read_through, ' ', 1) THEN
    PERFORM trellis.stop('a plain view that it reads was replaced; compile and install it again');
  END IF;
  IF present.definitions IS DISTINCT FROM v.definitions THEN
    PERFORM trellis.require_build(v.id, 'a function or an enum that it uses has changed');
  END IF;
  UPDATE trellis.view SET read_through = present.read_through, definitions = present.definitions WHERE id = v.id;
  RETURN true;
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
  IF v.read_through IS NULL AND v.definitions IS NULL THEN
    RETURN false;
  END IF;
  RETURN trellis.audit_dependencies(v);
END $$;
$file$;

EXECUTE $file$
-- Verification: every hidden table against its definition, and the target against the user's own query.

CREATE OR REPLACE FUNCTION trellis.side_differences(v trellis.view, side trellis.side) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  stored constant regclass := format('%I.%I', v.home, side.cells);
  layout constant record := trellis.layout(stored);
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, coalesce(expected, actual) - $2 - '{_part,_digest,_one}'::text[], expected - $3, actual - $3
    FROM (
      SELECT to_jsonb(trellis.any_of(cell) FILTER (WHERE _sign > 0)) AS expected,
             to_jsonb(trellis.any_of(cell) FILTER (WHERE _sign < 0)) AS actual
      FROM (SELECT 1 AS _sign, ROW(e.*)::%1$s AS cell FROM %2$I.%3$I AS e UNION ALL SELECT -1, ROW(s.*)::%1$s FROM %1$s AS s) AS c
      GROUP BY %4$s HAVING %5$s) AS different$sql$,
    stored, v.home, side.expected,
    trellis.each(layout.identity, '(cell).%I', ', '), trellis.each(layout.partials, 'sum(_sign * (cell).%I) <> 0', ' OR '))
  USING stored::text, layout.partials::text[], ARRAY(SELECT unnest(layout.columns) EXCEPT SELECT unnest(layout.partials))::text[];
END $$;

-- Compares the target, digit for digit, with a relation that has its columns and a count _n.
CREATE OR REPLACE FUNCTION trellis.target_differences(v trellis.view, expected text, columns name[]) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY EXECUTE format($sql$
    SELECT $1, key, jsonb_agg(image) FILTER (WHERE n > 0), jsonb_agg(image) FILTER (WHERE n < 0)
    FROM (
      SELECT sum(_n) AS n, trellis.any_of(to_jsonb(r.*) - '_n') AS image
      FROM (SELECT _n%1$s FROM %2$s UNION ALL SELECT -1%1$s FROM %3$I.target) AS r
      GROUP BY ROW(true%1$s)::text HAVING sum(_n) <> 0) AS different,
      LATERAL (SELECT image - $2) AS keyed (key),
      generate_series(1, abs(n))
    GROUP BY key$sql$,
    trellis.each(columns, ', %I'), expected, v.home)
  USING v.target::text, ARRAY(SELECT unnest(columns) EXCEPT SELECT unnest(coalesce(v.key, columns)))::text[];
END $$;

-- Being STABLE, all its statements share the caller's snapshot, in which pages are either applied or pending.
CREATE OR REPLACE FUNCTION trellis.differences(view_id integer) RETURNS SETOF trellis.difference
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  columns constant name[] := ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = format('%I.target', v.home)::regclass AND attnum > 1 ORDER BY attnum);
  failing constant name[] := ARRAY(SELECT DISTINCT output FROM trellis.quarantine WHERE view = v.id);
  side trellis.side;
BEGIN
  IF NOT v.built THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is not built, so it cannot be verified', v.target), HINT = 'CALL trellis.drain() builds it.';
  END IF;
  -- The cells of a truncated source are about to go, and nothing is left to compare them with.
  FOR side IN
    SELECT * FROM trellis.side AS s
    WHERE view = v.id AND NOT EXISTS (SELECT FROM trellis.pending_markers(v.id) AS m WHERE m.source = s.source) ORDER BY cells
  LOOP
    RETURN QUERY SELECT * FROM trellis.side_differences(v, side);
  END LOOP;
  RETURN QUERY SELECT * FROM trellis.target_differences(v, format('%I.target_expected', v.home), ARRAY(
    SELECT name FROM unnest(columns) WITH ORDINALITY AS c (name, place) WHERE name <> ALL (failing) ORDER BY place));

  IF NOT FOUND AND v.repeatable AND failing = '{}' AND NOT trellis.is_behind(v, pg_current_snapshot(), '-infinity')
     AND NOT EXISTS (SELECT FROM trellis.source WHERE view = v.id AND held > 0) THEN
    RETURN QUERY SELECT * FROM trellis.target_differences(v,
      format('(SELECT 1, * FROM %I.query) AS q (_n%s)', v.home, trellis.each(columns, ', %I')), columns);
  END IF;
END $$;

-- A row for each cell or group that is not what it should be. It blocks no writer, and allows for pending changes and held rows.
CREATE OR REPLACE FUNCTION trellis.verify(view regclass) RETURNS SETOF trellis.difference
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  v constant trellis.view := trellis.find_view(view);
BEGIN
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

-- Corrects what verify finds. Tables derived from others are filled again first,
-- without reading a source, as corrections could not pass through wrong ones.
CREATE OR REPLACE FUNCTION trellis.repair_cells(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  different text[];
  s trellis.source;
BEGIN
  PERFORM trellis.begin_recompute(v);
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id LOOP
    PERFORM trellis.hold_unlogged_rows(v, s, 'true');
  END LOOP;
  PERFORM trellis.count_held(v);
  EXECUTE format('SELECT array_agg(DISTINCT relation) FROM %I.verify($1)', v.home) INTO different USING v.id;
  IF NOT different <@ ARRAY(SELECT format('%I.%I', v.home, cells) FROM trellis.side WHERE view = v.id AND source IS NOT NULL) THEN
    PERFORM trellis.fill(v, read_sources => false);
  END IF;
  PERFORM trellis.apply(v, trellis.new_batch(v, 'repair', ARRAY(SELECT label FROM trellis.source WHERE view = v.id)));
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

-- Gives up the log for each view that is further behind than it may be.
CREATE OR REPLACE FUNCTION trellis.bound_log(stem name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  bytes constant bigint := trellis.log_bytes(stem);
  v trellis.view;
BEGIN
  FOR v IN
    SELECT * FROM trellis.view
    WHERE built AND max_log_bytes < bytes AND id IN (SELECT s.view FROM trellis.source AS s WHERE s.stem = bound_log.stem)
  LOOP
    IF (SELECT trellis.has_changes(stem, drained, pg_current_snapshot()) FROM trellis.progress WHERE view = v.id)
       AND trellis.lock_view(v.id, exclusive => true, wait => false) THEN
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
  IF NOT pg_try_advisory_xact_lock('trellis.capture'::regclass::oid::integer, hashtext(stem))
     OR active <> trellis.active_slot(stem) + 1 THEN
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
-- The target. Install makes it inside the view's home; it takes the view's name at
-- once if that is free, and otherwise when its first build commits.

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

-- The table that the view's generated SQL writes.
CREATE OR REPLACE FUNCTION trellis.written_table(home name) RETURNS regclass
LANGUAGE sql STABLE
RETURN trellis.anchored_table(to_regclass(format('%I.target', home)));

CREATE OR REPLACE FUNCTION trellis.awaits_switch(home name) RETURNS boolean
LANGUAGE sql STABLE
RETURN (SELECT relnamespace = to_regnamespace(quote_ident(home)) FROM pg_class WHERE oid = trellis.written_table(home));

-- A qualified name without Unicode escapes, which parse_ident and to_regclass cannot read.
CREATE OR REPLACE FUNCTION trellis.unescaped(name text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(CASE WHEN starts_with(part[1], 'U&') THEN unistr(substr(part[1], 3)) ELSE part[1] END, '.' ORDER BY place)
        FROM regexp_matches(name, '(?:U&)?"(?:[^"]|"")*"|[^.]+', 'g') WITH ORDINALITY AS p (part, place));

-- Gives a new target its name, and its index a name to match.
CREATE OR REPLACE FUNCTION trellis.move_target(relation regclass, name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  parts constant text[] := parse_ident(trellis.unescaped(name));
  index constant regclass := (SELECT indexrelid FROM pg_index WHERE indrelid = relation ORDER BY indexrelid LIMIT 1);
  index_name constant name := left(parts[2], 14 + 45 * (octet_length(parts[2]) < 60)::integer) || '_key';
BEGIN
  IF index IS NOT NULL THEN
    EXECUTE format('ALTER INDEX %s RENAME TO %I', index, 'trellis_key_' || relation::oid);
  END IF;
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, 'trellis_target_' || relation::oid);
  EXECUTE format('ALTER TABLE %s SET SCHEMA %I', relation, parts[1]);
  EXECUTE format('ALTER TABLE %s RENAME TO %I', relation, parts[2]);
  IF index IS NOT NULL AND to_regclass(format('%I.%I', parts[1], index_name)) IS NULL THEN
    EXECUTE format('ALTER INDEX %s RENAME TO %I', index, index_name);
  END IF;
END $$;

-- Guards the new table against hand edits, and returns the relation that readers see under the view's name.
CREATE OR REPLACE FUNCTION trellis.place_target(home name, name text, take_over boolean) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  made constant regclass := trellis.written_table(home);
  existing constant regclass := to_regclass(trellis.unescaped(name));
BEGIN
  IF NOT trellis.awaits_switch(home) THEN
    RETURN made;
  END IF;
  EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', made);
  EXECUTE format('CREATE OR REPLACE TRIGGER trellis_refuse_edit BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
    'WHEN (current_setting(''trellis.maintaining'', true) IS DISTINCT FROM ''on'') EXECUTE FUNCTION trellis.refuse_edit()', made);
  PERFORM trellis.make_private(home);
  IF existing IS NULL THEN
    PERFORM trellis.move_target(made, name);
    RETURN made;
  END IF;
  IF NOT trellis.is_target(existing) AND NOT (take_over AND (SELECT relkind IN ('v', 'm') FROM pg_class WHERE oid = existing)) THEN
    RAISE duplicate_table USING
      MESSAGE = format('%s already exists', name),
      HINT = 'To replace a plain or materialized view, put SET trellis.take_over = on; before the view in its file.';
  END IF;
  RETURN existing;
END $$;

-- Puts a freshly built target in the place of the relation that readers have seen so far.
CREATE OR REPLACE FUNCTION trellis.switch_target(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  made constant regclass := trellis.written_table(v.home);
BEGIN
  IF NOT trellis.awaits_switch(v.home) THEN
    RETURN;
  END IF;
  EXECUTE format('DROP %s %s',
    (SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END FROM pg_class WHERE oid = v.target), v.target);
  PERFORM trellis.move_target(made, v.name);
  UPDATE trellis.view SET target = made WHERE id = v.id;
END $$;
$file$;

EXECUTE $file$
-- What a view's part of install.sql and uninstall.sql calls.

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

-- Takes every lock that installing or removing these views needs. The views' own come
-- first, as waiting for a page must not hold up writers.
CREATE OR REPLACE FUNCTION trellis.lock_for_install(homes name[], tables text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1min' AS $$
BEGIN
  PERFORM FROM trellis.lock_row WHERE view IN (SELECT id FROM trellis.view WHERE home = ANY (homes)) ORDER BY view FOR UPDATE;
  PERFORM trellis.lock_captures(ARRAY(
    SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'p') AND oid = ANY (ARRAY(SELECT to_regclass(trellis.unescaped(unnest(tables)))))
    UNION
    SELECT c.relation FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
    WHERE v.home = ANY (homes)));
END $$;

-- Drops a view's hidden objects and its share of capture. The target and its row in the registry stay.
CREATE OR REPLACE FUNCTION trellis.dismantle(view_home name, tables text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
  view_id constant integer := (SELECT id FROM trellis.view WHERE home = view_home);
  stems constant name[] := ARRAY(SELECT stem FROM trellis.source WHERE view = view_id);
BEGIN
  PERFORM trellis.lock_for_install(ARRAY[view_home], tables);
  IF view_id IS NULL THEN
    RETURN;
  END IF;
  EXECUTE format('DROP SCHEMA IF EXISTS %I CASCADE', view_home);
  DELETE FROM trellis.source WHERE view = view_id;
  DELETE FROM trellis.side WHERE view = view_id;
  DELETE FROM trellis.segment WHERE view = view_id;
  DELETE FROM trellis.request WHERE view = view_id;
  DELETE FROM trellis.quarantine WHERE view = view_id;
  UPDATE trellis.view SET detached = true, built = false, error = NULL WHERE id = view_id;
  PERFORM trellis.sync_capture(c) FROM trellis.capture AS c WHERE stem = ANY (stems);
END $$;

-- Aborts unless two relations have the same columns, in name, type and collation.
CREATE OR REPLACE FUNCTION trellis.check_columns(subject text, actual regclass, compiled regclass, by_name boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  difference text;
BEGIN
  WITH described AS (
    SELECT attrelid, attnum, quote_ident(attname) AS name,
      format_type(atttypid, atttypmod)
        || CASE WHEN attcollation <> typcollation THEN ' COLLATE ' || attcollation::regcollation ELSE '' END AS type
    FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
    WHERE attrelid IN (actual, compiled) AND attnum > 0 AND (attname <> '_leaf' OR by_name OR attrelid = compiled))
  SELECT string_agg(format('%s, compiled as %s', coalesce(a.name || ' ' || a.type, 'no column'), coalesce(c.name || ' ' || c.type, 'no column')),
                    '; ' ORDER BY attnum)
  INTO difference
  FROM (SELECT * FROM described WHERE attrelid = actual) AS a FULL JOIN (SELECT * FROM described WHERE attrelid = compiled) AS c USING (attnum)
  WHERE a.type IS DISTINCT FROM c.type OR (by_name AND a.name <> c.name);
  IF difference IS NOT NULL THEN
    RAISE datatype_mismatch USING
      MESSAGE = format('the column types of %s differ from those compiled: it has %s', subject, difference),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION trellis.add_view(
  home name, name text, fingerprint text, key name[], concurrent boolean, repeatable boolean,
  clock_tick interval DEFAULT NULL, take_over boolean DEFAULT false
) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
  placed constant regclass := trellis.place_target($1, $2, take_over);
  view_id integer;
BEGIN
  INSERT INTO trellis.view (home, name, target, fingerprint, key, concurrent, repeatable, clock_tick)
  VALUES ($1, $2, placed, $3, $4, $5, $6, $7)
  ON CONFLICT (home) DO UPDATE
  SET (name, target, fingerprint, key, concurrent, repeatable, clock_tick, detached, build_reason) =
      ($2, placed, $3, $4, $5, $6, $7, false, NULL)
  RETURNING id INTO view_id;
  UPDATE trellis.view SET (read_through, definitions) = (SELECT * FROM trellis.dependencies($1)) WHERE id = view_id;
  INSERT INTO trellis.lock_row VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.fence VALUES (view_id) ON CONFLICT DO NOTHING;
  INSERT INTO trellis.progress VALUES (view_id) ON CONFLICT (view) DO UPDATE SET drained = NULL, sealed = NULL, clock = NULL;
END $$;

-- Starts capture of the table under the anchor <label>_source, and makes the tables for its staged and held rows.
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

  EXECUTE format('CREATE UNLOGGED TABLE IF NOT EXISTS %s (_id bigint PRIMARY KEY, _n integer%s)',
    trellis.hidden(v, label, 'staged'), definitions);
  EXECUTE format($sql$
    CREATE TABLE IF NOT EXISTS %s (
      _n integer, _error text, _dependent boolean, _attempts integer DEFAULT 1,
      _held_at timestamptz DEFAULT clock_timestamp(), _tried_at timestamptz DEFAULT clock_timestamp(),
      _retry_at timestamptz DEFAULT clock_timestamp() + interval '10 seconds'%s)$sql$,
    trellis.hidden(v, label, 'held'), definitions);
  PERFORM trellis.sync_capture(c);
END $$;

CREATE OR REPLACE FUNCTION trellis.add_side(
  home name, label name, suffix text DEFAULT 'cells', source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side
  SELECT v.id, label, label || '_' || suffix, label || '_expected', source, locators FROM trellis.view AS v WHERE v.home = add_side.home;
END;

-- Lets a publication of all tables carry the hidden ones, and makes them private.
CREATE OR REPLACE FUNCTION trellis.finish_install(home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  relation regclass;
BEGIN
  FOR relation IN SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace(quote_ident(home)) AND relkind = 'r' LOOP
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
  END LOOP;
  PERFORM trellis.make_private(home);
END $$;

-- Registers the views whose objects exist without a row in the registry, as after a schema-only restore.
CREATE OR REPLACE FUNCTION trellis.adopt() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  orphan name;
BEGIN
  FOR orphan IN
    SELECT n.nspname FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
    WHERE p.proname = 'register_view' AND starts_with(n.nspname, 'trellis_')
      AND NOT EXISTS (SELECT FROM trellis.view WHERE home = n.nspname)
      AND pg_has_role((SELECT nspowner FROM pg_namespace WHERE nspname = 'trellis'), n.nspowner, 'USAGE')
  LOOP
    PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
    CONTINUE WHEN EXISTS (SELECT FROM trellis.view WHERE home = orphan);
    EXECUTE format('SELECT %I.register_view()', orphan);
  END LOOP;
END $$;

-- Drops capture and the anchors but keeps the target readable, so that a migration can change a column that the view reads.
CREATE OR REPLACE FUNCTION trellis.detach(view regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('trellis'), 0);
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle((trellis.find_view(view)).home);
END $$;

-- Removes a view. Fails, dropping nothing, if something of the user's depends on its target.
CREATE OR REPLACE FUNCTION trellis.uninstall(view_home name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  relation regclass;
BEGIN
  PERFORM trellis.adopt();
  PERFORM trellis.dismantle(view_home);
  DELETE FROM trellis.view WHERE home = view_home RETURNING target INTO relation;
  IF trellis.is_target(relation) THEN
    EXECUTE format('DROP TABLE %s', relation);
  END IF;
END $$;

-- Fails if dropping the trellis schema would take a view of the user's with it, such as one over trellis.status.
CREATE OR REPLACE FUNCTION trellis.check_unused() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  dependent regclass;
BEGIN
  SELECT r.ev_class INTO dependent
  FROM pg_class AS ours
    JOIN pg_depend AS d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = ours.oid AND d.classid = 'pg_rewrite'::regclass
    JOIN pg_rewrite AS r ON r.oid = d.objid
    JOIN pg_class AS theirs ON theirs.oid = r.ev_class
  WHERE ours.relnamespace = 'trellis'::regnamespace AND theirs.relnamespace <> ours.relnamespace;
  IF FOUND THEN
    RAISE dependent_objects_still_exist USING MESSAGE = format('cannot remove the trellis schema, as %s reads from it', dependent);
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
      PERFORM trellis.build(v);
      RETURN 'built';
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
      UPDATE trellis.view SET error = SQLERRM WHERE id = v.id AND fingerprint = v.fingerprint AND NOT detached;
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
        JOIN trellis.view AS v ON v.target = c.relation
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

CREATE OR REPLACE VIEW trellis.status AS
SELECT v.target AS view,
  CASE
    WHEN v.detached THEN 'detached'
    WHEN coalesce(v.error, b.error) IS NOT NULL THEN 'stopped'
    WHEN v.paused THEN 'paused'
    WHEN NOT v.built THEN 'building'
    WHEN trellis.held_count(v.id) > 0 THEN 'degraded'
    WHEN b.pending > 0 THEN 'behind'
    ELSE 'current'
  END AS state,
  b.pending,
  greatest(clock_timestamp() - b.oldest, '0') AS lag,
  trellis.held_count(v.id) AS held,
  coalesce(v.error, b.error) AS error,
  b.log_bytes,
  v.workers,
  v.build_reason,
  v.name
FROM trellis.view AS v, trellis.backlog(v) AS b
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
SELECT v.target, NULL, q.key, q.output, q.error, NULL, q.held_at, NULL, NULL, q.n::integer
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
    RAISE object_not_in_prerequisite_state USING MESSAGE = v.name || ' is ' || coalesce('stopped: ' || v.error, 'detached');
  END IF;
  RETURN v;
END $$;

-- Recomputes the cells of one held key, or of all. With several workers it runs beside their pages, and meets them at the J rows.
CREATE OR REPLACE FUNCTION trellis.release_keys(v trellis.view, relation regclass, key jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  s trellis.source;
  keys jsonb;
BEGIN
  PERFORM trellis.begin_recompute(v);
  IF relation IS NOT NULL THEN
    s := trellis.find_source(v, relation);
  END IF;
  FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND (relation IS NULL OR label = s.label) LOOP
    IF key IS NULL THEN
      EXECUTE format('SELECT jsonb_agg(to_jsonb(k.*)) FROM (SELECT %s FROM %s) AS k',
        trellis.each(s.columns, '%I', ', '), trellis.hidden(v, s.label, 'held')) INTO keys;
    ELSE
      keys := jsonb_build_array(trellis.import_key(v, s, key));
    END IF;
    CONTINUE WHEN keys IS NULL;
    PERFORM trellis.recompute_keys(v, s, keys, keys, concurrent => v.concurrent AND v.workers > 1);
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
  PERFORM trellis.become_owner(v);
  PERFORM trellis.lock_view(v.id, exclusive => repair OR NOT v.concurrent OR v.workers = 1, wait => true);
  IF NOT v.built OR v IS DISTINCT FROM trellis.require_running(view_id) THEN
    RETURN false;
  ELSIF repair THEN
    PERFORM trellis.repair_cells(v);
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
BEGIN
  PERFORM trellis.lock_view(view_id, exclusive => true, wait => true);
  IF command = 'pause' THEN
    UPDATE trellis.view SET paused = true WHERE id = view_id;
  ELSIF command = 'rebuild' THEN
    UPDATE trellis.view SET built = false, build_reason = 'asked for', error = NULL WHERE id = view_id;
  ELSE
    UPDATE trellis.view SET paused = false, error = NULL WHERE id = view_id;
    PERFORM trellis.unseal(view_id);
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
PERFORM trellis.make_private('trellis'), trellis.make_private('trellis_log');
PERFORM set_config('search_path', search_path, true);
END $trellis$;
