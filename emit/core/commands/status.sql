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
