package live

import (
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

const catalogue = `
	CREATE TABLE parts (name text PRIMARY KEY, code text COLLATE "C", label text COLLATE "POSIX");
	CREATE TABLE offers (id serial PRIMARY KEY, name text, code text COLLATE "C", price int);
	CREATE INDEX ON offers (name, price);
	INSERT INTO parts SELECT i, 'c', i FROM generate_series(0, 49) AS i;
	INSERT INTO offers (name, code, price) SELECT i % 50, 'c', i FROM generate_series(1, 2000) AS i`

func TestASearchReadsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, catalogue, liveOn+`
		CREATE VIEW totals AS SELECT id::text AS tag, sum(price) AS total FROM offers GROUP BY 1;
		CREATE VIEW labels AS SELECT label, count(*) AS parts FROM parts GROUP BY label;
		CREATE VIEW offered AS SELECT o.id, p.label FROM offers o JOIN parts p USING (name, code);
		CREATE VIEW cheapest AS SELECT name, min(price) AS price FROM offers GROUP BY name;`)
	f.Drain(t)
	f.Exec(t, "ANALYZE")
	for _, c := range []struct {
		name, write, read, want, table string
		most                           int
	}{
		{"a text key", "", "SELECT total FROM totals_get('7')", "(7)", "totals_stored", 5},
		{"a key with a collation", "", "SELECT parts FROM labels_get('7')", "(1)", "parts", 0},
		{"keys of two collations", "UPDATE parts SET label = 'x' WHERE name = '7'",
			"SELECT count(*) FROM offered WHERE label = 'x'", "(40)", "offers", 100},
		{"the first rows of many keys", "UPDATE offers SET price = price + 5000 WHERE id <= 50",
			"SELECT sum(price) FROM cheapest", "(3775)", "offers", 300},
	} {
		conn := f.Connect(t)
		run(t, conn, "BEGIN; "+c.write)
		written := rowsRead(t, conn, c.table)
		expect(t, conn, c.read, c.want)
		if read := rowsRead(t, conn, c.table) - written; read > c.most {
			t.Errorf("%s: it read %d rows of %s, want at most %d", c.name, read, c.table, c.most)
		}
		run(t, conn, "ROLLBACK")
	}
}
