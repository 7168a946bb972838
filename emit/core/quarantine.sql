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
