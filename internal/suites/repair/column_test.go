package repair_test

import "testing"

func TestAValueThatFailsForOneGroupIsNullAndReported(t *testing.T) {
	t.Parallel()
	const ratio = `sum(a.x::int) / sum(a.d) AS "_ratio"`
	w := newWorld(t, tables, `
		CREATE VIEW grouped AS SELECT a.g, count(*) AS n, `+ratio+` FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1;
		CREATE VIEW keyless AS SELECT count(*) AS n, `+ratio+` FROM a LEFT JOIN b ON a.k = b.k GROUP BY a.g;
		CREATE VIEW extremes AS SELECT a.g, count(*) AS n, max(a.x::int) / sum(a.d) AS "_ratio" FROM a LEFT JOIN b ON a.k = b.k GROUP BY 1;`)
	wantQuarantined := func(n string) {
		t.Helper()
		for _, view := range w.Views {
			want(t, w, "SELECT n::text FROM "+view.Name+" WHERE _ratio IS NULL", n)
		}
		want(t, w, "SELECT concat_ws(' ', view, source, key -> 'g', output, error) FROM trellis.held ORDER BY 1",
			`extremes "p" _ratio division by zero`, `grouped "p" _ratio division by zero`, `keyless "p" _ratio division by zero`)
		want(t, w, "SELECT DISTINCT state || held FROM trellis.status", "degraded1")
		w.verify(t)
	}
	w.write(t, "UPDATE a SET d = -1 WHERE id = 1")
	w.page(t)
	wantQuarantined("4")
	w.write(t, "INSERT INTO b VALUES (6, 1)")
	w.page(t)
	wantQuarantined("6")
	for _, command := range []string{"release", "rebuild", "repair"} {
		w.each(t, "CALL trellis."+command+"('{view}')")
		wantQuarantined("6")
	}

	// The other groups' values are still verified, and so is the NULL.
	w.damage(t, "UPDATE grouped SET _ratio = 99 WHERE g IS NOT NULL")
	want(t, w, "SELECT key ->> 'g' FROM trellis.verify('grouped') ORDER BY 1", "p", "q")
	w.Exec(t, "CALL trellis.repair('grouped')")
	wantQuarantined("6")

	for _, mending := range []string{"UPDATE a SET d = 2 WHERE id = 1", "DELETE FROM a WHERE g = 'p'", "TRUNCATE a"} {
		w.Step(t, mending)
		w.wantHeld(t, 0, "")
		w.write(t, rows+"UPDATE a SET d = -1 WHERE id = 1")
		w.page(t)
		wantQuarantined("4")
	}
}

func TestAQuarantinedValueIsNullInTheViewAbove(t *testing.T) {
	t.Parallel()
	w := newWorld(t, tables, `
		CREATE VIEW v AS SELECT 10 / sum(d) AS ratio FROM a;
		CREATE VIEW above AS SELECT count(ratio) AS known FROM v;`)
	w.write(t, "UPDATE a SET d = 0")
	w.Drain(t)
	w.verify(t)
	want(t, w, "SELECT known::text FROM above", "0")
	want(t, w, "SELECT format('%s %s %s', view, state, held) FROM trellis.status", "above degraded 0", "v degraded 1")
	w.Step(t, "UPDATE a SET d = 1")
	w.wantHeld(t, 0, "")
}
