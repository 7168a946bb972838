package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// pass is the statements that take deltas through one node.
type pass struct {
	node ir.Node

	gather, lock, move, write sql.Text
}

// passes returns the variables for every node's deltas, and a pass for each node, from the sources up.
func (g *generator) passes(now sql.Text) (declare []sql.Text, passes []pass) {
	if g.readsClock() {
		declare = append(declare, "_was constant timestamptz := "+g.storedClock())
	}
	for _, n := range g.view.Nodes {
		p := pass{node: n}
		args := []sql.Text{"_batch"}
		for _, side := range ir.Sides(n) {
			args, p.write = append(args, delta(side)), sql.Lines(g.write(side, delta(side)), p.write)
			if side.Source() != nil {
				continue
			}
			declare = append(declare, g.deltaParam(side)+" := '{}'")
			if fed := feeders(side); fed != nil {
				call := g.object("gather", side.Label()) + sql.Parens(append([]sql.Text{"_batch"}, sql.Map(fed, delta)...))
				p.gather = sql.Lines(p.gather, delta(side)+" := "+call+";", sql.If(expands(side), mindFanOut(side)))
			}
		}
		switch n := n.(type) {
		case *ir.Constant:
			continue
		case *ir.Side:
			passes = append(passes, p)
			continue
		case *ir.Timed:
			args = append(args, "_was", now)
		case *ir.Product:
			if g.view.Concurrent {
				p.lock, p.write = besideOthers(n, g.joiner(n).lock()), sql.Lines(p.write, "PERFORM "+g.object("count", n.Label())+sql.Parens(args)+";")
			}
		case *ir.Group:
			if g.view.Concurrent {
				p.lock = besideOthers(n, g.lockTotals(n))
			}
		}
		declare = append(declare, g.deltaParam(n))
		p.move = delta(n) + " := " + g.object("move", n.Label()) + sql.Parens(args) + ";"
		if _, reduces := n.(*ir.Group); !reduces {
			p.move = sql.Lines(p.move, mindFanOut(n))
		}
		if results := ir.Results(n); results != nil {
			p.write = sql.Lines(p.write, g.write(results, delta(n)))
		}
		passes = append(passes, p)
	}
	return declare, passes
}

// besideOthers has a statement run only if other pages may be running, and n has deltas.
func besideOthers(n ir.Node, statement sql.Text) sql.Text {
	counts := sql.Map(ir.Sides(n), func(side *ir.Side) sql.Text { return "cardinality(" + delta(side) + ")" })
	return when("_batch.concurrent AND "+sql.Join(counts, " + ")+" > 0", statement)
}

// propagateFunction returns the function that runs every node once, from the sources up.
func (g *generator) propagateFunction() sql.Text {
	f := sql.Function{
		Comment: "Carries deltas of the sources' cells through every node to the target, in one transaction. ",
		Name:    g.object("propagate"), Params: []sql.Text{batchParam}, Returns: "void",
	}
	for _, side := range g.sourceSides() {
		f.Params = append(f.Params, g.deltaParam(side)+" DEFAULT '{}'")
	}
	if g.readsClock() {
		f.Params = append(f.Params, "_now timestamptz DEFAULT NULL")
	}
	var passes []pass
	f.Declare, passes = g.passes("coalesce(_now, _was)")
	var steps, writes []sql.Text
	for _, p := range passes {
		if g.view.Concurrent {
			steps = append(steps, p.gather, p.lock, p.move, p.write)
		} else {
			steps, writes = append(steps, p.gather, p.move), append(writes, p.write)
		}
	}
	if g.view.Concurrent {
		f.Comment += "Beside other pages it locks what a node reads, and only then reads it. All pages visit the nodes in this order, which makes it the lock order."
	} else {
		f.Comment += "It computes every delta before it writes any, so that all nodes see the cells as they were."
	}
	if last := g.view.Target.From; len(ir.Sides(last)) > 0 {
		writes = append(writes, when("cardinality("+delta(last)+") > 0", g.target().write(delta(last))))
	}
	f.Body = sql.Lines(slices.Concat(steps, writes)...)
	return f.Text()
}

// applyFunction returns the entry point of a page.
func (g *generator) applyFunction() sql.Text {
	f := sql.Function{Name: g.object("apply"), Params: []sql.Text{batchParam}, Returns: "void", Options: g.pinnedForBatch()}
	statements := []sql.Text{beginBatch}
	read := g.inRounds
	if sources := g.readSources(); len(sources) > 0 {
		f.Comment = "Applies a batch in one round, as lookups see the sources as they were before all of it. "
		read = g.atOnce
		anchors := sql.Map(sources, func(source *ir.Source) sql.Text { return g.object(source.Label(), "source") })
		statements = append(statements,
			"-- Waiting for one table while holding another could deadlock a TRUNCATE of both.",
			"LOCK"+sql.List(anchors)+" IN ACCESS SHARE MODE NOWAIT;",
			"PERFORM trellis.require_past(_batch);")
	} else {
		f.Comment = "Applies a batch. Deltas beyond page_bytes go in rounds, removals first, so memory does not follow the backlog. "
		f.Declare = []sql.Text{"_bytes bigint"}
	}
	f.Comment += "The caller holds the lock row."
	args := []sql.Text{"_batch"}
	for _, side := range g.sourceSides() {
		declare, body := read(side)
		f.Declare, args = append(f.Declare, declare, g.deltaParam(side)+" := '{}'"), append(args, delta(side))
		statements = append(statements, when(sql.Literal(side.Source().Label())+" = ANY (_batch.sources)", sql.Lines(body, sql.If(expands(side), mindFanOut(side)))))
	}
	args = append(args, sql.If(g.readsClock(), "_batch.clock"))
	statements = append(statements, "PERFORM "+g.object("propagate")+sql.Parens(args)+";")
	if slices.ContainsFunc(g.readSources(), func(source *ir.Source) bool { return source.Leaf != nil }) {
		statements = append(statements, "PERFORM trellis.require_past(_batch);  -- the lock does not keep a partition from being attached or detached")
	}
	f.Body = sql.Lines(statements...)
	return f.Text()
}

func (g *generator) atOnce(side *ir.Side) (declare, body sql.Text) {
	return "", delta(side) + " := " + boundedArray("SELECT c.*::"+g.rows(side)+" FROM "+g.object("read", side.Label())+"(_batch) AS c") + ";"
}

func (g *generator) inRounds(side *ir.Side) (declare, body sql.Text) {
	cell := sql.Ident("_" + side.Label() + "_cell")
	return cell + " " + g.rows(side), sql.Fill(`
_bytes := 0;
FOR {cell} IN SELECT * FROM {read}(_batch) ORDER BY _n LOOP
  IF _bytes >= _batch.page_bytes THEN
    PERFORM {propagate}(_batch, {delta} => {delta});
    {delta} := '{}';
    _bytes := 0;
  END IF;
  {delta} := {delta} || {cell};
  _bytes := _bytes + pg_column_size({cell});
END LOOP;`, sql.Args{"cell": cell, "delta": delta(side), "read": g.object("read", side.Label()), "propagate": g.object("propagate")})
}

// mindFanOut returns the statement that stops a small page from using its kept plans on many deltas of n.
func mindFanOut(n ir.Node) sql.Text {
	return "PERFORM trellis.mind_fan_out(cardinality(" + delta(n) + "));"
}
