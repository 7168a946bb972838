CREATE TABLE IF NOT EXISTS accounts (
  id bigint PRIMARY KEY,
  owner text NOT NULL
);

CREATE TABLE IF NOT EXISTS entries (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  account_id bigint NOT NULL REFERENCES accounts,
  cents integer NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_by_account ON entries (account_id);
