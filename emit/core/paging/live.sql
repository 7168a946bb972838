-- Live reads: whether a view's table and its pending changes can stand in for its query, in the reader's snapshot.
-- All of it only reads, and works on a standby.

-- Why they cannot, or NULL. It locks the logs, so the caller rolls its subtransaction back once it has read them.
CREATE OR REPLACE FUNCTION trellis.live_obstacle(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  reason text;
BEGIN
  IF NOT v.built OR v.error IS NOT NULL THEN
    RETURN CASE WHEN v.built THEN 'it is stopped' ELSE 'it is not built' END;
  END IF;
  SELECT CASE
    WHEN t.relfilenode IS DISTINCT FROM pg_relation_filenode(t.oid) OR trellis.is_edited(v) THEN 'its table may have been written by hand'
    WHEN EXISTS (SELECT FROM trellis.source WHERE view = v.id AND held > 0) OR EXISTS (SELECT FROM trellis.quarantine WHERE view = v.id)
      THEN 'it holds rows or values that fail'
    WHEN EXISTS (SELECT FROM trellis.request WHERE view = v.id) THEN 'a recompute is pending'
    WHEN v.concurrent AND EXISTS (SELECT FROM trellis.segment WHERE view = v.id AND drained) THEN 'its pages have landed out of order'
  END INTO reason
  FROM pg_class AS t WHERE t.oid = coalesce(v.successor, v.target);
  RETURN CASE WHEN NOT FOUND THEN 'its table is gone' ELSE coalesce(reason, trellis.distrust(v)) END;
END $$;

-- The batch of all that the caller sees and the view has not applied, its own writes included, or why the query has to run.
-- Beyond 1,000 images, and one for every 20 rows of the sources, the query is faster.
CREATE OR REPLACE FUNCTION trellis.live_batch(v trellis.view, OUT batch trellis.batch, OUT obstacle text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
  read record;
  lower record;
  images bigint;
  total bigint := 0;
  room bigint := 1000;
BEGIN
  obstacle := trellis.live_obstacle(v);
  IF obstacle IS NOT NULL THEN
    RETURN;
  END IF;
  batch := trellis.new_batch(v, 'changes', '{}');
  batch.until := pg_current_snapshot();
  FOR read IN
    SELECT s.label, s.stem, p.drained, (SELECT l FROM trellis.view AS l WHERE l.live AND c.relation IN (l.target, l.successor)) AS lower
    FROM trellis.source AS s JOIN trellis.progress AS p USING (view) JOIN trellis.capture AS c USING (stem) WHERE s.view = v.id
  LOOP
    IF (read.lower).id IS NOT NULL THEN
      lower := trellis.live_batch(read.lower);
      IF lower.obstacle IS NOT NULL OR (lower.batch).sources <> '{}' OR (read.lower).clock_tick IS NOT NULL THEN
        obstacle := format('it reads the live view %s, whose table is behind', (read.lower).name);
        RETURN;
      END IF;
    END IF;
    IF batch.since IS NULL THEN
      batch.since := read.drained;
      batch.finished := trellis.finished_or_own(read.drained);
    END IF;
    CONTINUE WHEN batch.finished = '{}' AND pg_snapshot_xmax(batch.since) >= pg_snapshot_xmax(batch.until);
    LOOP
      EXECUTE 'SELECT trellis_log.' || quote_ident(read.stem || '_probe') || '($1, $2, $3, $4)'
      INTO images USING batch.since, batch.until, batch.finished, least(room + 1, 2147483647)::integer;
      EXIT WHEN total + images <= room OR trellis.is_forced();
      IF room > 1000 THEN
        obstacle := 'it is so far behind that its query is faster';
        RETURN;
      END IF;
      room := greatest(1001, trellis.source_rows(v.id) / 20);
    END LOOP;
    IF images > 0 THEN
      batch.sources := batch.sources || read.label;
      total := total + images;
    END IF;
  END LOOP;
  batch.small := total <= trellis.few();
END $$;

-- What a live view's generated SQL calls when its shortcut gives no small batch. It returns NULL where the query has to run.
CREATE OR REPLACE FUNCTION trellis.unapplied_batch(view_home name) RETURNS trellis.batch
LANGUAGE plpgsql STABLE AS $$
DECLARE
  v trellis.view;
  answer record;
BEGIN
  -- The query takes the predicate locks that a serializable reader relies on.
  IF current_setting('transaction_isolation') = 'serializable' THEN
    RETURN NULL;
  END IF;
  -- An old snapshot has the registry as it was before the version whose SQL is running.
  SELECT * INTO v FROM trellis.view WHERE home = view_home AND live
    AND EXISTS (SELECT FROM pg_class WHERE oid = to_regclass(quote_ident(view_home) || '.live'));
  IF v.id IS NULL THEN
    RETURN NULL;
  END IF;
  answer := trellis.live_batch(v);
  RETURN CASE WHEN answer.obstacle IS NULL THEN answer.batch END;
END $$;

-- Sets one of 8,192 bits for each place. Testing a row's bit takes half as long as looking for it among the places, and spares most rows that.
CREATE OR REPLACE FUNCTION trellis.sieve(places tid[]) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
  bits bytea := decode(repeat('00', 1024), 'hex');
  place tid;
BEGIN
  FOREACH place IN ARRAY places LOOP
    bits := set_bit(bits, hashtid(place) & 8191, 1);
  END LOOP;
  RETURN bits;
END $$;

-- Why a read of a live view would run its query now, or NULL. It keeps no lock.
CREATE OR REPLACE FUNCTION trellis.why_query_runs(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
  reason text;
BEGIN
  IF NOT v.live THEN
    RETURN NULL;
  END IF;
  reason := (trellis.live_batch(v)).obstacle;
  RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
EXCEPTION
  WHEN SQLSTATE 'TR002' THEN
    RETURN reason;
  WHEN OTHERS THEN
    RETURN SQLERRM;
END $$;

-- Fails as a read of a live view would for a role that may not read it.
CREATE OR REPLACE FUNCTION trellis.require_reader(view_home name, reader name) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM trellis.view WHERE home = view_home AND has_table_privilege(reader, live_view, 'SELECT')) THEN
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for view %s', (SELECT name FROM trellis.view WHERE home = view_home));
  END IF;
END $$;
