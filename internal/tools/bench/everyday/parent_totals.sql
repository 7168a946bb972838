-- about: the commonest view: each parent with a count, a sum and the time of its latest child
-- rows: 400000
-- schema
CREATE TABLE accounts (id bigint PRIMARY KEY, name text, plan text);
CREATE TABLE entries (id bigserial PRIMARY KEY, account_id bigint NOT NULL REFERENCES accounts, amount numeric(12,2), at timestamptz NOT NULL);
CREATE INDEX ON entries (account_id, at);
-- query
SELECT a.id, a.name, a.plan, count(e.id) AS entries, coalesce(sum(e.amount), 0) AS balance, max(e.at) AS last_at
FROM accounts a LEFT JOIN entries e ON e.account_id = a.id GROUP BY a.id
-- data
INSERT INTO accounts SELECT i, 'account ' || i, 'p' || i % 3 FROM generate_series(1, 20000) i;
INSERT INTO entries (account_id, amount, at) SELECT 1 + i::bigint * 7919 % 20000, i % 997 / 10.0, '2026-01-01'::timestamptz + i * interval '1 s' FROM generate_series(1, :rows) i;
-- small
INSERT INTO entries (account_id, amount, at) VALUES (:turn, 5, now());
-- small
DELETE FROM entries WHERE account_id = :turn AND at > '2026-06-01';
-- large
UPDATE entries SET amount = amount + 1 WHERE id % 2 = 0;
