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
