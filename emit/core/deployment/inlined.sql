-- The install's check of the functions whose bodies were written into a view.

-- What follows a function's name in a CREATE FUNCTION for it, as the server prints it, without options or a body in quotes.
CREATE OR REPLACE FUNCTION trellis.printed_function(routine regprocedure) RETURNS text
LANGUAGE sql STABLE
RETURN format('(%s) RETURNS %s LANGUAGE sql %s', pg_get_function_arguments(routine), pg_get_function_result(routine),
  coalesce(pg_get_function_sqlbody(routine), 'AS '''''));

-- Makes a function in a view's schema under a search path, reads it back and drops it.
CREATE OR REPLACE FUNCTION trellis.try_function(home name, name name, definition text, path text, OUT printed text, OUT body text, OUT equalities oid[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off SET client_min_messages = warning AS $$
DECLARE
  statement constant text := format('CREATE FUNCTION %I.%I %s', home, name, definition);
  made regprocedure;
BEGIN
  PERFORM set_config('search_path', path, true);
  EXECUTE statement;
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  SELECT oid, trellis.printed_function(oid), prosrc, trellis.own_equalities('pg_proc', oid) INTO STRICT made, printed, body, equalities
  FROM pg_proc WHERE proname = try_function.name AND pronamespace = to_regnamespace(quote_ident(home));
  EXECUTE format('DROP FUNCTION %s', made);
END $$;

-- A body in quotes without its layout and line comments, which editors and migration tools change.
CREATE OR REPLACE FUNCTION trellis.body_words(body text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN btrim(regexp_replace(replace(body, E'\r\n', E'\n'), '(''[^'']*''|"[^"]*")|(?:--[^\n]*|\s)+', '\1 ', 'g'));

-- Aborts unless a function is what the compiler took it for. The compiled definition is made again, and both are
-- printed, twice since printing is not always undone by parsing. Options that cannot change a result are not compared.
CREATE OR REPLACE FUNCTION trellis.check_function(
  home name, routine regprocedure, is_strict boolean, path text, definition text, settings text[] DEFAULT '{}', own_path text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  actual constant pg_proc := (SELECT p FROM pg_proc AS p WHERE oid = routine);
  actual_settings constant text[] := ARRAY(SELECT lower(split_part(setting, '=', 1)) FROM unnest(actual.proconfig) AS setting);
  actual_path constant text[] := ARRAY(
    SELECT schema FROM unnest(actual.proconfig) AS setting,
      regexp_matches(substring(setting FROM '^search_path=(.*)'), '"(?:[^"]|"")+"(?!")|[^\s",]+', 'g') WITH ORDINALITY AS m (part, place),
      unnest(parse_ident(part[1])) AS schema
    WHERE schema NOT IN ('$user', 'pg_temp') GROUP BY schema ORDER BY min(place));
  both_printed text[] := ARRAY[trellis.printed_function(routine)];
  compiled_body text;
  compiled_equalities oid[];
  failure text;
BEGIN
  BEGIN
    SELECT both_printed || compiled.printed, compiled.body, compiled.equalities INTO both_printed, compiled_body, compiled_equalities
    FROM trellis.try_function(home, actual.proname, definition, path) AS compiled;
    FOR round IN 1..2 LOOP
      EXIT WHEN both_printed[1] = both_printed[2];
      FOR i IN 1..2 LOOP
        both_printed[i] := (trellis.try_function(home, actual.proname, both_printed[i], 'pg_catalog, pg_temp')).printed;
      END LOOP;
    END LOOP;
  EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR invalid_schema_name THEN
    failure := SQLERRM;
  END;
  IF failure IS NOT NULL OR both_printed[1] <> both_printed[2] OR trellis.body_words(compiled_body) <> trellis.body_words(actual.prosrc)
    OR actual.proisstrict <> is_strict OR NOT (actual_settings <@ settings AND actual_settings @> settings) OR actual_path <> own_path
    OR compiled_equalities <> trellis.own_equalities('pg_proc', routine)
  THEN
    RAISE invalid_object_definition USING
      MESSAGE = format('function %s differs from the one that was compiled', routine) || coalesce(': ' || failure, ''),
      HINT = 'Compile again with the present schema, or with --database-url.';
  END IF;
END $$;
