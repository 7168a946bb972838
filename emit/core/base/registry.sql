-- Finding a view and its parts in the registry.

-- The quoted name of one of a view's hidden objects.
CREATE OR REPLACE FUNCTION trellis.hidden(v trellis.view, label name, suffix text) RETURNS text
LANGUAGE sql STABLE
RETURN format('%I.%I', v.home, label || '_' || suffix);

-- A live view is found by either of its names. This runs with the search_path of whoever calls a command.
CREATE OR REPLACE FUNCTION trellis.find_view(target regclass) RETURNS trellis.view
LANGUAGE plpgsql STABLE AS $$
DECLARE
  found_view trellis.view;
BEGIN
  SELECT * INTO found_view FROM trellis.view AS v
  WHERE v.target OPERATOR(pg_catalog.=) find_view.target OR v.live_view OPERATOR(pg_catalog.=) find_view.target;
  IF NOT FOUND THEN
    RAISE undefined_object USING
      MESSAGE = pg_catalog.format('%s is not a maintained view', target),
      HINT = 'trellis.status lists the maintained views.';
  END IF;
  RETURN found_view;
END $$;

-- The state that keeps a view from applying changes, or NULL if it can.
CREATE OR REPLACE FUNCTION trellis.hindrance(v trellis.view) RETURNS trellis.view_state
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN CASE
    WHEN v.detached THEN 'detached'::trellis.view_state
    WHEN v.error IS NOT NULL THEN 'stopped'
    WHEN v.paused THEN 'paused'
    WHEN NOT v.built OR v.successor IS NOT NULL THEN 'building'
  END;
END $$;

-- Whether the view's pages may run side by side.
CREATE OR REPLACE FUNCTION trellis.is_parallel(v trellis.view) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN v.concurrent AND v.workers > 1 AND NOT v.live;

CREATE OR REPLACE FUNCTION trellis.find_source(v trellis.view, relation regclass) RETURNS trellis.source
LANGUAGE plpgsql STABLE AS $$
DECLARE
  found_source trellis.source;
BEGIN
  SELECT s.* INTO found_source
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
  WHERE s.view = v.id AND c.relation = find_source.relation;
  IF NOT FOUND THEN
    RAISE undefined_object USING MESSAGE = format('%s does not read %s', v.target, relation);
  END IF;
  RETURN found_source;
END $$;

-- The time that a view shows in place of now().
CREATE OR REPLACE FUNCTION trellis.clock(home name) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (SELECT p.clock FROM trellis.view AS v JOIN trellis.progress AS p ON p.view = v.id WHERE v.home = clock.home);
