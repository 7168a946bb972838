-- Stacks: maintained views that read maintained views.

-- The maintained views that a view reads, with the log through which it does.
CREATE OR REPLACE FUNCTION trellis.lowers(view_id integer) RETURNS TABLE (id integer, stem name, parallel boolean)
LANGUAGE sql STABLE
BEGIN ATOMIC
  SELECT v.id, s.stem, trellis.is_parallel(v)
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) JOIN trellis.view AS v ON c.relation IN (v.target, v.successor)
  WHERE s.view = view_id;
END;

-- A view and the views under it, each with its longest way down. Installs can make a cycle, which ends at depth 100.
-- A view whose pages run side by side shows no one snapshot, so with in_step it is left out, as if it were a table.
CREATE OR REPLACE FUNCTION trellis.stack(view_id integer, in_step boolean) RETURNS TABLE (id integer, depth integer)
LANGUAGE sql STABLE
BEGIN ATOMIC
  WITH RECURSIVE under (id, depth) AS (
    SELECT view_id, 0
    UNION
    SELECT l.id, depth + 1 FROM under, trellis.lowers(under.id) AS l WHERE depth < 100 AND NOT (in_step AND l.parallel))
  SELECT under.id, max(under.depth) FROM under GROUP BY under.id;
END;

-- Whether the view reads a maintained view, or is read by one.
CREATE OR REPLACE FUNCTION trellis.is_stacked(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN EXISTS (SELECT FROM trellis.capture WHERE relation IN (v.target, v.successor)) OR EXISTS (SELECT FROM trellis.lowers(v.id));
END $$;

-- Whether a maintained view meets another source in this one. Only then can its inputs stand at different snapshots.
CREATE OR REPLACE FUNCTION trellis.is_meeting(v trellis.view) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN NOT trellis.is_parallel(v) AND (SELECT count(*) FROM trellis.source WHERE view = v.id) > 1
    AND (SELECT max(depth) > 0 AND max(depth) FILTER (WHERE id = v.id) = 0 FROM trellis.stack(v.id, in_step => true));
END $$;

-- Whether the view's table shows its sources as this snapshot sees them.
CREATE OR REPLACE FUNCTION trellis.is_level(v trellis.view, snapshot pg_snapshot) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF NOT v.built OR v.successor IS NOT NULL OR v.error IS NOT NULL THEN
    RETURN false;
  END IF;
  RETURN NOT trellis.has_unapplied(v.id, snapshot) AND NOT EXISTS (SELECT FROM trellis.edit WHERE relation = v.target);
END $$;

-- The views under one that do not stand at the caller's snapshot: those that are not level, and those over such a one.
CREATE OR REPLACE FUNCTION trellis.lagging(view_id integer) RETURNS integer[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
  present constant pg_snapshot := trellis.with_self(pg_current_snapshot());
  under record;
  lagging integer[] := '{}';
BEGIN
  FOR under IN
    SELECT v, ARRAY(SELECT id FROM trellis.lowers(v.id)) AS lowers
    FROM trellis.stack(view_id, in_step => true) AS s JOIN trellis.view AS v USING (id) WHERE depth > 0 ORDER BY depth DESC, id
  LOOP
    IF under.lowers && lagging OR NOT trellis.is_level(under.v, present) THEN
      lagging := lagging || (under.v).id;
    END IF;
  END LOOP;
  RETURN lagging;
END $$;

-- Of some lagging views, deepest first, one that cannot be brought to a cut: one that is halted if there is any, or else one that is building.
CREATE OR REPLACE FUNCTION trellis.first_unready(lagging integer[]) RETURNS trellis.view
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT v FROM unnest(lagging) WITH ORDINALITY AS l (id, place) JOIN trellis.view AS v USING (id)
    WHERE trellis.hindrance(v) IS NOT NULL ORDER BY trellis.hindrance(v) = 'building', place LIMIT 1);
END $$;

-- The view under this one for which it waits, if there is one.
CREATE OR REPLACE FUNCTION trellis.awaited_view(v trellis.view) RETURNS trellis.view
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN CASE WHEN trellis.is_meeting(v) THEN trellis.first_unready(trellis.lagging(v.id)) END;
END $$;

-- That in words, or NULL.
CREATE OR REPLACE FUNCTION trellis.waiting_note(v trellis.view) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  awaited constant trellis.view := trellis.awaited_view(v);
BEGIN
  RETURN 'waits for ' || awaited.name || ', which is ' || trellis.hindrance(awaited);
END $$;
