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
