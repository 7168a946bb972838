package sqlgen

import (
	"slices"

	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// evaluation gives the rows of a window, a top or a group with pools or spellings, for any number of whole partitions at once.
func (g *generator) evaluation(n ir.Node, cells state) branch {
	var query sql.Select
	switch n := n.(type) {
	case *ir.Window:
		query = g.window(n, cells(n.Cells))
	case *ir.Top:
		query = g.top(n, cells(n.Cells))
	case *ir.Group:
		query = g.pooledGroup(n, cells)
	}
	s := g.shape(n)
	keys := s.of("r", s.keyColumns())
	for i, key := range s.keys {
		if hasDomain(key.Result) {
			keys[i] += "::" + typeName(key.Result.Bare())
		}
	}
	return branch{keys: keys, terms: []term{{}}, from: sql.Block(query.Text()) + " AS r"}
}

// resultItems selects the keys of a node's results from what is in sight.
func (g *generator) resultItems(n ir.Node, in *scope) []sql.Text {
	s := g.shape(n)
	return sql.Map(s.keyColumns(), func(column *ir.Column) sql.Text { return sql.As(in.columns[column], s.name(column)) })
}

// copies selects a row for each row that cells count, up to most of each.
func copies(cells relation, most sql.Text) sql.Select {
	query := sql.Select{Items: []sql.Text{"c.*"}, From: cells.text + " AS c"}
	if count := sql.Text("c._n"); !cells.ones {
		if most != "" {
			count = "least(c._n, " + most + ")"
		}
		query.Items = append(query.Items, "generate_series(1, "+count+") AS _copy")
	}
	return query
}

func (s *scope) orders(orders []ir.Order) []sql.Text {
	return sql.Map(orders, func(order ir.Order) sql.Text { return s.expr(order.Expr) + sql.Text(order.Direction()) })
}

// lastResort returns what orders the cells c of a side beyond some keys, so that no two tie.
// For a table that is the rest of its index, by which the first of them are read.
func (g *generator) lastResort(side *ir.Side, sorted []ir.Order) []sql.Text {
	s := g.shape(side)
	settled := func(column *ir.Column) bool {
		return column.Result.EqualMeansIdentical() &&
			(slices.Contains(side.Partition, column) || slices.ContainsFunc(sorted, func(order ir.Order) bool { return order.Expr == ir.Expr(column) }))
	}
	if side.LookedUp {
		return g.scope().see("c", s).orders(tieBreakers(slices.DeleteFunc(s.keyColumns(), settled)))
	}
	rest := s.of("c", s.keysWhere(func(key ir.Key) bool { return key.Indexed && !settled(key.Column) }))
	return append(rest, sql.If(len(s.digested()) > 0, "c._digest"))
}

func nonEmpty(items ...[]sql.Text) []sql.Text {
	return slices.DeleteFunc(slices.Concat(items...), func(item sql.Text) bool { return item == "" })
}

func (g *generator) window(n *ir.Window, cells relation) sql.Select {
	s := g.shape(n.Cells)
	in, whole := g.scope().see("c", s), *n
	whole.Calls = slices.Clone(n.Calls)
	var order []ir.Order
	for i, call := range n.Calls {
		for _, key := range n.Cells.Partition {
			whole.Calls[i].Call.Partition = append(whole.Calls[i].Call.Partition, key)
		}
		if len(call.Call.Order) > 0 {
			order = call.Call.Order
		}
	}
	// The window finds its rows sorted already, and so takes tied ones in this order.
	rows := copies(cells, "")
	varying := slices.DeleteFunc(slices.Clone(order), func(o ir.Order) bool { return len(ir.Columns(o.Expr)) == 0 })
	rows.OrderBy = nonEmpty(s.of("c", n.Cells.Partition), in.orders(varying), g.lastResort(n.Cells, order))
	from := in.windows(&whole, sql.Block(rows.Text())+" AS c")
	return sql.Select{Items: g.resultItems(n, in), From: from}
}

func (g *generator) top(n *ir.Top, cells relation) sql.Select {
	s := g.shape(n.Cells)
	in := g.scope().see("c", s)
	var most sql.Text
	if n.Limit != nil && !n.WithTies {
		most = g.rowsWanted(n)
	}
	sorted := in.orders(n.Cells.Sort)
	total := nonEmpty(sorted, g.lastResort(n.Cells, n.Cells.Sort))
	query := sql.Select{Items: g.resultItems(n, in), From: sql.Block(copies(cells, most).Text()) + " AS c"}
	if len(n.Cells.Partition) == 0 && (!n.WithTies || n.Offset == nil) {
		if query.OrderBy = total; n.WithTies {
			query.OrderBy = sorted
		}
		if n.Offset != nil {
			query.Limit = "OFFSET " + in.atom(n.Offset) + sql.If(n.Limit != nil, " ")
		}
		if n.Limit != nil {
			query.Limit += firstRows(in.expr(n.Limit), n.WithTies)
		}
		return query
	}

	over := func(function sql.Text, order []sql.Text) sql.Text {
		return function + "() OVER (" + sql.Join([]sql.Text{
			sql.If(len(n.Cells.Partition) > 0, "PARTITION BY "+sql.Commas(s.of("c", n.Cells.Partition))),
			sql.If(len(order) > 0, "ORDER BY "+sql.Commas(order)),
		}, " ") + ")"
	}
	numbered := sql.Select{Items: []sql.Text{"c.*"}, From: query.From}
	if n.Offset != nil || !n.WithTies {
		numbered.Items = append(numbered.Items, over("row_number", total)+" AS _place")
	}
	if n.Offset != nil {
		query.Where = append(query.Where, "c._place > coalesce("+in.expr(n.Offset)+", 0)")
	}
	switch {
	case n.WithTies:
		numbered.Items = append(numbered.Items, over("rank", sorted)+" AS _rank")
		query.Where = append(query.Where, "c._rank <= "+g.rowsWanted(n), sql.If(n.Offset != nil, in.atom(n.Limit)+" > 0"))
	case n.Limit != nil:
		query.Where = append(query.Where, "c._place <= "+most)
	}
	query.From = sql.Block(numbered.Text()) + " AS c"
	return query
}

// pooledGroup joins each cell of T to the aggregates of its pools.
func (g *generator) pooledGroup(n *ir.Group, cells state) sql.Select {
	in, totals, results := g.totalsScope(n), g.shape(n.Totals), g.shape(n)
	for i, value := range finished(n, in) {
		in.columns[n.Finished[i].Column] = value
	}
	from, where := g.groups(n, cells(n.Totals))
	for _, pool := range n.Pools {
		s, alias, values := g.shape(pool.Cells), sql.Ident("_"+pool.Cells.Label()), cells(pool.Cells)
		query := sql.Select{From: values.text + " AS c", GroupBy: s.of("c", pool.Cells.Partition), Where: []sql.Text{sql.If(!values.ones, "c._n > 0")}}
		var same []sql.Text
		for i, key := range pool.Cells.Partition {
			query.Items = append(query.Items, "c."+s.name(key)+" AS _key"+sql.Int(i+1))
			same = append(same, sameGroup(key.Result, alias+"._key"+sql.Int(i+1), "t."+totals.name(n.Totals.Partition[i])))
		}
		give := func(column *ir.Column, value sql.Text) {
			query.Items, in.columns[column] = append(query.Items, value+" AS "+results.name(column)), alias+"."+results.name(column)
		}
		for _, end := range []*ir.Column{pool.Least, pool.Greatest} {
			if end != nil {
				sorted := ir.Columns(pool.Cells.Sort[0].Expr)[0]
				give(end, extreme(sorted.Result, "c."+s.name(sorted), end == pool.Greatest))
			}
		}
		if len(pool.Collected) > 0 {
			query.From, query.Where = sql.Block(copies(values, "").Text())+" AS c", nil
		}
		for _, collected := range pool.Collected {
			give(collected.Column, g.scope().see("c", s).aggregate(inFixedOrder(collected, pool.Cells.Partition)))
			if collected.Call.WithinGroup && len(same) > 0 {
				query.GroupBy = append(query.GroupBy, s.of("c", ir.Columns(collected.Call.Args...))...)
			}
			if len(same) > 0 && !isNullOverNothing(collected.Call) {
				query.Items = append(query.Items, sql.If(!slices.Contains(query.Items, "true AS _found"), "true AS _found"))
				in.columns[collected.Column] = "CASE WHEN " + alias + "._found THEN " + in.columns[collected.Column] + " ELSE " + g.overNothing(collected, s) + " END"
			}
		}
		from += "\nLEFT JOIN " + sql.Block(query.Text()) + " AS " + alias + " ON " + allOf(same)
	}
	return sql.Select{Items: g.resultItems(n, in), From: from, Where: where}
}

// inFixedOrder has an aggregate take rows that tie in an order that follows from their values.
func inFixedOrder(collected ir.Collected, partition []*ir.Column) ir.Collected {
	call := &collected.Call
	if call.Distinct || call.WithinGroup {
		return collected
	}
	open := slices.DeleteFunc(ir.Columns(call.Args...), func(column *ir.Column) bool {
		return slices.Contains(partition, column) ||
			(column.Result.EqualMeansIdentical() && slices.ContainsFunc(call.Order, func(order ir.Order) bool { return order.Expr == ir.Expr(column) }))
	})
	// Where the query asks for no order, the values' own is the least surprising.
	var natural []ir.Order
	for _, column := range open {
		if len(call.Order) == 0 && column.Result.Sortable && !column.Result.EqualMeansIdentical() {
			natural = append(natural, ir.Order{Expr: column})
		}
		natural = append(natural, tieBreakers([]*ir.Column{column})...)
	}
	call.Order = slices.Concat(call.Order, natural)
	return collected
}

func isNullOverNothing(call ir.AggregateCall) bool {
	counts := []string{"count", "regr_count", "rank", "dense_rank", "percent_rank", "cume_dist"}
	return !isUsers(call.Func) && !slices.Contains(counts, call.Func.Name)
}

// overNothing returns the value that an aggregate has for a group whose rows its FILTER all leaves out.
func (g *generator) overNothing(collected ir.Collected, pool *shape) sql.Text {
	in := g.scope()
	for _, key := range pool.keyColumns() {
		in.columns[key] = "(NULL::" + columnType(key.Result.Bare()) + ")"
	}
	return "(SELECT " + in.aggregate(collected) + " WHERE false)"
}
