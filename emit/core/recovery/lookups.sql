-- The registry of the ways in which pages read sources.

CREATE OR REPLACE FUNCTION trellis.add_lookup(home name, source name, columns name[]) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO trellis.lookup SELECT v.id, source, columns FROM trellis.view AS v WHERE v.home = add_lookup.home ON CONFLICT DO NOTHING;
END;

-- Names each index that the view's pages rely on and the server lacks. The view stays exact without it.
CREATE OR REPLACE FUNCTION trellis.index_notes(v trellis.view) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN ARRAY(
    SELECT format('is slow: its pages look rows up in %s, which has no index on (%s)', relation, names)
    FROM trellis.lookup AS l, LATERAL (
      SELECT min(a.relation)::regclass AS relation, array_agg(a.attnum) AS attnums,
        string_agg(quote_ident(trellis.column_name(a.relation, a.attnum)), ', ' ORDER BY array_position(l.columns, a.name)) AS names
      FROM trellis.anchored(to_regclass(trellis.hidden(v, l.source, 'source'))) AS a WHERE a.name = ANY (l.columns)) AS sought
    WHERE l.view = v.id AND relation IS NOT NULL AND NOT EXISTS (
      SELECT FROM pg_index WHERE indrelid = relation AND indisvalid AND indpred IS NULL AND indkey[0] = ANY (attnums))
    ORDER BY 1);
END $$;
