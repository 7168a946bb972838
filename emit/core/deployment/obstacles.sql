-- What keeps a relation from giving way to its heir.

-- Why a relation cannot give way without something of the user's being lost or changed.
-- A view that is redefined where it stands is its own heir, and its dependents are not in question.
CREATE OR REPLACE FUNCTION trellis.obstacles(v trellis.view, former regclass, heir regclass) RETURNS SETOF text
LANGUAGE plpgsql STABLE AS $$
DECLARE
  replaced constant boolean := former NOT IN (heir, trellis.keeper(v, heir));
BEGIN
  RETURN QUERY
  WITH changed AS (
    SELECT name, old.type AS was, new.type, old.place IS DISTINCT FROM new.place AS moved
    FROM trellis.columns_of(former) AS old LEFT JOIN trellis.columns_of(heir) AS new USING (name)
  ), dependent AS (
    SELECT d.*, coalesce('the maintained view ' || above.name, d.description) AS subject
    FROM trellis.fates(v, former, heir) AS d LEFT JOIN trellis.view AS above ON above.home = (trellis.address(d.reader))[1]
    WHERE former <> heir AND d.fate NOT IN ('stays', 'dropped'))
  SELECT format('%s cannot be moved to %s', subject, CASE trellis.keyword(heir) WHEN 'TABLE' THEN 'another table' ELSE 'the new view' END)
  FROM dependent WHERE fate = 'stuck'
  UNION
  SELECT format('%s belongs to role %s', subject, owner::regrole) FROM dependent WHERE NOT pg_has_role(owner, 'USAGE')
  UNION
  SELECT format('%s uses the column %I, which %s', subject, c.name, coalesce('changes from ' || c.was || ' to ' || c.type, 'goes'))
  FROM dependent JOIN changed AS c ON c.name = ANY (columns)
  WHERE c.type IS NULL OR (c.type <> c.was AND kind NOT IN ('INDEX', 'CONSTRAINT'))
  UNION
  -- An alias with a list of columns, after a table or a join, would give its names to other columns.
  SELECT format('%s names columns by position, and they move', subject)
  FROM dependent, replace(trellis.rebinding(former, kind, object), former::text || ' ', ') ') AS statement
  WHERE statement ~ '\) (\w+|"([^"]|"")+")\((\w+|"([^"]|"")+")[,)]' AND EXISTS (SELECT FROM changed WHERE moved)
    AND kind IN ('VIEW', 'FUNCTION', 'POLICY')
  UNION
  SELECT format(CASE WHEN s.whole_row THEN 'the maintained view %s uses its whole rows' ELSE 'the maintained view %s needs it to be a table' END, above.name)
  FROM trellis.source AS s JOIN trellis.capture AS c USING (stem) JOIN trellis.view AS above ON above.id = s.view
  WHERE c.relation = former AND replaced AND (s.whole_row OR trellis.keyword(heir) <> 'TABLE')
  UNION
  SELECT format('the maintained view %s was compiled to read through it', above.name)
  FROM trellis.views_over(former) AS o JOIN trellis.view AS above ON trellis.address(o.view) = ARRAY[above.home::text, 'query']
  WHERE NOT EXISTS (SELECT FROM trellis.source AS s JOIN trellis.capture AS c USING (stem)
                    WHERE s.view = above.id AND c.relation IN (v.target, v.successor))
  UNION
  SELECT reason FROM pg_class AS c, unnest(ARRAY[
    CASE WHEN NOT pg_has_role(c.relowner, 'USAGE') THEN format('it belongs to role %s', c.relowner::regrole) END,
    CASE WHEN (SELECT option_value::boolean FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_invoker')
      THEN 'it is a security_invoker view, whose grants would show more on a maintained one' END,
    CASE WHEN c.relrowsecurity AND trellis.keyword(heir) <> 'TABLE' THEN 'it has row security, which a view cannot have' END,
    CASE WHEN NOT has_schema_privilege(c.relnamespace, 'CREATE') THEN format('%I may not create tables in its schema', current_user) END,
    CASE WHEN EXISTS (SELECT FROM pg_seclabel WHERE classoid = c.tableoid AND objoid = c.oid) AND former <> heir THEN 'it has security labels' END,
    (SELECT 'its replica identity is the key, which changes' FROM pg_index WHERE indexrelid = trellis.key_index(c.oid) AND indisreplident
       AND trellis.index_statement(indexrelid, '', '') <> coalesce(trellis.index_statement(trellis.key_index(heir), '', ''), '')
       AND trellis.keyword(heir) = 'TABLE'),
    (SELECT format('it inherits from %s', min(inhparent)::regclass) FROM pg_inherits WHERE inhrelid = c.oid AND replaced HAVING count(*) > 0)]) AS reason
  WHERE c.oid = former AND reason IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION trellis.refuse_obstacles(v trellis.view, former regclass, heir regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  reasons constant text := (SELECT string_agg(reason, '; ' ORDER BY reason) FROM trellis.obstacles(v, former, heir) AS reason);
BEGIN
  IF reasons IS NOT NULL THEN
    RAISE dependent_objects_still_exist USING
      MESSAGE = format('cannot replace %s: %s', former, reasons),
      HINT = 'Drop or change each of these first, and make it again after the switch. What another role owns needs ALTER … OWNER TO. '
        'A maintained view can be detached, or changed in the same install.sql.';
  END IF;
END $$;
