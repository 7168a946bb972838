package estimate

import (
	"maps"
	"math"
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// side returns the cells of a side.
func (e *estimator) side(s *ir.Side) relation {
	if known, done := e.relations[s]; done {
		return known
	}
	cells := relation{values: map[*ir.Column]value{}, reach: map[*ir.Source]float64{}}
	var sum, most float64
	for _, feed := range s.Feeds {
		rows := e.filter(expand(e.input(feed.From), feed.Expands), feed.Where)
		keys := e.evaluate(rows, feed.Keys)
		count := combinations(keys, rows.rows)
		if sum += count; count > most {
			most = count
			for i, key := range s.Keys {
				cells.values[key.Column] = keys[i]
			}
		}
		addReach(cells.reach, rows.reach)
	}
	// Feeds may give the same cells, or each its own.
	cells.rows = max(1, math.Sqrt(sum*most))
	cells.reach = scaled(cells.reach, 1, cells.rows)
	if len(s.Feeds) > 1 {
		for column, v := range cells.values {
			cells.values[column] = value{&lineage{}, v.distinct * cells.rows / most, v.width}
		}
	}
	e.relations[s] = cells
	return cells
}

// input returns the rows of a node. Each reading of a source has values of its own.
func (e *estimator) input(n ir.Node) relation {
	source, isSource := n.(*ir.Source)
	if !isSource {
		return e.node(n)
	}
	rows := relation{values: map[*ir.Column]value{}, reach: map[*ir.Source]float64{source: 1}}
	t := e.tables[source.Table]
	if t == nil {
		lower := e.lowers[source.Table]
		rows.rows = lower.Rows
		for _, column := range source.Columns {
			v := lower.columns[column.Name]
			rows.values[column] = value{&lineage{}, max(1, v.distinct), v.width}
		}
		return rows
	}
	origin := &occurrence{t}
	rows.rows = t.rows
	for _, column := range source.Columns {
		rows.values[column] = value{&lineage{origin: origin, expr: column}, t.distinct(column), t.width(column)}
	}
	if len(source.Key) == 1 {
		rows.values[source.Key[0]] = value{rows.values[source.Key[0]].lineage, t.rows, t.width(source.Key[0])}
	}
	if source.Leaf != nil {
		rows.values[source.Leaf] = unknown(source.Leaf.Result, t.Partitions)
	}
	for _, v := range rows.values {
		for _, key := range source.Unique {
			columns := slices.DeleteFunc(slices.Clone(source.Columns), func(c *ir.Column) bool { return !slices.Contains(key, c.Name) })
			if len(columns) == len(key) {
				v.follows = append(v.follows, lineages(rows.of(columns)))
			}
		}
	}
	return rows
}

func expand(rows relation, expands []ir.Expand) relation {
	for _, expansion := range expands {
		rows = relation{rows.rows * unknownExpansion, maps.Clone(rows.values), scaled(rows.reach, unknownExpansion, math.Inf(1))}
		for _, call := range expansion.Calls {
			for _, column := range call.Columns {
				rows.values[column] = unknown(column.Result, unknownDistinct)
			}
		}
		if expansion.Ordinality != nil {
			rows.values[expansion.Ordinality] = unknown(ir.Bigint, unknownExpansion)
		}
	}
	return rows
}

// trace writes an expression over the columns of the one table that it comes from, if there is one.
func (r relation) trace(expr ir.Expr) (*occurrence, ir.Expr) {
	inputs := r.of(ir.Columns(expr))
	if len(inputs) == 0 || slices.ContainsFunc(inputs, func(v value) bool { return v.origin == nil || v.origin != inputs[0].origin }) {
		return nil, nil
	}
	return inputs[0].origin, ir.Rewrite(expr, func(part ir.Expr) ir.Expr {
		if column, ok := part.(*ir.Column); ok {
			return r.values[column].expr
		}
		return nil
	})
}

// filter asks the server about the conditions on one table, and guesses at the others.
func (e *estimator) filter(rows relation, conditions []ir.Expr) relation {
	byOrigin := map[*occurrence][]ir.Expr{}
	var origins []*occurrence
	for _, condition := range conditions {
		origin, traced := rows.trace(condition)
		if origin == nil {
			rows = rows.thinned(rows.guess(condition))
			continue
		}
		if byOrigin[origin] = append(byOrigin[origin], traced); len(byOrigin[origin]) == 1 {
			origins = append(origins, origin)
		}
	}
	for _, origin := range origins {
		rows = rows.thinned(e.selectivity(origin.table, byOrigin[origin]))
		// A condition on a column takes away its values, and not just some rows of each.
		for column, v := range rows.values {
			if v.origin != origin {
				continue
			}
			own := slices.DeleteFunc(slices.Clone(byOrigin[origin]), func(condition ir.Expr) bool {
				return isNullTest(condition) || !slices.Equal(ir.Columns(condition), ir.Columns(v.expr))
			})
			if _, plain := v.expr.(*ir.Column); plain && len(own) > 0 {
				v.distinct = max(1, min(v.distinct, origin.distinct(ir.Columns(v.expr)[0])*e.selectivity(origin.table, own)))
				rows.values[column] = v
			}
		}
	}
	return rows
}

func isNullTest(condition ir.Expr) bool {
	form, ok := condition.(*ir.Form)
	return ok && form.Kind == ir.IsNotNull
}

func (r relation) guess(condition ir.Expr) float64 {
	if op, ok := condition.(*ir.Op); ok && op.Operator.Name == "=" {
		most := 1.0
		for _, v := range r.of(ir.Columns(condition)) {
			most = max(most, min(v.distinct, unknownDistinct))
		}
		return 1 / most
	} else if (ok && op.Operator.Name == "<>") || isNullTest(condition) {
		return 1
	}
	return unknownSelectivity
}

func (e *estimator) evaluate(rows relation, exprs []ir.Expr) []value {
	var values []value
	for _, expr := range exprs {
		values = append(values, e.value(rows, expr))
	}
	return values
}

func (e *estimator) value(rows relation, expr ir.Expr) value {
	if column, plain := ir.Written(expr).(*ir.Column); plain {
		return rows.value(column)
	}
	inputs := rows.of(ir.Columns(expr))
	v := unknown(expr.Type(), combinations(inputs, rows.rows), inputs...)
	_, fixed := fixedWidth(expr.Type())
	if !fixed {
		v.width = computedWidth(expr, inputs)
	}
	if choice, ok := expr.(*ir.Case); ok && len(ir.Columns(results(choice)...)) == 0 {
		v.distinct = min(v.distinct, float64(len(results(choice))))
	}
	if v.origin, v.expr = rows.trace(expr); v.origin == nil || v.distinct <= 2 {
		return v
	}
	if distinct, width, ok := e.sampledDistinct(v.origin.table, v.expr); ok {
		v.distinct = max(1, min(v.distinct, distinct))
		if !fixed && !expr.Type().Is("numeric") {
			v.width = width
		}
	}
	return v
}

// results returns the values among which a CASE chooses.
func results(choice *ir.Case) []ir.Expr {
	var values []ir.Expr
	for i, arg := range choice.Args {
		if i%2 == 1 || i == len(choice.Args)-1 {
			values = append(values, arg)
		}
	}
	return values
}
