INSERT INTO t (shop, qty, mood, email, tags, config, plain, posix) VALUES
  (1, 1, 'sad', 'Admin', 'a=>1', 'house', 'Cats', 'dogs'), (1, 2, 'glad', 'ADMIN', 'b=>2', 'simple', 'cats', 'Dogs'),
  (2, 3, NULL, 'b', NULL, NULL, NULL, NULL), (2, 3, 'glad', 'B', '', 'house', 'Z', 'a');
