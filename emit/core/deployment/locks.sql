-- The locks of an install. It first waits for what only maintenance uses, which holds up nobody. What
-- the application uses comes as late as it can, and all at once, so that nothing is held during a wait.

CREATE OR REPLACE FUNCTION trellis.relations(names text[]) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT relation FROM unnest(names) AS name, to_regclass(trellis.unescaped(name)) AS relation WHERE relation IS NOT NULL);

CREATE OR REPLACE FUNCTION trellis.sources_of(homes name[]) RETURNS regclass[]
LANGUAGE sql STABLE
RETURN ARRAY(
  SELECT DISTINCT c.relation FROM trellis.view AS v JOIN trellis.source AS s ON s.view = v.id JOIN trellis.capture AS c USING (stem)
  WHERE v.home = ANY (homes));

-- The catalogs have no index by schema, but pg_depend has.
CREATE OR REPLACE FUNCTION trellis.objects_in(schemas name[]) RETURNS TABLE (class oid, object oid)
LANGUAGE plpgsql STABLE ROWS 50 AS $$
BEGIN
  RETURN QUERY
  SELECT classid, objid FROM pg_depend
  WHERE refclassid = 'pg_namespace'::regclass AND refobjid = ANY (ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (schemas)));
END $$;

CREATE OR REPLACE FUNCTION trellis.tables_in(schemas name[]) RETURNS regclass[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT object FROM trellis.objects_in(schemas)
    WHERE class = 'pg_class'::regclass AND (SELECT relkind FROM pg_class WHERE oid = object) = 'r' ORDER BY object);
END $$;

CREATE OR REPLACE FUNCTION trellis.require_ownership(relations regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  foreign_table pg_class;
BEGIN
  SELECT * INTO foreign_table FROM pg_class WHERE oid = ANY (relations) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY oid;
  IF FOUND THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('%s belongs to role %s, but the views of this database are maintained by role %I',
        foreign_table.oid::regclass, foreign_table.relowner::regrole, current_user),
      HINT = format('Make %I its owner, or GRANT %s TO %1$I.', current_user, foreign_table.relowner::regrole);
  END IF;
END $$;

-- Waits for the views' pages and builds, and for whatever vacuums or dumps their tables.
-- The application may be reading a successor or a live view's tables, so those stay open to readers.
CREATE OR REPLACE FUNCTION trellis.lock_views(homes name[]) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1min' AS $$
DECLARE
  busy text := 'the view, as a build or a page is still running';
  wanted record;
BEGIN
  PERFORM trellis.take_lock_row(id, exclusive => true, wait => true) FROM trellis.view WHERE home = ANY (homes) ORDER BY id;
  FOR wanted IN
    SELECT relation, v.live OR relation IN (v.target, v.successor) AS read
    FROM trellis.view AS v, unnest(trellis.tables_in(ARRAY[v.home]) || v.target) AS relation
    WHERE v.home = ANY (homes) AND (relation <> v.target OR trellis.is_target(v.target))
  LOOP
    busy := format('%s, as VACUUM, a dump or a long query is using it', wanted.relation);
    EXECUTE format('LOCK %s IN %s MODE', wanted.relation, CASE WHEN wanted.read THEN 'SHARE UPDATE EXCLUSIVE' ELSE 'ACCESS EXCLUSIVE' END);
  END LOOP;
EXCEPTION WHEN lock_not_available THEN
  RAISE lock_not_available USING MESSAGE = 'could not lock ' || busy, HINT = 'Try again when it has ended.';
END $$;

-- Whether a transaction that has locked one of these relations waits for this one.
CREATE OR REPLACE FUNCTION trellis.is_awaited_by_holder(relations regclass[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  RETURN EXISTS (
    SELECT FROM pg_locks AS waiting
    WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)) AND waitstart < clock_timestamp() - interval '200 ms'
      AND EXISTS (SELECT FROM pg_locks WHERE pid = waiting.pid AND granted AND relation = ANY (relations)));
END $$;

-- Takes locks that the application can queue behind, in the order in which a reader does: views, tables with their logs, and
-- hidden tables. Each attempt waits briefly, and lets go of everything on failure. Of `read` it takes only a reader's lock.
CREATE OR REPLACE FUNCTION trellis.lock_together(
  views regclass[] DEFAULT '{}', tables regclass[] DEFAULT '{}', hidden regclass[] DEFAULT '{}', read regclass[] DEFAULT '{}'
) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
  deadline constant timestamptz := clock_timestamp() + interval '1 minute';
  pause double precision := 0.02;
  busy regclass;
BEGIN
  LOOP
    BEGIN
      FOR busy IN SELECT oid FROM unnest(views) AS wanted JOIN pg_class ON oid = wanted LOOP
        PERFORM trellis.lock_relation(busy);
      END LOOP;
      busy := NULL;
      PERFORM trellis.lock_captures(tables, patience => '0') WHERE tables <> '{}';
      FOR busy IN SELECT oid FROM pg_class WHERE oid = ANY (hidden || read) AND relkind IN ('r', 'p') ORDER BY oid LOOP
        EXECUTE format('LOCK %s IN ACCESS %s MODE', busy, CASE WHEN busy = ANY (hidden) THEN 'EXCLUSIVE' ELSE 'SHARE' END);
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      PERFORM pg_sleep(pause);
      pause := least(pause * 2, 0.7);
      -- In a deadlock the install gives way, before the server's check after a second can choose the application.
      IF clock_timestamp() >= deadline OR trellis.is_awaited_by_holder(views || tables || hidden || read) THEN
        RAISE lock_not_available USING
          MESSAGE = coalesce('could not lock ' || busy, SQLERRM),
          HINT = 'A long transaction or a build is using it. Try again when that has ended.';
      END IF;
    END;
  END LOOP;
END $$;

-- Takes every lock that taking these views apart, and capturing these tables, needs.
CREATE OR REPLACE FUNCTION trellis.lock_for_install(homes name[], tables regclass[], views regclass[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM trellis.lock_views(homes);
  tables := tables || trellis.sources_of(homes);
  views := views || ARRAY(SELECT trellis.live_view(home) FROM unnest(homes) WITH ORDINALITY AS h (home, place) ORDER BY place DESC);
  PERFORM trellis.require_ownership(tables || views);
  PERFORM trellis.lock_together(views, tables, trellis.tables_in(homes));
END $$;
