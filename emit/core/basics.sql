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
