package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
)

// afterNetting ties conditions to a test of the row's count. The planner would otherwise move them below
// the grouping or the join that they read, onto rows that cancel or match nothing, and on which they may fail.
func afterNetting(counted sql.Text, where []sql.Text) []sql.Text {
	// One by one, so that cheap conditions still come first, as they do in a page.
	return sql.Map(where, func(condition sql.Text) sql.Text { return "CASE WHEN " + counted + " THEN " + condition + " END" })
}

// probe returns the statement that evaluates a branch's expressions and keeps nothing.
func probe(b branch) sql.Text {
	values := slices.Concat(b.keys, sql.Map(b.terms, term.perRow))
	counts := sql.Map(values, func(value sql.Text) sql.Text { return "count(" + value + ")" })
	return "PERFORM" + sql.Select{Items: counts, From: b.from, Where: b.where}.Text()[len("SELECT"):]
}

func (g *generator) repairFunction() sql.Text {
	t := g.target()
	change := t.object("target", "expected")
	body := t.rewrite(change)
	if t.fallible() {
		all := "ARRAY(SELECT r.*::" + t.rows(t.From) + " FROM " + t.rows(t.From) + " AS r)"
		body = sql.Fill(`
BEGIN
  {plain}
EXCEPTION WHEN {errors} THEN
  {careful}
END;`, sql.Args{
			"plain": body, "errors": valueErrors, "careful": t.rewrite("unnest(" + t.object("evaluate", "target") + "(" + all + "))"),
		})
	}
	return sql.Function{
		Comment: "Rewrites the cells and the target's rows that differ from their definitions. The caller holds the lock row FOR UPDATE.",
		Name:    g.object("repair"), Params: []sql.Text{"_view integer"}, Returns: "void", Options: g.pinned(),
		Body: sql.Lines("PERFORM trellis.repair_cells(_view);", body),
	}.Text()
}
