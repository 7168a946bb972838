-- Repair. Deltas cannot be trusted to pass through a table that is wrong, so each table
-- in turn is made equal to its definition, from the sources up. Rows that are right are not written.

-- A view's generated repair function calls this under its settings, and goes on to the target.
CREATE OR REPLACE FUNCTION trellis.repair_cells(view_id integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  v constant trellis.view := (SELECT v FROM trellis.view AS v WHERE id = view_id);
  side trellis.side;
BEGIN
  FOR side IN SELECT * FROM trellis.side WHERE view = v.id ORDER BY place LOOP
    -- Counting the removed rows makes them go before their replacements come.
    EXECUTE format($sql$
      WITH wrong AS (%1$s),
      removed AS (DELETE FROM %2$I.%3$I WHERE ctid = ANY (ARRAY(SELECT place FROM wrong)) RETURNING 1)
      INSERT INTO %2$I.%3$I
      SELECT (expected).* FROM wrong WHERE num_nonnulls(expected) = 1 AND (SELECT count(*) FROM removed) >= 0$sql$,
      trellis.wrong_cells_query(v, side), v.home, side.cells);
  END LOOP;
  -- The target's values are evaluated again, and those that fail come back.
  DELETE FROM trellis.quarantine WHERE view = v.id;
END $$;

-- Corrects what verify finds. Bad rows that were never logged are held; if one of
-- them is dependent, only a build can find it. The caller holds the lock row FOR UPDATE.
CREATE OR REPLACE FUNCTION trellis.repair_view(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  screening boolean;
  s trellis.source;
BEGIN
  PERFORM trellis.begin_recompute(v);
  FOREACH screening IN ARRAY ARRAY[false, true] LOOP
    BEGIN
      FOR s IN SELECT * FROM trellis.source WHERE view = v.id AND screening LOOP
        EXECUTE format('DELETE FROM %s WHERE NOT _dependent', trellis.hidden(v, s.label, 'held'));
        PERFORM trellis.hold_unlogged_rows(v, s, 'true');
      END LOOP;
      EXECUTE format('SELECT %I.repair($1)', v.home) USING v.id;
      PERFORM trellis.count_held(v);
      -- Changes that met the damage were held.
      PERFORM trellis.isolate(v, NULL, retry => 'dependent');
      RETURN;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
      IF trellis.failure(SQLSTATE) <> 'row' THEN
        RAISE;
      END IF;
    END;
  END LOOP;
  PERFORM trellis.build(v);
END $$;
