-- Batches: what a view's generated apply function is asked to do.

CREATE OR REPLACE FUNCTION trellis.new_batch(v trellis.view, kind text, sources name[]) RETURNS trellis.batch
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  batch trellis.batch;
BEGIN
  batch.view := v.id;
  batch.kind := kind::trellis.batch_kind;
  batch.sources := sources;
  batch.concurrent := false;
  batch.small := false;
  batch.page_bytes := v.page_bytes;
  RETURN batch;
END $$;

CREATE OR REPLACE FUNCTION trellis.apply(v trellis.view, batch trellis.batch) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  abbreviations constant text := current_setting('timezone_abbreviations');
BEGIN
  IF NOT batch.small AND v.state_fingerprint IS NOT NULL THEN
    PERFORM trellis.weigh(batch);
  END IF;
  EXECUTE format('SELECT %I.apply($1)', v.home) USING batch;
  IF current_setting('timezone_abbreviations') <> abbreviations THEN
    PERFORM set_config('timezone_abbreviations', abbreviations, true);
  END IF;
END $$;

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

-- The batch of all that is pending, if the view's shortcut finds nothing else to do. Otherwise it is NULL, and no lock is kept.
CREATE OR REPLACE FUNCTION trellis.quick_batch(v trellis.view) RETURNS trellis.batch
LANGUAGE plpgsql AS $$
DECLARE
  batch trellis.batch;
BEGIN
  EXECUTE format('SELECT * FROM %I.quick_batch()', v.home) INTO batch;
  IF batch.view IS NULL THEN
    RAISE SQLSTATE 'TR002';  -- only a rollback releases a lock
  END IF;
  RETURN batch;
EXCEPTION WHEN OTHERS THEN
  RETURN NULL;
END $$;
