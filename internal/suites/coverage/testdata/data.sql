-- Values come from small sets, so that rows meet, tie and are NULL often.
CREATE FUNCTION pick(VARIADIC choices anycompatiblearray) RETURNS anycompatible LANGUAGE sql AS $$
  SELECT CASE WHEN random() < 0.88 THEN choices[1 + floor(random() * cardinality(choices))] END $$;
CREATE FUNCTION upto(n int) RETURNS int LANGUAGE sql AS $$ SELECT CASE WHEN random() < 0.9 THEN floor(random() * n)::int END $$;

CREATE PROCEDURE fill(round int) LANGUAGE sql AS $$
  SELECT setseed(round / 100.0);
  INSERT INTO people SELECT floor(random() * 10), coalesce(pick('ann', 'bo', 'Cy'), 'di'), pick('Oslo', 'Rome', 'Lima'), upto(10),
    current_date - upto(60), pick('{"a": 1, "b": [1, 2]}', '{"a": 2}', '{"c": "x", "b": []}')::jsonb
    FROM generate_series(1, 8) ON CONFLICT DO NOTHING;
  INSERT INTO products SELECT floor(random() * 6), pick('count', 'word'), upto(900) / 100.0, pick('{a,b}', '{b}', '{}', '{c,NULL}')::text[]
    FROM generate_series(1, 5) ON CONFLICT DO NOTHING;
  INSERT INTO orders SELECT floor(random() * 30), upto(12), pick('open', 'paid', 'void')::stage, upto(8) * 5.25, upto(3),
    now() + (upto(280) - 160) * interval '7 hours' FROM generate_series(1, 18) ON CONFLICT DO NOTHING;
  INSERT INTO lines SELECT upto(30), upto(7), upto(4), pick('1', '22', 'x') FROM generate_series(1, 25);
  INSERT INTO posts SELECT floor(random() * 30), upto(12), upto(6) - 2, localtimestamp - upto(90) * interval '11 hours'
    FROM generate_series(1, 14) ON CONFLICT DO NOTHING;
  INSERT INTO oddities SELECT floor(random() * 40), upto(7), pick(1.0, 1.00, 1, 2.5, -2.50, 0, 7.125, 1e20, 'NaN', 'Infinity', '-Infinity'),
    pick(0, '-0', 0.5, 1.25, -4, 1024, 'NaN', 'Infinity'::float8), pick('1 day', '24 hours', '1 month', '30 days', '-90 min'::interval),
    pick('ab', 'AB', 'Ab', 'c'), pick('{"(a,1)","(b,2)"}', '{"(,)",NULL}', '{}')::pair[], pick('{"k": 1}', '{"k":1}', '[]')::json
    FROM generate_series(1, 16) ON CONFLICT DO NOTHING;
$$;

CREATE PROCEDURE shuffle(round int) LANGUAGE sql AS $$
  SELECT setseed(round / 100.0);
  UPDATE people SET city = pick('Oslo', 'Rome', 'Lima'), boss_id = upto(10) WHERE random() < 0.4;
  UPDATE products SET price = upto(900) / 100.0, kind = pick('count', 'word') WHERE random() < 0.4;
  UPDATE orders SET person_id = upto(12), stage = pick('open', 'paid', 'void')::stage WHERE random() < 0.3;
  UPDATE orders SET total = total + 1, placed = placed + interval '6 days' WHERE random() < 0.3;
  UPDATE lines SET qty = upto(4), product_id = upto(7) WHERE random() < 0.3;
  UPDATE posts SET score = upto(6) - 2, person_id = upto(12) WHERE random() < 0.3;
  UPDATE oddities SET n = n * 1.0, span = justify_hours(span), word = upper(word COLLATE "C"), f = -f WHERE random() < 0.4;
  DELETE FROM people WHERE random() < 0.2;
  DELETE FROM orders WHERE random() < 0.2;
  DELETE FROM lines WHERE random() < 0.2;
  DELETE FROM posts WHERE random() < 0.2;
  DELETE FROM oddities WHERE random() < 0.4;
$$;
