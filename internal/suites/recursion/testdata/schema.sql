-- A forest: a parent's id is below its child's. The same links are there as text, and in bigint.
CREATE TABLE nodes (
  id integer PRIMARY KEY, parent integer, name varchar(20) COLLATE "C", kind smallint, weight numeric,
  code text GENERATED ALWAYS AS ('n' || id::text) STORED, parent_code text GENERATED ALWAYS AS ('n' || parent::text) STORED
);
CREATE INDEX ON nodes (parent);
CREATE TABLE kinds (id smallint PRIMARY KEY, label text);
CREATE TABLE docs (node bigint, bytes integer);
CREATE INDEX ON docs (node);
CREATE TABLE blocked (node integer);
-- A graph with cycles, loops and repeated edges, once with indexes and once without.
CREATE TABLE edges (source integer, target integer, cost numeric);
CREATE INDEX ON edges (source);
CREATE INDEX ON edges (target);
CREATE TABLE links (source integer, target integer) PARTITION BY LIST ((source % 2));
CREATE TABLE links_even PARTITION OF links FOR VALUES IN (0);
CREATE TABLE links_odd PARTITION OF links DEFAULT;
CREATE TABLE bundles (id integer PRIMARY KEY, parts integer[], settings jsonb);
