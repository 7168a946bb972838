-- trellis.status and trellis.held.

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
  v.name, v.builds_for_cost, v.cost_reason
FROM trellis.view AS v, trellis.health(v) AS h
ORDER BY v.name;

-- A row per held row, which the view leaves out (or, with a negative n, still counts), and per quarantined value, which is NULL.
CREATE OR REPLACE VIEW trellis.held AS
SELECT v.target AS view, c.relation AS source, h.key, NULL::name AS output, h.error, h.attempts, h.held_at, h.retry_at, h.image, h.n
FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem), trellis.list_held(v, s) AS h
UNION ALL
SELECT v.target, NULL, q.key, (SELECT declared FROM trellis.outputs(v) WHERE name = q.output), q.error, NULL, q.held_at, NULL, NULL, q.n::integer
FROM trellis.view AS v JOIN trellis.quarantine AS q ON q.view = v.id;
