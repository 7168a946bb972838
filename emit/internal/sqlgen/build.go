package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// A build must read all sources in one snapshot, and so in one statement. That fills every table which is computed from
// a source, and those below it. The other tables follow from their definitions. If the target itself is
// computed from a source, as it is where nothing is stored, the one statement is the one that writes it.

func (g *generator) buildFunctions() sql.Text {
	var scans []sql.Text
	t, f := g.target(), g.fresh(&scans)
	from := g.view.Target.From
	if results := ir.Results(from); results != nil {
		from = results
	}
	direct, _ := g.reaches(from)
	if side, isSide := from.(*ir.Side); isSide && !side.LookedUp {
		direct = false
	}

	rows := relation{text: g.rows(from)}
	if direct {
		rows = f.of(from)
	}
	var clears, derives []sql.Text
	for _, table := range g.hiddenTables() {
		clears = append(clears, "DELETE FROM "+g.object(table.label, table.suffix)+";")
		if table.side == nil {
			continue
		}
		if source, _ := g.reaches(table.side); source {
			f.of(table.side)
		}
	}
	for _, table := range g.hiddenTables() {
		if !slices.Contains(f.written, table.side) {
			derives = append(derives, "INSERT INTO "+g.object(table.label, table.suffix)+" SELECT * FROM "+g.object(table.label, "expected")+
				" ORDER BY "+sql.Commas(table.index)+";")
		}
	}

	build := sql.Function{
		Comment: "Fills every table from the sources, or as if they were empty, and returns the snapshot of the one statement that read them. " +
			"It clears by DELETE and writes only what differs in the target, so that readers are never blocked.",
		Name: g.object("build"), Params: []sql.Text{"_read_sources boolean"}, Returns: "pg_snapshot", Options: g.pinned(),
		Declare: []sql.Text{"_snapshot pg_snapshot", sql.If(g.readsClock(), "_now constant timestamptz := "+g.storedClock())},
	}
	declare, refill := t.refill(direct)
	build.Declare = append(build.Declare, declare...)
	if direct {
		build.Body = sql.Lines(sql.Lines(clears...), refill, sql.Lines(derives...), "RETURN _snapshot;")
		fill := t.fillFunction(f, rows)
		return sql.Paragraphs(append(scans, fill, build.Text())...)
	}
	read := f.statement("SELECT pg_current_snapshot() INTO _snapshot;")
	if slices.ContainsFunc(f.written, func(side *ir.Side) bool { _, below := g.reaches(side); return below }) {
		build.Options += withoutLoops
	}
	build.Body = sql.Lines(sql.Lines(clears...), read, sql.Lines(derives...), refill, "RETURN _snapshot;")
	return sql.Paragraphs(append(scans, t.fillFunction(g.fresh(nil), rows), build.Text())...)
}

// withoutLoops is for a statement that joins rows of which the planner has no statistics. A wrong guess then costs a hash table, and not their product.
const withoutLoops = " SET enable_nestloop = off"
