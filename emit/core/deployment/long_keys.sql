-- A target whose key is too long for a btree.

-- Replaces the target's unique index by one that holds only a hash of the long columns, named as in the view target, and
-- gives each of those a hash index for readers. A btree is kept until then, as it also serves ranges and ORDER BY.
-- Returns false if this has been done, or if something of the user's needs the index as it is.
CREATE OR REPLACE FUNCTION trellis.loosen_key(home name, long_columns name[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  written constant regclass := format('%I.target', home);
  relation constant regclass := trellis.anchored_table(written);
  index constant regclass := trellis.key_index(relation);
  index_name constant name := (trellis.address(index))[2];
  long name[];
  short name[];
BEGIN
  IF NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = index AND indexprs IS NULL AND NOT indisreplident)
     OR EXISTS (SELECT FROM pg_constraint WHERE conindid = index) THEN
    RETURN false;
  END IF;
  SELECT array_agg(shown.name ORDER BY key.place) FILTER (WHERE hidden.name = ANY (long_columns)),
         array_agg(shown.name ORDER BY key.place) FILTER (WHERE hidden.name <> ALL (long_columns))
  INTO long, short
  FROM pg_index, unnest(indkey::smallint[]) WITH ORDINALITY AS key (attnum, place)
    JOIN trellis.columns_of(relation) AS shown USING (attnum) JOIN trellis.columns_of(written) AS hidden ON hidden.place = shown.place + 1
  WHERE indexrelid = index;
  EXECUTE format('ALTER INDEX %s RENAME TO %I', index, 'trellis_former_' || index::oid);
  EXECUTE format('CREATE UNIQUE INDEX %I ON %s (%shash_record_extended(ROW(%s), 0)) NULLS NOT DISTINCT',
    index_name, relation, trellis.each(short, '%I, '), trellis.each(long, '%I', ', '));
  EXECUTE trellis.each(long, format('CREATE INDEX ON %s USING hash (%%I);', replace(relation::text, '%', '%%')));
  EXECUTE format('DROP INDEX %s', index);  -- last, as from here readers wait for the page
  RETURN true;
END $$;
