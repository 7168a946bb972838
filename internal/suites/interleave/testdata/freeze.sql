-- Lets a test stop maintenance between any two of its writes, without changing a statement of it.
CREATE SCHEMA interleave;

-- The tables of the first view: a source's cells go by its name, match counts are J, other cells T.
-- A stack numbers the later ones.
CREATE VIEW interleave.watched AS
SELECT relation, role || coalesce(nullif(row_number() OVER (PARTITION BY role ORDER BY relation), 1)::text, '') AS role
FROM (
  SELECT format('%I.%I', v.home, s.cells)::regclass, coalesce(s.source, CASE WHEN s.cells LIKE '%matches' THEN 'J' ELSE 'T' END)
  FROM trellis.view AS v JOIN trellis.side AS s ON s.view = v.id WHERE v.target = 'v'::regclass
  UNION ALL
  SELECT 'v', 'target') AS tables (relation, role);

-- Shows in application_name which table a session is about to write. Once it has written
-- as many tables as interleave.point says, it names them and waits for advisory lock 1.
CREATE FUNCTION interleave.watch() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
  written text[] := string_to_array(coalesce(current_setting('interleave.written', true), ''), ' ');
BEGIN
  IF TG_WHEN = 'BEFORE' THEN
    PERFORM set_config('application_name', TG_ARGV[0], true);
  ELSIF TG_ARGV[0] <> ALL (written) THEN
    written := written || TG_ARGV[0];
    PERFORM set_config('interleave.written', array_to_string(written, ' '), true);
  END IF;
  IF cardinality(written)::text = current_setting('interleave.point', true) THEN
    PERFORM set_config('interleave.point', '', true);
    RAISE NOTICE USING ERRCODE = 'IL001', MESSAGE = array_to_string(written, ' ');
    PERFORM pg_advisory_xact_lock_shared(1);
  END IF;
  RETURN NULL;
END $$;

-- A view that meets an error it cannot blame on a row is built again, which would hide the fault.
CREATE TABLE interleave.rebuild (reason text);
CREATE FUNCTION interleave.note_rebuild() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO interleave.rebuild VALUES (NEW.build_reason);
  RETURN NULL;
END $$;
CREATE TRIGGER note_rebuild AFTER UPDATE ON trellis.view FOR EACH ROW
WHEN (OLD.built AND NOT NEW.built AND NEW.build_reason IS NOT NULL) EXECUTE FUNCTION interleave.note_rebuild();

DO $$
DECLARE
  watched record;
  routine regprocedure;
BEGIN
  FOR watched IN SELECT * FROM interleave.watched, unnest('{BEFORE,AFTER}'::text[]) AS timing LOOP
    EXECUTE format('CREATE TRIGGER %I %s INSERT OR UPDATE OR DELETE ON %s EXECUTE FUNCTION interleave.watch(%L)',
      'watch_' || watched.timing, watched.timing, watched.relation, watched.role);
  END LOOP;
  -- Whoever queues must still be there when the test looks, however slow the machine.
  FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace = 'trellis'::regnamespace AND proconfig::text LIKE '%lock_timeout%' LOOP
    EXECUTE format('ALTER FUNCTION %s SET lock_timeout = 0', routine);
  END LOOP;
END $$;
