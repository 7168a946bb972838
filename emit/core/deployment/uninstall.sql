-- Removing views, and giving back those that took another over.

-- Makes a view's original again, beside the target. A materialized one is filled, with the caller's search
-- path as any REFRESH is. Returns NULL, and makes nothing, if it would read one of the relations in `avoid`.
CREATE OR REPLACE FUNCTION trellis.remake_original(v trellis.view, o trellis.original, path text, avoid regclass[]) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  heir constant regclass := coalesce(trellis.set_aside(v.home), trellis.create_heir(v, o.address, o.materialized, o.options, o.query, o.query_path));
  refresh constant text := format('REFRESH MATERIALIZED VIEW %s', heir);
  before jsonb;
BEGIN
  IF EXISTS (SELECT FROM unnest(avoid) AS lower, trellis.views_over(lower) AS above WHERE above.view = heir) THEN
    EXECUTE format('DROP %s %s', trellis.keyword(heir), heir);
    RETURN NULL;
  END IF;
  IF o.materialized THEN
    EXECUTE format('ALTER TABLE %s OWNER TO %s', heir, (SELECT relowner::regrole FROM pg_class WHERE oid = coalesce(v.live_view, v.target)));
    before := trellis.swap_settings(jsonb_build_object('search_path', path));
    EXECUTE refresh;
    PERFORM trellis.swap_settings(before);
  END IF;
  RETURN heir;
END $$;

-- Puts the original of a dismantled view in its place, and drops the target. heir is the original, if it has been made again.
CREATE OR REPLACE FUNCTION trellis.restore_original(v trellis.view, o trellis.original, path text, heir regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  UPDATE trellis.attachment SET place = NULL WHERE view = v.id;
  PERFORM trellis.withdraw_attachments(v);
  v.live := false;
  v.live_view := trellis.live_view(v.home);
  PERFORM trellis.move_relation(coalesce(v.live_view, v.target), o.address);
  IF (CASE WHEN v.live_view IS NOT NULL AND NOT o.materialized AND trellis.set_aside(v.home) IS NULL
      THEN trellis.redefine_view(v.live_view, o.options, o.query, o.query_path) END) THEN
    EXECUTE format('DROP TABLE %s', v.target);
    PERFORM trellis.drop_stand_in(v.home);
  ELSE
    PERFORM trellis.retire_live_view(v);
    v.live_view := NULL;
    heir := coalesce(heir, trellis.remake_original(v, o, path, '{}'));
    PERFORM trellis.refuse_obstacles(v, v.target, heir), trellis.copy_indexes(v, v.target, heir);
    PERFORM trellis.hand_over(v, v.target, heir);
  END IF;
  FOREACH statement IN ARRAY o.belongings LOOP
    BEGIN
      EXECUTE statement;
    EXCEPTION WHEN duplicate_table OR undefined_object THEN
      NULL;  -- the index was handed over, or the role is gone
    END;
  END LOOP;
  DELETE FROM trellis.view WHERE id = v.id;
  DELETE FROM trellis.original WHERE home = v.home;
END $$;

-- Removes views, and puts back the originals of those that are in `restored`. Lower views come first in homes.
CREATE OR REPLACE FUNCTION trellis.remove_views(homes name[], restored name[], path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off
SET DateStyle = ISO SET IntervalStyle = postgres SET standard_conforming_strings = on AS $$
DECLARE
  shown regclass[];
  heirs regclass[];
  each record;
BEGIN
  PERFORM trellis.queue_install();
  PERFORM trellis.adopt();
  PERFORM trellis.lock_views(homes);
  -- While its original is set aside, a view has not finished taking over, and is left as it was.
  restored := ARRAY(
    SELECT home FROM trellis.view JOIN trellis.original USING (home)
    WHERE home = ANY (homes) AND trellis.is_target(target) AND (home = ANY (restored) OR trellis.set_aside(home) IS NOT NULL)
    ORDER BY array_position(homes, home));
  SELECT v.name AS upper, lower.name AS lower INTO each
  FROM trellis.view AS lower, trellis.views_over(trellis.set_aside(lower.home)) AS above JOIN trellis.view AS v ON v.target = above.view
  WHERE v.home = ANY (homes) AND lower.home <> ALL (homes);
  IF FOUND THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is being taken over together with %s', each.upper, each.lower), HINT = 'Drain first, or remove both.';
  END IF;

  -- Filling a materialized view is slow, so it comes before the locks where it can.
  shown := ARRAY(SELECT coalesce(live_view, target) FROM trellis.view WHERE home = ANY (homes) AND trellis.is_target(target));
  heirs := ARRAY(
    SELECT CASE WHEN o.materialized AND trellis.set_aside(home) IS NULL THEN trellis.remake_original(v, o, path, shown) END
    FROM unnest(restored) WITH ORDINALITY AS r (home, place) JOIN trellis.view AS v USING (home) JOIN trellis.original AS o USING (home) ORDER BY place);
  PERFORM trellis.lock_for_install(homes, ARRAY(SELECT target FROM trellis.view WHERE home = ANY (homes) AND trellis.is_target(target)),
    ARRAY(SELECT unnest(trellis.with_readers(coalesce(trellis.live_view(home), target))) FROM trellis.view WHERE home = ANY (restored)));
  PERFORM trellis.dismantle(homes);
  FOR place IN 1..cardinality(restored) LOOP
    SELECT v, o INTO each FROM trellis.view AS v JOIN trellis.original AS o USING (home) WHERE home = restored[place];
    PERFORM trellis.restore_original(each.v, each.o, path, heirs[place]);
  END LOOP;

  FOR each IN
    WITH removed AS (DELETE FROM trellis.view WHERE home = ANY (homes) RETURNING home, target)
    SELECT trellis.keyword(relation) AS keyword, string_agg(relation::text, ', ') AS relations
    FROM removed, unnest(ARRAY[trellis.live_view(home), CASE WHEN trellis.is_target(target) THEN target END]) AS relation
    WHERE relation IS NOT NULL GROUP BY 1 ORDER BY 1 DESC
  LOOP
    EXECUTE format('DROP %s %s', each.keyword, each.relations);
  END LOOP;
  PERFORM trellis.drop_stand_in(home) FROM unnest(homes) AS home;
END $$;

-- Removes views. Fails, dropping nothing, if something of the user's depends on one.
CREATE OR REPLACE FUNCTION trellis.uninstall(VARIADIC homes name[]) RETURNS void
LANGUAGE sql
RETURN trellis.remove_views(homes, '{}', current_setting('search_path'));

-- The same, but a view that took over a plain or materialized view becomes that again.
CREATE OR REPLACE FUNCTION trellis.give_back(VARIADIC homes name[]) RETURNS void
LANGUAGE sql
RETURN trellis.remove_views(homes, homes, current_setting('search_path'));
