package bind

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// grouper builds an Aggregate, and rewrites expressions over its input to be over its result.
type grouper struct {
	*selection
	node *plan.Aggregate
	// own is how many of the node's keys the query wrote. The others are carried.
	own  int
	done map[*pending]bool
	// keep is unset for an expression that is only checked.
	keep      bool
	ungrouped map[*ir.Column]bool
}

func (sel *selection) aggregate(input plan.Rel, ordered bool) plan.Rel {
	g := &grouper{selection: sel, node: &plan.Aggregate{}, own: len(sel.groupBy.keys), done: map[*pending]bool{}, keep: true, ungrouped: map[*ir.Column]bool{}}
	for _, key := range sel.groupBy.keys {
		_, computed := sel.project(key, "")
		g.node.Keys = append(g.node.Keys, plan.GroupKey{Item: computed})
	}
	if len(sel.groupBy.sets) > 1 {
		g.node.Sets = sel.groupBy.sets
	}
	input = sel.level.attach(input, exprsOf(valuesOf(sel.groupBy.keys))...)
	// Rewriting changes pending subqueries, so those that aggregates read go first.
	kept := sel.targets
	if !ordered {
		kept = kept[:sel.visible]
	}
	for _, p := range sel.level.needed(append(exprsOf(valuesOf(kept)), sel.having), nil) {
		if p.aggregate != nil {
			input = sel.level.attach(input, p.inputs()...)
		}
	}
	g.node.Input = input

	sel.having = g.rewrite(sel.having)
	for i := range sel.targets {
		g.keep = i < len(kept)
		sel.targets[i].expr = g.target(i)
	}
	g.node.Span = sel.origin.span(list(sel.stmt.GroupClause...))
	if len(sel.stmt.GroupClause) == 0 && len(g.node.Calls) > 0 {
		g.node.Span = g.node.Calls[0].Span
	}
	return g.node
}

func (g *grouper) target(i int) ir.Expr {
	e := g.selection.target(i).expr
	key := slices.Index(g.groupBy.targets, i)
	if _, constant := e.(*ir.Const); constant && key < 0 {
		key = g.keyIndex(e)
	}
	if key >= 0 && g.node.Sets != nil {
		g.targets[i].literal = nil
		return g.node.Keys[key].Column
	}
	return g.rewrite(e)
}

func (g *grouper) keyIndex(e ir.Expr) int {
	return slices.IndexFunc(g.node.Keys, func(key plan.GroupKey) bool { return ir.Equal(key.Expr, e) })
}

func (g *grouper) rewrite(e ir.Expr) ir.Expr {
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		if _, constant := part.(*ir.Const); constant {
			return part
		}
		return g.replace(part)
	})
}

// replace returns what stands for e above the Aggregate, or nil if that is e with its operands replaced.
func (g *grouper) replace(e ir.Expr) ir.Expr {
	if i := g.keyIndex(e); i >= 0 {
		g.checkOneKey(i)
		return g.node.Keys[i].Column
	}
	column, ok := e.(*ir.Column)
	switch {
	case !ok:
		return nil
	case g.level.pending[column] != nil:
		return g.pendingColumn(column, g.level.pending[column])
	case g.level.owners[column] != nil:
		return g.carry(column)
	}
	return column
}

// checkOneKey refuses to read a value that is two keys. Which of them PostgreSQL reads depends on its plan.
func (g *grouper) checkOneKey(i int) {
	for j := i + 1; j < g.own && g.keep && g.node.Sets != nil; j++ {
		if ir.Equal(g.node.Keys[i].Expr, g.node.Keys[j].Expr) && !g.groupBy.alike(i, j) {
			g.refuse(g.groupBy.keys[j].at, "this value is grouped as two columns, and is read elsewhere too, where it could mean either",
				"select the two columns in a subquery, and compute the rest from them")
		}
	}
}

func (g *grouper) pendingColumn(column *ir.Column, p *pending) ir.Expr {
	if p.grouping != nil && g.node.Sets == nil {
		g.groupingKeys(p)
		return &ir.Const{Result: ir.Integer, Value: "0"}
	}
	if g.done[p] {
		return column
	}
	g.done[p] = true
	p.passing.args = plan.Each(p.passing.args, g.rewrite)
	switch {
	case p.aggregate != nil && g.keep:
		g.node.Calls = append(g.node.Calls, plan.AggregateItem{Column: column, Call: *p.aggregate, Span: p.span})
	case p.grouping != nil:
		if keys := g.groupingKeys(p); g.keep {
			g.node.Groupings = append(g.node.Groupings, plan.Grouping{Column: column, Keys: keys})
		}
	case p.window != nil:
		*p.window = plan.Mapper{Expr: g.rewrite}.WindowCall(*p.window)
	case p.set != nil:
		*p.set = plan.Mapper{Expr: g.rewrite}.TableCall(*p.set)
	case p.subquery != nil:
		p.subquery.Test = g.rewrite(p.subquery.Test)
		p.subquery.Query = plan.Map(p.subquery.Query, g.outerReferences)
	}
	return column
}

// outerReferences rewrites an expression of a subquery, which can read aggregates and grouped columns but not grouped expressions.
func (g *grouper) outerReferences(e ir.Expr) ir.Expr {
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		column, isColumn := part.(*ir.Column)
		own := isColumn && (g.level.owners[column] != nil || g.level.pending[column] != nil)
		if own || (!isColumn && slices.Contains(g.level.merged, part)) {
			return g.replace(part)
		}
		return nil
	})
}

func (g *grouper) groupingKeys(p *pending) []int {
	keys := make([]int, len(p.grouping))
	for i, arg := range p.grouping {
		if keys[i] = g.keyIndex(arg); (keys[i] < 0 || keys[i] >= g.own) && !g.groupBy.broken {
			g.invalid(p.result.at, "the arguments of GROUPING must be in GROUP BY", "")
		}
	}
	return keys
}

// carry makes a key of a column that its table's grouped primary key determines.
func (g *grouper) carry(column *ir.Column) ir.Expr {
	if !g.determined(g.level.owners[column]) {
		g.reportUngrouped(column)
		return column
	}
	carried := new(*column)
	if g.keep {
		for i, set := range g.node.Sets {
			g.node.Sets[i] = append(slices.Clip(set), len(g.node.Keys))
		}
		g.node.Keys = append(g.node.Keys, plan.GroupKey{Item: plan.Item{Column: carried, Expr: column}, Carried: true})
	}
	return carried
}

// determined reports whether the whole row of e, or its primary key, is in every grouping set.
func (g *grouper) determined(e *entry) bool {
	inEverySet := func(key int) bool {
		return !slices.ContainsFunc(g.groupBy.sets, func(set []int) bool { return !slices.Contains(set, key) })
	}
	if inEverySet(slices.IndexFunc(g.groupBy.keys, func(key field) bool { return key.rowOf == e })) {
		return true
	}
	return e.scan != nil && len(e.scan.Table.Key) > 0 &&
		!slices.ContainsFunc(e.scan.Table.Key, func(position int) bool { return !inEverySet(g.keyIndex(e.scan.Columns[position])) })
}

func (g *grouper) reportUngrouped(column *ir.Column) {
	if g.groupBy.broken || g.ungrouped[column] || column == g.level.owners[column].marker {
		return
	}
	g.ungrouped[column] = true
	var at node = g.stmt
	for _, ref := range g.references[g.level.firstReference:] {
		if ref.level == g.level && !ref.aggregated && slices.Contains(ir.Columns(ref.expr), column) {
			at = ref.at
			break
		}
	}
	g.invalid(at, "column "+ir.Name{Schema: column.Of, Name: column.Name}.String()+" must appear in GROUP BY or be used in an aggregate",
		"add it to GROUP BY, or wrap it in an aggregate such as min")
}
