-- about: an OR over two tables implies a filter on each, and here holds the join's equality too
-- rows: 300000
-- schema
CREATE TABLE books (code char(8) PRIMARY KEY, genre int);
CREATE TABLE loans (id serial PRIMARY KEY, book char(8), channel int, days int, fee numeric(8,2));
-- query
SELECT sum(fee) AS fees FROM loans l, books b
WHERE (b.code = l.book AND l.channel = 1 AND b.genre = 1 AND l.days < 10)
   OR (b.code = l.book AND l.channel = 1 AND b.genre = 2 AND l.days > 20)
-- data
INSERT INTO books SELECT i, i % 100 FROM generate_series(1, 20000) i;
INSERT INTO loans (book, channel, days, fee) SELECT 1 + i % 20000, i % 29, i % 31, 1 FROM generate_series(1, :rows) i;
-- small
INSERT INTO loans (book, channel, days, fee) VALUES ('1', 1, 1, :turn);
