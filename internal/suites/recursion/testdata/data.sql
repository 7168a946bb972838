CREATE FUNCTION below(n integer) RETURNS integer LANGUAGE sql RETURN floor(random() * n);

-- Changes about one row in so many of each table, and adds some.
CREATE PROCEDURE churn(seed integer, one_in integer) LANGUAGE plpgsql AS $$
DECLARE
  added constant integer := 1 + 24 / one_in;
BEGIN
  PERFORM setseed(seed / 1000.0);
  DELETE FROM nodes WHERE below(2 * one_in) = 0;
  UPDATE nodes SET parent = nullif(below(id), 0) WHERE below(one_in) = 0;
  UPDATE nodes SET name = 'b' || below(9), kind = below(4), weight = nullif(below(5), 0) WHERE below(one_in) = 0;
  INSERT INTO nodes SELECT i, CASE WHEN i > 2 THEN 1 + below(i - 1) END, 'a' || i, below(4), round(below(30) / 10.0, below(3))
  FROM generate_series(1, 24) AS i WHERE below(one_in) < 3 ON CONFLICT DO NOTHING;
  DELETE FROM kinds WHERE below(one_in) = 1;
  INSERT INTO kinds SELECT below(4), 'k' || below(3) FROM generate_series(1, added) ON CONFLICT (id) DO NOTHING;
  DELETE FROM docs WHERE below(one_in) = 0;
  INSERT INTO docs SELECT below(24), below(100) FROM generate_series(1, added);
  DELETE FROM blocked WHERE below(2) = 0;
  INSERT INTO blocked SELECT 3 + below(20) FROM generate_series(1, below(3));
  DELETE FROM edges WHERE below(one_in) = 0;
  UPDATE edges SET target = nullif(below(11), 10) WHERE below(2 * one_in) = 0;
  INSERT INTO edges SELECT below(10), below(10), round(1 + below(3), below(2)) FROM generate_series(1, added / 2 + 1);
  DELETE FROM links WHERE below(one_in) = 0;
  INSERT INTO links SELECT below(8), below(8) FROM generate_series(1, added / 2 + 1);
  DELETE FROM bundles WHERE below(one_in) = 1;
  INSERT INTO bundles SELECT below(8), ARRAY[below(8), below(8)], jsonb_build_object('a', below(3), 'b', jsonb_build_object('c', below(3), 'd', '{}'::jsonb))
  FROM generate_series(1, added) ON CONFLICT DO NOTHING;
END $$;
