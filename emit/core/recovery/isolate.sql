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
