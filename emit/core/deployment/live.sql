-- Live views. The view's name belongs to a plain view over the hidden view <home>.live, and the target is
-- NAME_stored. Wherever its columns allow, that plain view is redefined and never replaced.

-- The plain view that has a live view's name. It is found by what it reads, so also after a restore.
CREATE OR REPLACE FUNCTION trellis.live_view(home name) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT min(r.ev_class)
    FROM (VALUES ('pg_class'::regclass, to_regclass(format('%I.live', home))::oid),
                 ('pg_proc'::regclass, to_regprocedure(format('trellis__detached.%I()', home))::oid)) AS read (class, object)
      JOIN pg_depend AS d ON d.refclassid = read.class AND d.refobjid = read.object AND d.classid = 'pg_rewrite'::regclass
      JOIN pg_rewrite AS r ON r.oid = d.objid
    WHERE NOT trellis.is_hidden(r.ev_class));
END $$;

-- Lets readers through what trellis.make_private has closed. PostgreSQL checks the relations in a view against its
-- owner, but the functions against the reader. Nobody has USAGE on the schema, so nobody can call them otherwise.
CREATE OR REPLACE FUNCTION trellis.open_to_readers(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  live constant regclass := format('%I.live', v.home);
  statement text;
BEGIN
  FOR statement IN
    WITH RECURSIVE used (class, object) AS (
      SELECT 'pg_class'::regclass::oid, live::oid
      UNION SELECT 'pg_proc'::regclass, getter FROM trellis.getters(ARRAY[v.home]) AS getter
      UNION
      SELECT d.refclassid, d.refobjid
      FROM used LEFT JOIN pg_rewrite AS r ON class = 'pg_class'::regclass AND r.ev_class = object
        JOIN pg_depend AS d ON d.classid = coalesce(r.tableoid, class) AND d.objid = coalesce(r.oid, object)
      WHERE r.oid IS NOT NULL OR EXISTS (SELECT FROM pg_proc WHERE tableoid = class AND oid = object AND NOT prosecdef))
    SELECT format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', p.oid::regprocedure)
    FROM used JOIN pg_proc AS p ON p.tableoid = class AND p.oid = object WHERE p.pronamespace = to_regnamespace(quote_ident(v.home))
    UNION ALL
    SELECT format('GRANT SELECT ON %s TO %s', live, shown.relowner::regrole)
    FROM pg_class AS shown, pg_class AS hidden WHERE shown.oid = v.live_view AND hidden.oid = live AND shown.relowner <> hidden.relowner
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

-- Has a live view run its query from a function, so that the hidden objects can go. The function's body
-- is a string, which depends on nothing: the view stays exact, and a migration can retype what it reads.
CREATE OR REPLACE FUNCTION trellis.park_live_view(v trellis.view) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
  shown constant regclass := trellis.live_view(v.home);
  settings constant jsonb := trellis.settings_of(v.home);
  stand_in constant text := format('trellis__detached.%I()', v.home);
  query constant text := format('%I.query', v.home);
  before jsonb;
BEGIN
  IF shown IS NULL OR to_regprocedure(stand_in) IS NOT NULL THEN
    RETURN;
  END IF;
  CREATE SCHEMA IF NOT EXISTS trellis__detached;
  PERFORM trellis.revoke_all('SCHEMA', 'trellis__detached', nspacl, nspowner) FROM pg_namespace WHERE nspname = 'trellis__detached';
  before := trellis.swap_settings(settings || '{"check_function_bodies": "off"}');
  EXECUTE format('CREATE FUNCTION %s RETURNS SETOF record LANGUAGE sql STABLE SECURITY DEFINER SET search_path = %s %s AS %L',
    stand_in, coalesce(trellis.printed_path('pg_class', to_regclass(query)), 'pg_catalog, pg_temp'),
    (SELECT string_agg(format('SET %I FROM CURRENT', name), ' ') FROM jsonb_object_keys(settings) AS name),
    coalesce(pg_get_viewdef(to_regclass(query)), 'TABLE ' || query));  -- if that was dropped, reads fail
  PERFORM trellis.swap_settings(before);
  EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', stand_in);
  PERFORM trellis.redefine_view(shown, reloptions, format('SELECT * FROM %s AS q (%s)', stand_in,
    (SELECT string_agg(format('%I %s', name, type), ', ' ORDER BY place) FROM trellis.columns_of(shown))))
  FROM pg_class WHERE oid = shown;
END $$;

-- Drops the function of trellis.park_live_view, and its schema with the last one.
CREATE OR REPLACE FUNCTION trellis.drop_stand_in(home name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  stand_in constant regprocedure := to_regprocedure(format('trellis__detached.%I()', home));
BEGIN
  IF stand_in IS NULL THEN
    RETURN;
  END IF;
  EXECUTE format('DROP FUNCTION %s', stand_in);
  IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('trellis__detached')) THEN
    DROP SCHEMA trellis__detached;
  END IF;
END $$;

-- A view has no policies, and those of the table would not bind the rows that a live read computes.
CREATE OR REPLACE FUNCTION trellis.refuse_policies(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  found_there constant text := coalesce(
    (SELECT format('the policy %I', min(polname::text)) FROM pg_policy WHERE polrelid = v.target HAVING count(*) > 0),
    (SELECT 'row security' FROM pg_class WHERE oid = v.target AND relrowsecurity));
BEGIN
  IF found_there IS NOT NULL THEN
    RAISE feature_not_supported USING
      MESSAGE = format('%s cannot be live: %s has %s, and no policy can bind a live view', v.name, v.target, found_there),
      HINT = 'Leave trellis.live off; or drop the policies, disable row security, and filter in a security_barrier view over this one.';
  END IF;
END $$;

-- What has the name that a live view is to have, if anything.
CREATE OR REPLACE FUNCTION trellis.name_holder(v trellis.view) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
  address constant text[] := trellis.declared_address(v.name);
BEGIN
  RETURN coalesce(trellis.live_view(v.home),
    CASE WHEN v.target = trellis.relation_at(trellis.stored_address(address)) THEN trellis.relation_at(address) ELSE v.target END);
END $$;

-- Points the view's name at <home>.live. What had the name is redefined or hands over: an earlier
-- version of the live view, the target of one that was not live, or a view that is taken over.
CREATE OR REPLACE FUNCTION trellis.place_live_view(v trellis.view) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
  former constant regclass := trellis.name_holder(v);
  address constant text[] := coalesce(trellis.address(former), trellis.declared_address(v.name));
  options constant text[] := (SELECT reloptions FROM pg_class WHERE oid = former AND relkind = 'v');
  query constant text := format('SELECT %s FROM %I.live',
    (SELECT string_agg(quote_ident(name), ', ' ORDER BY place) FROM trellis.columns_of(format('%I.query', v.home)::regclass)), v.home);
  unchanged integer[];
  heir regclass;
BEGIN
  PERFORM trellis.withdraw_attachments(v);
  PERFORM trellis.refuse_policies(v);
  IF former IS NULL THEN
    heir := trellis.create_heir(v, address, false, NULL, query);
    PERFORM trellis.move_relation(heir, address);
    RETURN heir;
  END IF;

  v.live_view := trellis.live_view(v.home);
  IF v.live_view IS NULL AND former <> v.target THEN
    PERFORM trellis.require_take_over(former, v.take_over), trellis.keep_original(v.home, former);
  END IF;
  IF trellis.keyword(former) = 'VIEW' THEN
    PERFORM trellis.refuse_obstacles(v, former, former) WHERE v.live_view IS NULL;
    heir := CASE WHEN trellis.redefine_view(former, options, query) THEN former END;
  END IF;
  IF heir IS NULL THEN
    heir := trellis.create_heir(v, address, false, options, query);
    IF EXISTS (SELECT FROM trellis.obstacles(v, former, heir)) THEN
      PERFORM trellis.dismantle_next_versions(ARRAY(SELECT view FROM trellis.views_over(former)));
      PERFORM trellis.refuse_obstacles(v, former, heir);
    END IF;
    PERFORM trellis.copy_indexes(v, former, heir) WHERE trellis.keyword(former) = 'MATERIALIZED VIEW';
    unchanged := trellis.unchanged_views();
    PERFORM trellis.hand_over(v, former, heir);
    UPDATE trellis.view SET live_view = heir WHERE id = v.id;
    PERFORM trellis.keep_unchanged(unchanged);
  END IF;
  PERFORM trellis.move_relation(v.target, trellis.stored_address(address));
  PERFORM trellis.drop_stand_in(v.home);
  RETURN heir;
END $$;

-- Gives the target the name of a view that is not live, if it has been live before.
CREATE OR REPLACE FUNCTION trellis.retire_live_view(v trellis.view) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  address constant text[] := trellis.declared_address(v.name);
  unchanged integer[];
BEGIN
  v.live_view := trellis.live_view(v.home);
  IF v.live_view IS NULL THEN
    -- It may have been dropped by hand.
    PERFORM trellis.move_relation(v.target, address)
    WHERE v.target = trellis.relation_at(trellis.stored_address(address)) AND trellis.relation_at(address) IS NULL;
    RETURN;
  END IF;
  PERFORM trellis.refuse_obstacles(v, v.live_view, v.target);
  unchanged := trellis.unchanged_views();
  PERFORM trellis.hand_over(v, v.live_view, v.target);
  UPDATE trellis.view SET live = false, live_view = NULL WHERE id = v.id;
  PERFORM trellis.keep_unchanged(unchanged), trellis.drop_stand_in(v.home);
END $$;
