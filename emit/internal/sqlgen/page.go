package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// propagateFunction returns the function that runs every node once, from the sources up.
func (g *generator) propagateFunction() sql.Text {
	f := sql.Function{
		Comment: "Carries deltas of the sources' cells through every node to the target, in one transaction. " +
			"All pages visit the nodes in this order, which makes it the lock order.",
		Name: g.object("propagate"), Params: []sql.Text{"_batch trellis.batch"}, Returns: "void",
	}
	for _, side := range g.sourceSides() {
		f.Params = append(f.Params, g.deltaParam(side)+" DEFAULT '{}'")
	}
	if g.readsClock() {
		f.Params = append(f.Params, "_now timestamptz DEFAULT NULL")
		f.Declare = append(f.Declare, "_was constant timestamptz := "+g.storedClock())
	}
	var steps []sql.Text
	for _, n := range g.view.Nodes {
		if !moves(n) {
			continue
		}
		for _, side := range moving(ir.Sides(n)) {
			if side.Source() == nil {
				f.Declare = append(f.Declare, g.deltaParam(side))
				steps = append(steps, delta(side)+" := "+g.object("gather", side.Label())+sql.Parens(sql.Map(feeders(side), delta))+";")
			}
			if slices.ContainsFunc(side.Feeds, func(f ir.Feed) bool { return len(f.Expands) > 0 }) {
				steps = append(steps, mindFanOut(side))
			}
		}
		if side, handsOn := n.(*ir.Side); handsOn {
			steps = append(steps, g.write(side))
			continue
		}
		f.Declare = append(f.Declare, g.deltaParam(n))
		steps = append(steps, delta(n)+" := "+g.object("apply", n.Label())+sql.Parens(applyArguments(n))+";")
		if _, reduces := n.(*ir.Group); !reduces {
			steps = append(steps, mindFanOut(n))
		}
	}
	if last := g.view.Target.From; moves(last) {
		steps = append(steps, "IF cardinality("+delta(last)+") > 0 THEN", sql.Indent(g.target().write(delta(last))), "END IF;")
	}
	f.Body = sql.Lines(steps...)
	return f.Text()
}

func applyArguments(n ir.Node) []sql.Text {
	var args []sql.Text
	switch n.(type) {
	case *ir.Product:
		args = []sql.Text{"_batch"}
	case *ir.Timed:
		args = []sql.Text{"_was", "coalesce(_now, _was)"}
	}
	for _, side := range moving(ir.Sides(n)) {
		args = append(args, delta(side))
	}
	return args
}

// applyFunction returns the entry point of a page.
func (g *generator) applyFunction() sql.Text {
	f := sql.Function{
		Comment: "Applies a batch. Deltas beyond page_bytes go in rounds, removals first, so memory does not follow the backlog. " +
			"The caller holds the lock row.",
		Name: g.object("apply"), Params: []sql.Text{"_batch trellis.batch"}, Returns: "void", Options: g.pinned(),
		Declare: []sql.Text{"_bytes bigint"},
	}
	var reads []sql.Text
	args := []sql.Text{"_batch"}
	for _, side := range g.sourceSides() {
		cell := sql.Ident("_" + side.Label() + "_cell")
		f.Declare = append(f.Declare, cell+" "+g.rows(side), g.deltaParam(side)+" := '{}'")
		args = append(args, delta(side))
		reads = append(reads, sql.Fill(`
IF {source} = ANY (_batch.sources) THEN
  _bytes := 0;
  FOR {cell} IN SELECT * FROM {read}(_batch) ORDER BY _n LOOP
    IF _bytes >= _batch.page_bytes THEN
      PERFORM {propagate}(_batch, {delta} => {delta});
      {delta} := '{}';
      _bytes := 0;
    END IF;
    {delta} := {delta} || {cell};
    _bytes := _bytes + pg_column_size({cell});
  END LOOP;
END IF;`, sql.Args{
			"source": sql.Literal(side.Source().Label()), "cell": cell, "delta": delta(side),
			"read": g.object("read", side.Label()), "propagate": g.object("propagate"),
		}))
	}
	args = append(args, sql.If(g.readsClock(), "_batch.clock"))
	f.Body = sql.Lines(keepPlans, sql.Lines(reads...), "PERFORM "+g.object("propagate")+sql.Parens(args)+";")
	return f.Text()
}

const keepPlans = "IF _batch.small THEN\n  SET LOCAL plan_cache_mode = force_generic_plan;\nEND IF;"

// mindFanOut returns the statement that stops a small page from using its kept plans on many deltas of n.
func mindFanOut(n ir.Node) sql.Text {
	return "PERFORM trellis.mind_fan_out(cardinality(" + delta(n) + "));"
}
