package lower

import (
	"fmt"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/rewrite"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// grouping is a group under construction.
type grouping struct {
	*ir.Group
	l    *lowerer
	plan *plan.Aggregate
	// totals asks the input for the group's keys and partials. Those of DISTINCT aggregates come from distincts instead.
	totals reader
	// declared lists the keys of totals that GROUP BY names, as against those carried along.
	declared  []int
	pools     []*pool
	distincts []*distinct
	// results gives, for each column of the aggregate, the node's column that holds it.
	results scalar.Bindings
}

// pool is a count per group and value, under construction.
type pool struct {
	*ir.Pool
	reader
	// values are the arguments of the DISTINCT aggregates that it collects for. Others share a pool.
	values []ir.Expr
}

// distinct is a group of its own, with a row for each group and distinct value. Linear aggregates over it are DISTINCT ones.
type distinct struct {
	reader
	values []ir.Expr
	sums   *cells // its partials, over the columns of cells
}

func (l *lowerer) aggregate(a *plan.Aggregate, d demand) []ir.Feed {
	g := &grouping{
		Group: &ir.Group{Count: &ir.Column{Name: "n", Result: ir.Bigint}},
		l:     l, plan: a, totals: reader{cells: newCells()}, results: scalar.Bindings{},
	}
	read := scalar.SetOf(ir.Columns(d.exprs()...)...)
	g.addKeys(read)
	for _, item := range a.Calls {
		if read[item.Column] {
			g.results[item.Column] = scalar.Copy(item.Column)
			g.addCall(item, g.results[item.Column].(*ir.Column))
		}
	}
	g.connect(tableName(a))
	return d.mapped(g.results.Apply).feeds(g.Group)
}

func (g *grouping) addKeys(read scalar.Set) {
	essential, spelled := rewrite.Essential(g.plan), false
	for i, key := range g.plan.Keys {
		spelled = spelled || (essential[i] && read[key.Column] && !key.Column.Result.EqualMeansIdentical() && !hasOneSpelling(key.Expr))
	}
	for i, key := range g.plan.Keys {
		t := key.Column.Result
		if !essential[i] && !read[key.Column] {
			continue
		}
		if !key.Carried {
			g.declared = append(g.declared, len(g.totals.keys))
			g.checkGroupable(key.Column, g.plan.Span)
		}
		byEquality := essential[i] && !t.EqualMeansIdentical()
		if byEquality {
			g.l.view.Repeatable = false // which of two equal spellings stands for the group is anyone's choice
		}
		if byEquality && spelled {
			g.results[key.Column] = g.totals.addSpelled(key.Column, key.Expr)
			continue
		}
		g.results[key.Column] = g.totals.addKey(scalar.Copy(key.Column), key.Expr, byEquality || (t.Narrow() && len(g.totals.keys) < maxIndexed))
	}
}

// hasOneSpelling reports whether equal values of an expression are identical, though its type does not promise that.
func hasOneSpelling(e ir.Expr) bool {
	call, ok := e.(*ir.Call)
	if !ok || call.Func.Schema != ir.CatalogSchema {
		return false
	}
	switch call.Func.Name {
	case "extract", "date_part":
		field, fixed := call.Args[0].(*ir.Const)
		return fixed && slices.Contains([]string{"year", "isoyear", "quarter", "month", "week", "day", "dow", "isodow", "doy", "hour", "minute"}, strings.ToLower(field.Value))
	case "round", "trunc", "floor", "ceil", "ceiling":
		_, fixed := call.Args[len(call.Args)-1].(*ir.Const)
		return call.Result.Is("numeric") && (len(call.Args) == 1 || fixed)
	}
	return false
}

// addSpelled adds a key with a cell for each spelling. One cell for them all would keep its first spelling after the last such row.
func (r *reader) addSpelled(column *ir.Column, e ir.Expr) *ir.Column {
	if !column.Result.Hashable {
		// No hash leads to the group's cells, so a copy in the index must.
		r.addKey(scalar.Copy(column), e, true)
	}
	r.spelled = append(r.spelled, len(r.keys))
	return r.addKey(scalar.Copy(column), e, false)
}

func (g *grouping) checkGroupable(column *ir.Column, span ir.Span) {
	if !column.Result.Sortable && column.Result.Storable() {
		g.l.refuse(span, fmt.Sprintf("values of type %s cannot be grouped in an index, as they have no order", column.Result), "cast them to text")
	}
}

// byGroup returns cells that start with some keys of the group.
func (g *grouping) byGroup(keys []int) *cells {
	c := newCells()
	for _, i := range keys {
		key := g.totals.side.Keys[i]
		c.addKey(scalar.Copy(key.Column), g.totals.keys[i], key.Indexed)
	}
	return c
}

func (g *grouping) addCall(item plan.AggregateItem, result *ir.Column) {
	call := item.Call
	filter := scalar.Conjuncts(call.Filter)
	builtin := call.Func.Schema == ir.CatalogSchema && !call.WithinGroup
	switch {
	case builtin && (call.Func.Name == "min" || call.Func.Name == "max") && call.Args[0].Type().Sortable && call.Args[0].Type().Storable():
		g.addExtreme(call.Func.Name == "min", call.Args[0], filter, result)
	case builtin && !call.Distinct && isLinear(call):
		sums := measures{cells: g.totals.cells, count: g.Count, filter: filter, view: g.l.view}
		g.totals.counts = g.totals.counts || !result.Result.Is("bool") // bool_and and bool_or are blind to repeats
		g.Finished = append(g.Finished, ir.Item{Column: result, Expr: sums.finish(call, result.Result)})
		if item.Spells && len(g.totals.spelled) > 0 {
			g.SpelledBy = ir.Plain(g.Finished[len(g.Finished)-1].Expr)
		}
	case builtin && call.Distinct && isLinear(call) && (call.Func.Name == "count" || call.Args[0].Type().EqualMeansIdentical()):
		g.addDistinct(item, filter, result)
	default:
		g.addCollected(item, filter, result)
	}
}

// guard keeps an argument from failing for rows that its FILTER leaves out, even if it is computed below a join.
func guard(filter []ir.Expr, argument ir.Expr) ir.Expr {
	if scalar.CanFail(argument) {
		return scalar.Guarded(filter, argument)
	}
	return argument
}

// pool returns the first pool that fits, or else a new one for the rows that pass a filter.
func (g *grouping) pool(filter []ir.Expr, fits func(*pool) bool) *pool {
	for _, p := range g.pools {
		if fits(p) && slices.EqualFunc(p.where, filter, ir.Equal) {
			return p
		}
	}
	c := g.byGroup(g.declared)
	c.where, c.sealed, c.side.Partitioned = filter, len(c.keys), true
	c.side.Partition, _ = c.side.Gives()
	p := &pool{Pool: &ir.Pool{Cells: c.side}, reader: reader{cells: c}}
	g.pools = append(g.pools, p)
	return p
}

func (g *grouping) addExtreme(least bool, argument ir.Expr, filter []ir.Expr, result *ir.Column) {
	argument, place := scalar.Guarded(filter, argument), len(g.declared)
	p := g.pool(nil, func(p *pool) bool {
		return p.ends != nil && p.ends[place] != least && ir.Equal(p.keys[place], argument)
	})
	if p.ends == nil {
		p.side.Sort = []ir.Order{{Expr: p.key(argument)}}
		p.ends = map[int]bool{place: !least}
	}
	end := &p.Greatest
	if least {
		end = &p.Least
	}
	if *end == nil {
		*end = result
	}
	for column, held := range g.results {
		if held == ir.Expr(result) {
			g.results[column] = *end
		}
	}
	g.l.view.Repeatable = g.l.view.Repeatable && argument.Type().EqualMeansIdentical()
}

func (g *grouping) addCollected(item plan.AggregateItem, filter []ir.Expr, result *ir.Column) {
	call := item.Call
	var values []ir.Expr
	if call.Distinct {
		values = call.Args
	}
	p := g.pool(filter, func(p *pool) bool { return p.ends == nil && slices.EqualFunc(p.values, values, ir.Equal) })
	p.values = values
	p.counts = p.counts || !call.Distinct
	stored := func(e ir.Expr) ir.Expr {
		e = ir.Written(e)
		if scalar.Has[*ir.Clock](e) && e.Type().Storable() {
			return p.key(guard(filter, e))
		}
		if !e.Type().Storable() {
			return storeParts(e, p.cells)
		}
		return hoist(guard(filter, e), true, p.into)
	}
	call.Filter, call.Order = nil, scalar.MapOrder(call.Order, stored)
	if call.WithinGroup {
		call.Args = scalar.Map(call.Args, func(e ir.Expr) ir.Expr { return g.directArgument(e, p, item.Span) })
	} else {
		call.Args = scalar.Map(call.Args, stored)
	}
	p.Collected = append(p.Collected, ir.Collected{Column: result, Call: call})
	g.l.view.Repeatable = false // the order of the rows, which ties leave open, can show in the result
}

// storeParts stores the columns and readings of the time that an expression is made of.
func storeParts(e ir.Expr, c *cells) ir.Expr {
	return ir.Rewrite(hoist(e, false, c.into), func(part ir.Expr) ir.Expr {
		if isReading(part) {
			return c.key(part)
		}
		return nil
	})
}

// directArgument restates an argument of an ordered-set aggregate, which is one value per group, over the keys of its pool.
func (g *grouping) directArgument(e ir.Expr, p *pool, span ir.Span) ir.Expr {
	keys, _ := g.totals.side.Gives()
	restated := g.results.Apply(ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		if at := slices.IndexFunc(g.totals.keys, func(key ir.Expr) bool { return ir.Equal(key, part) }); at >= 0 {
			return keys[at]
		}
		return nil
	}))
	if scalar.Has[*ir.Clock](restated) || !scalar.SetOf(keys...).HasAll(ir.Columns(restated)) {
		g.l.refuse(span, "the direct argument of an ordered-set aggregate must be a constant or a key of its GROUP BY",
			"compute it in a subquery and group by it")
	}
	return ir.Rewrite(restated, func(part ir.Expr) ir.Expr {
		column, _ := part.(*ir.Column)
		at := slices.Index(keys, column)
		if at < 0 {
			return nil
		}
		if place := slices.Index(g.declared, at); place >= 0 {
			return p.side.Partition[place]
		}
		return p.key(g.totals.keys[at])
	})
}

func (g *grouping) addDistinct(item plan.AggregateItem, filter []ir.Expr, result *ir.Column) {
	call := item.Call
	values := []ir.Expr{ir.Written(call.Args[0])}
	row, isRow := values[0].(*ir.Row)
	if isRow {
		values = row.Args
	}
	values = scalar.Map(values, func(e ir.Expr) ir.Expr { return guard(filter, e) })
	at := slices.IndexFunc(g.distincts, func(d *distinct) bool {
		return slices.EqualFunc(d.values, values, ir.Equal) && slices.EqualFunc(d.where, filter, ir.Equal)
	})
	if at < 0 {
		every := make([]int, len(g.totals.keys))
		for i := range every {
			every[i] = i
		}
		d := &distinct{reader: reader{cells: g.byGroup(every)}, values: values, sums: newCells()}
		d.where, d.spelled = filter, slices.Clone(g.totals.spelled)
		for _, value := range values {
			if len(d.spelled) > 0 && !value.Type().EqualMeansIdentical() {
				g.checkGroupable(d.addSpelled(columnFor(value), value), item.Span)
				continue
			}
			g.checkGroupable(d.addKey(columnFor(value), value, value.Type().Narrow() || !value.Type().EqualMeansIdentical()), item.Span)
		}
		at, g.distincts = len(g.distincts), append(g.distincts, d)
	}
	d := g.distincts[at]
	call.Args = []ir.Expr{d.side.Keys[len(d.keys)-1].Column}
	if isRow {
		call.Args = []ir.Expr{scalar.True} // a row is never NULL
	}
	sums := measures{cells: d.sums, view: g.l.view, prefix: "distinct_"}
	g.Finished = append(g.Finished, ir.Item{Column: result, Expr: sums.finish(call, result.Result)})
}
