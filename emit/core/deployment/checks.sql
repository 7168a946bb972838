-- Checks that the server has what a view was compiled for.

-- Aborts if a plain view is not what the compiler took it for, as its query is part of the generated SQL. Both are made
-- again and printed, twice since printing is not always undone by parsing. What cannot be compared that way passes.
CREATE OR REPLACE FUNCTION trellis.check_plain_view(view_name text, has_star boolean, path text, definition text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  actual constant regclass := to_regclass(trellis.unescaped(view_name));
  reads constant text := 'SELECT refobjid, refobjsubid FROM pg_catalog.pg_rewrite AS r JOIN pg_catalog.pg_depend AS d ON d.objid = r.oid '
    'WHERE d.classid = ''pg_catalog.pg_rewrite''::regclass AND r.ev_class = %L::regclass AND refobjid <> r.ev_class';
  printed text[] := ARRAY[pg_get_viewdef(actual)];
  unsure boolean;
  compares_alike boolean;
BEGIN
  -- While a maintained view lends its name to its successor, that name means another table.
  EXECUTE format('SELECT EXISTS (SELECT FROM trellis.view, (%s) AS r WHERE successor IS NOT NULL AND target = refobjid)', format(reads, actual))
  INTO unsure;
  IF unsure OR printed[1] IS NULL THEN
    RETURN;
  END IF;
  BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE 'CREATE TEMPORARY VIEW trellis_compiled ' || definition;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    -- A star takes in the columns that were added after the view was made.
    EXECUTE format('SELECT EXISTS (%s EXCEPT %s)', format(reads, 'trellis_compiled'), format(reads, actual)) INTO unsure;
    printed[2] := pg_get_viewdef('trellis_compiled'::text::regclass);
    compares_alike := trellis.own_equalities('pg_class', actual) = trellis.own_equalities('pg_class', 'trellis_compiled'::text::regclass);
    FOR round IN 1..2 LOOP
      FOR i IN 1..2 LOOP
        EXECUTE 'DROP VIEW trellis_compiled; CREATE TEMPORARY VIEW trellis_compiled AS ' || printed[i];
        printed[i] := pg_get_viewdef('trellis_compiled'::text::regclass);
      END LOOP;
    END LOOP;
    DROP VIEW trellis_compiled;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN
    RETURN;
  END;
  IF (printed[1] <> printed[2] OR NOT compares_alike) AND NOT (has_star AND unsure) THEN
    RAISE invalid_object_definition USING
      MESSAGE = format('the plain view %s differs from the one that was compiled', actual),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;

-- Aborts unless two relations have the same columns, in name, type and collation.
CREATE OR REPLACE FUNCTION trellis.check_columns(subject text, actual regclass, compiled regclass, by_name boolean DEFAULT true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  difference text;
BEGIN
  SELECT string_agg(format('%s, compiled as %s', coalesce(quote_ident(a.name) || ' ' || a.type, 'no column'),
                           coalesce(quote_ident(c.name) || ' ' || c.type, 'no column')), '; ' ORDER BY place)
  INTO difference
  FROM (SELECT * FROM trellis.columns_of(actual) WHERE by_name OR name <> '_leaf') AS a FULL JOIN trellis.columns_of(compiled) AS c USING (place)
  WHERE a.type IS DISTINCT FROM c.type OR (by_name AND a.name <> c.name);
  IF difference IS NOT NULL THEN
    RAISE datatype_mismatch USING
      MESSAGE = format('the column types of %s differ from those compiled: it has %s', subject, difference),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;
