package capture_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/oracle"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const meaningSchema = `
	CREATE TYPE mood AS ENUM ('sad', 'glad');
	CREATE TYPE tone AS ENUM ('low', 'high');
	CREATE TYPE place AS (town text, zip text);
	CREATE TYPE span AS (first int, last int);
	CREATE DOMAIN small AS int CHECK (VALUE < 100);
	CREATE DOMAIN stored AS int;
	CREATE COLLATION plain FROM "C";
	CREATE TEXT SEARCH DICTIONARY stems (TEMPLATE = snowball, LANGUAGE = english);
	CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
	CREATE TABLE rates (rate int);
	CREATE TABLE t (x int, word text, mood mood, tone tone, places place[], span span, stored stored);
	INSERT INTO t VALUES (1, 'the cats', 'sad', 'low', '{"(Ayr,K1)"}', (1, 2), 1), (2, 'dogs', 'glad', 'high', '{}', (3, 5), 2), (NULL, NULL, NULL, NULL, NULL, NULL, NULL);
	CREATE FUNCTION gross(net int, rate int DEFAULT 2) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT coalesce(net, 1) * rate';
	CREATE FUNCTION inner_part(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT n + 1';
	CREATE FUNCTION outer_part(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN public.inner_part(n); END';
	CREATE FUNCTION proved(n int) RETURNS int LANGUAGE sql AS 'SELECT n * 2';
	CREATE FUNCTION is_sad(m mood) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$ SELECT m::text = 'sad' $$;
	CREATE FUNCTION blend(a int, b int) RETURNS int LANGUAGE sql IMMUTABLE STRICT RETURN a + b;
	CREATE OPERATOR <+> (LEFTARG = int, RIGHTARG = int, FUNCTION = blend);
	CREATE FUNCTION add(a int, b int) RETURNS int LANGUAGE sql IMMUTABLE STRICT RETURN a + b;
	CREATE AGGREGATE total(int) (SFUNC = add, STYPE = int, INITCOND = '0');`

// A change is DDL, and how the view over an expression must respond to it.
type change struct{ sql, want string }

var meanings = []struct {
	expression string
	changes    []change
}{
	{"gross(x)", []change{
		{"CREATE OR REPLACE FUNCTION gross(net int, rate int DEFAULT 3) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT coalesce(net, 1) * rate'", "built"},
		{"SELECT 1; CREATE OR REPLACE FUNCTION gross(net int, rate int DEFAULT 3) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT coalesce(net, 1) * rate'", "applied"},
		{"ALTER FUNCTION gross COST 7 PARALLEL SAFE; GRANT EXECUTE ON FUNCTION gross TO pg_monitor", "applied"},
		{"ALTER FUNCTION gross STRICT", "built"},
		{"ALTER FUNCTION gross SECURITY DEFINER", "built"},
		{"ALTER FUNCTION gross STABLE", "built"},
	}},
	{"outer_part(x)", []change{{"CREATE OR REPLACE FUNCTION inner_part(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT n + 2'", "built"}}},
	{"proved(x)", []change{
		{"CREATE OR REPLACE FUNCTION proved(n int) RETURNS int LANGUAGE sql AS 'SELECT n * 3'", "built"},
		{"CREATE OR REPLACE FUNCTION proved(n int) RETURNS int LANGUAGE sql AS 'SELECT n * max(rate) FROM public.rates'", "stopped"},
	}},
	{"x <+> 1", []change{{"CREATE OR REPLACE FUNCTION blend(a int, b int) RETURNS int LANGUAGE sql IMMUTABLE STRICT RETURN a - b", "built"}}},
	{"total(x)", []change{
		{"CREATE OR REPLACE AGGREGATE total(int) (SFUNC = add, STYPE = int, INITCOND = '10')", "built"},
		{"CREATE OR REPLACE FUNCTION add(a int, b int) RETURNS int LANGUAGE sql IMMUTABLE STRICT RETURN a * b", "built"},
	}},
	{"is_sad(mood)", []change{{"ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "built"}}},
	{"to_jsonb(tone)", []change{{`CREATE FUNCTION loud(tone) RETURNS json LANGUAGE sql IMMUTABLE RETURN '"!"'::json;
		CREATE CAST (tone AS json) WITH FUNCTION loud(tone)`, "built"}}},
	{"to_jsonb(places)", []change{{"ALTER TYPE place RENAME ATTRIBUTE zip TO postcode", "built"}, {"ALTER TYPE place DROP ATTRIBUTE town", "built"}}},
	{"(span).first", []change{{`ALTER TYPE span RENAME ATTRIBUTE first TO spare; ALTER TYPE span RENAME ATTRIBUTE last TO first;
		ALTER TYPE span RENAME ATTRIBUTE spare TO last`, "stopped"}}},
	{"x::small", []change{{"ALTER DOMAIN small ADD CHECK (VALUE > 0)", "built"}}},
	{"stored + 1", []change{{"ALTER DOMAIN stored ADD CHECK (VALUE > 0)", "applied"}}},
	{"max(word COLLATE plain)", []change{{"ALTER COLLATION plain RENAME TO bytewise", "stopped"}}},
	{"to_tsvector('words', word)", []change{
		{"ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH stems", "built"},
		{"ALTER TEXT SEARCH DICTIONARY stems (STOPWORDS = english)", "built"},
		{"ALTER TEXT SEARCH CONFIGURATION words RENAME TO terms", "stopped"},
	}},
}

func TestChangesOfMeaning(t *testing.T) {
	t.Parallel()
	var views strings.Builder
	for i, meaning := range meanings {
		fmt.Fprintf(&views, "CREATE VIEW v%d AS SELECT %s AS value FROM t;\n", i, meaning.expression)
	}
	f := viewtest.New(t, meaningSchema, views.String())
	f.Drain(t)
	for i, meaning := range meanings {
		view := f.Views[i]
		for _, c := range meaning.changes {
			f.Exec(t, c.sql)
			if got := response(t, f, view.Name); got != c.want {
				t.Errorf("the view of %s was %s, want %s, after %s", meaning.expression, got, c.want, c.sql)
			} else if got != "stopped" {
				if err := oracle.Check(t.Context(), f.Pool, view, f.Options); err != nil {
					t.Errorf("after %s: %s", c.sql, pgtest.Describe(err))
				}
			}
		}
	}
}

// PostgreSQL refuses these if a stored expression has a constant whose row type contains the domain.
func TestTheDomainOfAColumnCanBeAltered(t *testing.T) {
	t.Parallel()
	const schema = `
		CREATE DOMAIN cents AS int;
		CREATE TABLE shops (id cents PRIMARY KEY, rent cents);
		CREATE TABLE sales (shop cents, price cents) PARTITION BY RANGE (shop);
		CREATE TABLE all_sales PARTITION OF sales DEFAULT;
		CREATE INDEX ON sales (shop);`
	const views = `
		CREATE VIEW joined AS SELECT s.id, s.rent, x.price FROM shops s LEFT JOIN sales x ON x.shop = s.id;
		CREATE VIEW grouped AS SELECT price, max(shop) AS last, sum(100 / price) AS share FROM sales GROUP BY price;
		CREATE VIEW ranked AS SELECT id, rent, rank() OVER (ORDER BY rent) FROM shops;`
	for _, live := range []string{"off", "on"} {
		f := viewtest.New(t, schema, "SET trellis.live = "+live+";"+views)
		f.Drain(t)
		f.Exec(t, "ALTER DOMAIN cents ADD CHECK (VALUE > 0); ALTER DOMAIN cents SET DEFAULT 1")
		f.Step(t, "INSERT INTO shops VALUES (1, 2); INSERT INTO sales VALUES (1, 5)")
	}
}

func TestKeysThatLoseAnAttribute(t *testing.T) {
	t.Parallel()
	const schema = "CREATE TYPE place AS (zip int, town text); CREATE TABLE t (id int PRIMARY KEY, place place);"
	for _, live := range []string{"off", "on"} {
		f := viewtest.New(t, schema, "SET trellis.live = "+live+`;
			CREATE VIEW v AS SELECT place, count(*), max(id) FROM t GROUP BY place;
			CREATE VIEW routes AS SELECT ARRAY[place] AS route, count(*) FROM t GROUP BY 1;
			CREATE VIEW pairs AS SELECT a.id, count(*) FROM t a JOIN t b USING (place) GROUP BY 1;`)
		f.Step(t, "INSERT INTO t SELECT i, ROW(i, md5((i % 500)::text))::place FROM generate_series(1, 1000) AS i")
		f.Step(t, "ALTER TYPE place DROP ATTRIBUTE zip")
		f.Step(t, "INSERT INTO t SELECT -id, place FROM t WHERE id % 20 = 0")
		if live == "on" && pgtest.Value[int](t, f.Pool, "SELECT count(*) FROM t, v_get(t.place)") != 1050 {
			t.Error("the key's index does not find every row")
		}
	}
}

func TestKeysThatLoseAnAttributeWhileDetached(t *testing.T) {
	t.Parallel()
	const (
		schema = "CREATE TYPE place AS (zip int, town text); CREATE TABLE t (id int PRIMARY KEY, place place);"
		drop   = "ALTER TYPE place DROP ATTRIBUTE zip;"
		view   = "CREATE VIEW v AS SELECT place, count(*) FROM t GROUP BY place;"
	)
	f := viewtest.New(t, schema, view)
	f.Step(t, "INSERT INTO t SELECT i, ROW(i, md5((i % 500)::text))::place FROM generate_series(1, 1000) AS i")
	f.Exec(t, "SELECT trellis.detach('v');"+drop)
	f = viewtest.Install(t, f.DB, schema+drop, view)
	f.Drain(t)
	f.Check(t)
	f.Step(t, "INSERT INTO t SELECT -id, place FROM t WHERE id % 20 = 0")
}
