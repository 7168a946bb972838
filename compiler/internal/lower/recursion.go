package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// recursing is a recursion under construction.
type recursing struct {
	*ir.Recursion
	l    *lowerer
	plan *plan.Recursive
	// columns are those that a row may need. seed and next give each its first value, and the one after a step.
	columns    []*ir.Column
	seed, next scalar.Bindings
	hops       []*hop
}

// hop is a hop under construction. Its expressions read the columns of its member until the side is lowered.
type hop struct {
	ir.Hop
	*member
	operand *operand // nil for functions
}

var hopKinds = map[plan.JoinKind]ir.HopKind{plan.Inner: ir.HopInner, plan.Left: ir.HopLeft, plan.Semi: ir.HopSemi, plan.Anti: ir.HopAnti}

// recursive answers a demand on a recursion. Under UNION its rows come once for each derivation, and rewriting has put a DISTINCT above.
func (l *lowerer) recursive(r *plan.Recursive, d demand) []ir.Feed {
	step := l.stepOf(r)
	if step == nil {
		return l.values(&plan.Values{Columns: r.Columns}, d)
	}
	g := &recursing{
		Recursion: &ir.Recursion{Query: r.Name, Distinct: !r.All}, l: l, plan: r,
		columns: slices.Clone(r.Columns), seed: scalar.Bindings{}, next: scalar.Bindings{},
	}
	for i, column := range plan.Columns(r.Seed) {
		g.seed[r.Columns[i]], g.next[r.Columns[i]] = column, step.keys[i]
	}
	g.Where = step.where
	for _, m := range step.members {
		g.addHop(m)
	}
	d = g.spellPaths(d)
	seed := newCells()
	seed.where, d.where = g.filterSeed(d.where)
	g.keepColumns(d)
	g.checkRecords()
	g.checkSpellings()
	g.addClock()

	for _, column := range g.columns {
		seed.addKey(scalar.Copy(column), g.seed[column], column.Result.Narrow() && len(seed.keys) < maxIndexed)
	}
	g.Seed = l.connect(seed.side, l.lower(r.Seed, seed.demand), r.Name+"_seed")
	g.connectHops()
	g.Results = &ir.Side{}
	for i, column := range g.columns {
		g.Results.Keys, g.Next = append(g.Results.Keys, ir.Key{Column: column, Indexed: g.Seed.Keys[i].Indexed}), append(g.Next, g.next[column])
	}
	g.Labelled = l.complete(g.Results, r.Name).Labelled
	l.view.Concurrent = false
	l.add(g.Recursion)
	return d.feeds(g.Recursion)
}

// addHop gives a member of the step the conditions that are its own: its filters, and its equalities with the row before.
func (g *recursing) addHop(m *member) {
	h := &hop{member: m, Hop: ir.Hop{Kind: hopKinds[m.kind]}}
	g.hops = append(g.hops, h)
	if function, expands := m.rel.(*plan.Function); expands {
		h.Expand = ir.Expand{Calls: function.Calls, Ordinality: function.Ordinality, Outer: !m.isInner(), On: scalar.And(m.on...)}
		return
	}
	conditions := &h.Residual
	if h.Residual = m.on; m.isInner() {
		conditions = &g.Where
	}
	h.operand = &operand{cells: newCells()}
	before := scalar.SetOf(g.plan.Columns...)
	ofBefore := func(e ir.Expr) bool { return before.Owns(e) && timeless(e) }
	var equalities, rest []ir.Expr
	for _, condition := range *conditions {
		_, _, _, isKey := scalar.Equality(condition, ofBefore, m.columns.Owns)
		switch {
		case m.columns.Owns(condition):
			h.operand.where = append(h.operand.where, condition)
		case isKey:
			equalities = append(equalities, condition)
		default:
			rest = append(rest, condition)
		}
	}
	*conditions = rest
	guards := slices.DeleteFunc(slices.Concat(g.Where, h.Residual), func(e ir.Expr) bool { return !ofBefore(e) })
	for _, equality := range equalities {
		ours, theirs, key, _ := scalar.Equality(equality, ofBefore, m.columns.Owns)
		h.operand.addJoinKey(scalar.KeyOf(theirs, key))
		h.Key = append(h.Key, g.joinKey(scalar.KeyOf(ours, key), guards))
	}
}

// joinKey returns e as a column that rows can be found by. What is computed becomes a column of its own.
func (g *recursing) joinKey(e ir.Expr, guards []ir.Expr) ir.Expr {
	if ir.Plain(e) != nil {
		return e
	}
	column := columnFor(e)
	if scalar.CanFail(e) {
		e = scalar.Guarded(guards, e)
	}
	g.columns, g.seed[column], g.next[column] = append(g.columns, column), g.seed.Apply(e), g.next.Apply(e)
	return column
}

// mapStep applies f to every expression that the step evaluates.
func (g *recursing) mapStep(f func(ir.Expr) ir.Expr) {
	for _, h := range g.hops {
		h.Key, h.Residual = scalar.Map(h.Key, f), scalar.Map(h.Residual, f)
		h.Expand = mapExpand(h.Expand, func(on ir.Expr) ir.Expr {
			if on == nil {
				return nil
			}
			return f(on)
		}, f)
	}
	g.Where = scalar.Map(g.Where, f)
	for _, column := range g.columns {
		g.next[column] = f(g.next[column])
	}
}

// filterSeed moves to the seed the conditions on columns that the step hands on unchanged, and returns the others.
func (g *recursing) filterSeed(conditions []ir.Expr) (moved, rest []ir.Expr) {
	unchanged := scalar.Set{}
	for _, column := range g.columns {
		unchanged[column] = g.next[column] == ir.Expr(column)
	}
	for _, condition := range conditions {
		if isSelective(condition, unchanged) {
			moved = append(moved, g.seed.Apply(condition))
		} else {
			rest = append(rest, condition)
		}
	}
	return moved, rest
}

// keepColumns drops the columns that neither the demand nor the step depends on. Those
// that the step joins by come first, so that the index of the rows finds them.
func (g *recursing) keepColumns(d demand) {
	var read []ir.Expr
	for _, h := range g.hops {
		read = append(read, h.Key...)
	}
	if g.Distinct {
		read = append(read, scalar.Exprs(g.columns)...)
	}
	all := g.columns
	g.columns = nil
	g.mapStep(func(e ir.Expr) ir.Expr { read = append(read, e); return e })
	for read = append(read, d.exprs()...); len(read) > 0; read = read[1:] {
		for _, column := range ir.Columns(read[0]) {
			if slices.Contains(all, column) && !slices.Contains(g.columns, column) {
				g.columns, read = append(g.columns, column), append(read, g.next[column])
			}
		}
	}
}

// checkSpellings refuses a UNION whose step can tell equal rows apart. PostgreSQL goes on from whichever it meets first.
// Text taken out of jsonb or char is let through, since that is how a step reads such a column at all.
func (g *recursing) checkSpellings() {
	loose := scalar.Set{}
	for _, column := range g.columns {
		loose[column] = g.Distinct && !column.Result.EqualMeansIdentical() && !column.Result.Is("jsonb", "bpchar")
	}
	isLoose := func(e ir.Expr) bool { return !e.Type().EqualMeansIdentical() && loose.ReadBy(e) }
	spells := false
	g.mapStep(func(e ir.Expr) ir.Expr {
		spells = spells || ir.Contains(e, func(part ir.Expr) bool {
			return scalar.IsText(part.Type()) && part.Type().EqualMeansIdentical() && slices.ContainsFunc(ir.Args(part), isLoose)
		})
		return e
	})
	if spells {
		g.l.refuse(g.plan.Span, "recursive query "+ir.QuoteIdent(g.Query)+" turns into text a column in which UNION keeps any one of equal values, such as 1.0 and 1.00",
			"use UNION ALL, or cast the column to a type with a fixed scale")
	}
}

// addClock has the step join a row that holds its readings of the clock, so that they change as a table would.
func (g *recursing) addClock() {
	readings := &plan.Project{Input: plan.OneRow()}
	g.mapStep(func(e ir.Expr) ir.Expr {
		return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
			if !isReading(part) {
				return nil
			}
			column := &ir.Column{Name: "now", Result: part.Type()}
			readings.Items = append(readings.Items, plan.Item{Column: column, Expr: part})
			return column
		})
	})
	if len(readings.Items) > 0 {
		g.hops = slices.Insert(g.hops, 0, &hop{member: newMember(readings, plan.Inner, nil), operand: &operand{cells: newCells()}})
	}
}

// connectHops lowers the members of the step, with a key for each of their columns that it reads.
func (g *recursing) connectHops() {
	known := scalar.SetOf(g.columns...)
	for _, h := range g.hops {
		if h.operand == nil {
			for _, column := range plan.Columns(h.rel) {
				known[column] = true
			}
			continue
		}
		g.mapStep(func(e ir.Expr) ir.Expr {
			return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
				if column, plain := part.(*ir.Column); plain && h.columns[column] {
					return h.operand.key(column)
				}
				return nil
			})
		})
		name := tableName(h.rel)
		h.Cells = g.l.connect(h.operand.side, g.l.lower(h.rel, h.operand.demand), g.Query+"_"+name)
		for _, key := range h.Cells.Keys {
			known[key.Column] = true
		}
	}
	g.mapStep(func(e ir.Expr) ir.Expr { g.l.checkReads(g.Seed, known, []ir.Expr{e}); return e })
	for _, h := range g.hops {
		g.Hops = append(g.Hops, h.Hop)
	}
}
