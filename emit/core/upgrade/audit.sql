-- Carrying the audit's verdicts over. A version may hash other things than the one before, so an upgrade records new
-- hashes. That must hide nothing that happened before it, so the former version's audit looks first.

-- Runs the former audit on each capture. One that it cannot mend loses its triggers, which would go on calling
-- the former routines. Its views are stopped by the same fault, and are built again once that is gone.
CREATE FUNCTION trellisc_upgrade.settle_captures() RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  c trellis.capture;
BEGIN
  FOR c IN SELECT * FROM trellis.capture ORDER BY stem LOOP
    BEGIN
      PERFORM trellis.audit_capture(c, partitioned => EXISTS (SELECT FROM pg_class WHERE oid = c.relation AND relkind = 'p'));
    EXCEPTION WHEN OTHERS THEN
      IF trellis.failure(SQLSTATE) = 'transient' THEN
        RAISE;
      END IF;
      RAISE WARNING 'the capture of % cannot be upgraded, so the views that read it will be built again: %', c.relation, SQLERRM;
      EXECUTE format('DROP VIEW IF EXISTS trellis_log.%I CASCADE', c.stem || '_anchor');
    END;
  END LOOP;
END $$;

-- Which of a view's two hashes still describe what it depends on.
CREATE UNLOGGED TABLE trellisc_upgrade.verdict (view integer, read_through boolean, definitions boolean);

CREATE FUNCTION trellisc_upgrade.check_hashes() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  WITH whole AS MATERIALIZED (SELECT * FROM trellis.view WHERE to_regclass(format('%I.query', home)) IS NOT NULL)
  INSERT INTO trellisc_upgrade.verdict
  SELECT v.id, v.read_through IS NOT DISTINCT FROM d.read_through, v.definitions IS NOT DISTINCT FROM d.definitions
  FROM whole AS v, trellis.dependencies(v.home) AS d;
END $$;

-- Records this version's hashes in place of those that matched. Any other stays, for the next audit to find different.
CREATE FUNCTION trellisc_upgrade.record_hashes() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE trellis.view AS v
  SET (read_through, definitions) = (
    SELECT CASE WHEN same.read_through THEN d.read_through ELSE v.read_through END,
      CASE WHEN same.definitions THEN d.definitions ELSE v.definitions END
    FROM trellis.dependencies(v.home) AS d)
  FROM trellisc_upgrade.verdict AS same WHERE same.view = v.id;
END $$;
