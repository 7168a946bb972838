package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// fresh collects the CTEs of a statement that computes rows from the sources as they stand. All counts are
// positive there, so what is not stored is not added up either, and the planner sees one flat join.
type fresh struct {
	*generator
	ctes  []sql.Text
	known map[ir.Node]relation
	// scans lists the functions that compute those tables which have no other table below them.
	scans *[]sql.Text
	// written are the tables that the statement fills.
	written []*ir.Side
}

func (g *generator) fresh(scans *[]sql.Text) *fresh {
	return &fresh{generator: g, known: map[ir.Node]relation{}, scans: scans}
}

// owner returns the node whose results a side holds, or nil for a side that has feeds.
func (g *generator) owner(side *ir.Side) ir.Node {
	if at := slices.IndexFunc(g.view.Nodes, func(n ir.Node) bool { return ir.Results(n) == side && n != ir.Node(side) }); at >= 0 {
		return g.view.Nodes[at]
	}
	return nil
}

// inputs returns what a node's rows are computed from.
func (g *generator) inputs(n ir.Node) []ir.Node {
	var inputs []ir.Node
	if side, isSide := n.(*ir.Side); isSide {
		if n = g.owner(side); n == nil {
			for _, feed := range side.Feeds {
				inputs = append(inputs, feed.From)
			}
			return inputs
		}
	} else if results := ir.Results(n); results != nil {
		return []ir.Node{results}
	}
	for _, side := range ir.Sides(n) {
		inputs = append(inputs, side)
	}
	return inputs
}

// reaches reports whether a source, and whether a table, lies below a node with no table in between.
func (g *generator) reaches(n ir.Node) (source, table bool) {
	seen := map[ir.Node]bool{}
	for pending := g.inputs(n); len(pending) > 0; pending = pending[1:] {
		side, isSide := pending[0].(*ir.Side)
		_, isSource := pending[0].(*ir.Source)
		source = source || isSource
		if isSide && !side.LookedUp {
			table = true
		} else if !seen[pending[0]] {
			seen[pending[0]], pending = true, append(pending, g.inputs(pending[0])...)
		}
	}
	return source, table
}

func (f *fresh) with(name string, query sql.Text) sql.Text {
	f.ctes = append(f.ctes, sql.Ident(name)+" AS "+sql.Block(query))
	return sql.Ident(name)
}

// of returns the rows of a node.
func (f *fresh) of(n ir.Node) relation {
	if results := ir.Results(n); results != nil {
		n = results
	}
	if _, done := f.known[n]; !done {
		f.known[n] = f.compute(n)
	}
	return f.known[n]
}

func (f *fresh) side(side *ir.Side) relation { return f.of(side) }

func (f *fresh) compute(n ir.Node) relation {
	switch n := n.(type) {
	case *ir.Source:
		return relation{text: f.object(n.Label(), "source"), ones: true}
	case *ir.Constant:
		return relation{text: f.rows(n)}
	case *ir.Side:
		if !n.LookedUp {
			return f.table(n)
		}
		branches := f.branches(n)
		if slices.ContainsFunc(f.view.Nodes, func(owner ir.Node) bool { group, groups := owner.(*ir.Group); return groups && group.Totals == n }) {
			return relation{text: f.with(n.Label()+"_cells", f.shape(n).grouped(branches))}
		}
		// A page evaluates every row, matched or not. So must a build, or it would take in a bad row that no page can remove.
		fallible := slices.ContainsFunc(n.Feeds, func(feed ir.Feed) bool { return feed.Fallible })
		return f.flat(n.Label()+"_cells", n, branches, sql.If(fallible, "OFFSET 0"))
	}
	return f.flat(n.Label()+"_rows", n, f.definition(n, f.side, "_now"), "")
}

func (f *fresh) flat(name string, n ir.Node, branches []branch, fence sql.Text) relation {
	ones := !slices.ContainsFunc(branches, func(b branch) bool { return len(b.terms[0].factors) > 0 })
	return relation{text: f.with(name, sql.Lines(f.shape(n).flat(branches...), fence)), flat: true, ones: ones}
}

// fenced keeps the planner from moving conditions into a relation, onto rows that it goes on to drop and on which they may fail.
func fenced(rows relation) sql.Text { return "(SELECT * FROM " + rows.text + " OFFSET 0)" }

func (f *fresh) branches(side *ir.Side) []branch {
	if owner := f.owner(side); owner != nil {
		if n, keepsEnds := owner.(*ir.Extremes); keepsEnds {
			return f.branches(n.Rows)
		}
		return f.definition(owner, f.side, "_now")
	}
	var branches []branch
	for _, feed := range side.Feeds {
		rows := f.of(feed.From)
		if feed.Fallible && side.Source() == nil {
			rows.text = fenced(rows)
		}
		b := f.feedBranch(feed, rows.text, !rows.ones)
		if side.Source() != nil {
			b.where = append([]sql.Text{"_read_sources"}, b.where...)
		}
		branches = append(branches, b)
	}
	return branches
}

// cells returns the query for what a table should hold.
func (f *fresh) cells(side *ir.Side) sql.Text {
	s := f.shape(side)
	if n, keepsEnds := f.owner(side).(*ir.Extremes); keepsEnds {
		s = f.ends(n)
	}
	return s.cells(f.branches(side)...)
}

// table has the statement fill a table, and returns the rows that it gets.
func (f *fresh) table(side *ir.Side) relation {
	var query sql.Text
	if _, below := f.reaches(side); below {
		query = f.cells(side)
	} else {
		*f.scans, query = append(*f.scans, f.scanFunction(side)), "SELECT * FROM "+f.object("scan", side.Label())+sql.Parens(f.buildArguments())
	}
	name := f.with(side.Label()+"_cells", query)
	f.with(side.Label()+"_filled", "INSERT INTO "+f.rows(side)+" SELECT * FROM "+name+" ORDER BY "+sql.Commas(sql.Map(f.shape(side).index(), indexEntry.ordered)))
	f.written = append(f.written, side)
	return relation{text: name}
}

func (f *fresh) statement(query sql.Text) sql.Text {
	return sql.Lines(sql.If(len(f.ctes) > 0, "WITH "+sql.Join(f.ctes, ", ")), query)
}

func (g *generator) buildParams() []sql.Text {
	return []sql.Text{"_read_sources boolean", sql.If(g.readsClock(), "_now timestamptz")}
}

func (g *generator) buildArguments() []sql.Text {
	return []sql.Text{"_read_sources", sql.If(g.readsClock(), "_now")}
}

func (g *generator) scanFunction(side *ir.Side) sql.Text {
	own, s := g.fresh(nil), g.shape(side)
	query := own.cells(side)
	if owner := g.owner(side); owner != nil {
		// RETURN QUERY wants the very types of the table.
		items := sql.Map(s.keyColumns(), func(key *ir.Column) sql.Text { return "c." + s.name(key) + "::" + typeName(key.Result.Bare()) })
		query = sql.Select{
			Items: slices.Concat(items, qualify("c", s.sums()), sql.Map(s.derivedColumns(""), func(d derived) sql.Text { return "c." + d.name })),
			From:  sql.Block(query) + " AS c",
		}.Text()
	}
	return sql.Function{
		Comment: "What " + sql.Ident(side.Label()+"_cells") + " should hold, for a build. Being STABLE it reads the " +
			"caller's snapshot, and unlike an INSERT it can scan in parallel.",
		Name: g.object("scan", side.Label()), Params: g.buildParams(), Returns: "SETOF " + g.rows(side),
		Options: " STABLE ROWS 10000\nSET search_path = " + ownPath + " SET enable_nestloop = on",
		Body:    "RETURN QUERY\n" + own.statement(query) + ";",
	}.Text()
}
