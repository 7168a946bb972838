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
