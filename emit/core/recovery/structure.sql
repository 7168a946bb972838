-- The registry of hidden tables, which builds, verify and repair work from.

-- Registers the table <label>_<kind>. The view <label>_expected says what it should hold.
CREATE OR REPLACE FUNCTION trellis.add_table(
  home name, label name, kind trellis.table_kind, identity name[], partials name[], source name DEFAULT NULL, locators name[] DEFAULT '{}'
) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.side (view, label, cells, expected, source, locators, kind, identity, partials)
  SELECT v.id, label, label || '_' || kind::text, label || '_expected', source, locators, kind, identity, partials
  FROM trellis.view AS v WHERE v.home = add_table.home;
END;

-- The columns of a hidden table in order, without some of them.
CREATE OR REPLACE FUNCTION trellis.columns_except(stored regclass, left_out name[]) RETURNS name[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = stored AND attnum > 0 AND attname <> ALL (left_out) ORDER BY attnum);
