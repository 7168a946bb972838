package bind_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// planWriter spells a plan as SQL, node by node, so that a server can run it.
// Each column has a name of its own, so one that is read out of scope is an error.
type planWriter struct {
	ir.Printer
	names map[*ir.Column]string
}

func planSQL(r plan.Rel) string {
	w := &planWriter{names: map[*ir.Column]string{}}
	w.Leaf = func(e ir.Expr) string {
		if column, ok := e.(*ir.Column); ok {
			return w.name(column)
		}
		return ""
	}
	return w.rel(r)
}

func (w *planWriter) name(column *ir.Column) string {
	if w.names[column] == "" {
		w.names[column] = fmt.Sprintf("c%d", len(w.names))
	}
	return w.names[column]
}

func joined[T any](items []T, spell func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = spell(item)
	}
	return strings.Join(parts, ", ")
}

func (w *planWriter) item(item plan.Item) string {
	return w.Expr(item.Expr) + " AS " + w.name(item.Column)
}

func (w *planWriter) from(r plan.Rel) string { return " FROM (" + w.rel(r) + ") AS input" }

func (w *planWriter) renamed(sql string, columns []*ir.Column) string {
	return "SELECT * FROM " + sql + " AS renamed (" + joined(columns, w.name) + ")"
}

func (w *planWriter) rel(r plan.Rel) string {
	switch r := r.(type) {
	case *plan.Scan:
		return w.renamed(r.Table.Name.String(), r.Columns)
	case *plan.Values:
		if len(r.Columns) == 0 {
			return "SELECT"
		}
		return w.renamed("(VALUES "+joined(r.Rows, func(row []ir.Expr) string { return "(" + joined(row, w.Expr) + ")" })+")", r.Columns)
	case *plan.Function:
		sql := "ROWS FROM (" + joined(r.Calls, w.tableCall) + ")"
		if r.Ordinality != nil {
			sql += " WITH ORDINALITY"
		}
		return w.renamed(sql, plan.Columns(r))
	case *plan.Filter:
		return "SELECT *" + w.from(r.Input) + " WHERE " + w.Expr(r.Where)
	case *plan.Project:
		return "SELECT " + joined(r.Items, w.item) + w.from(r.Input)
	case *plan.Join:
		return w.join(r)
	case *plan.Aggregate:
		return w.aggregate(r)
	case *plan.Window:
		return "SELECT *, " + joined(r.Calls, func(c plan.WindowItem) string { return w.Window(c.Call) + " AS " + w.name(c.Column) }) + w.from(r.Input)
	case *plan.Top:
		return w.top(r)
	case *plan.SetOp:
		operator := []string{"UNION", "INTERSECT", "EXCEPT"}[r.Kind] + map[bool]string{true: " ALL"}[r.All]
		return w.renamed("(("+w.rel(r.Left)+") "+operator+" ("+w.rel(r.Right)+"))", r.Columns)
	case *plan.Recursive:
		operator := map[bool]string{false: "UNION", true: "UNION ALL"}[r.All]
		return w.renamed(fmt.Sprintf("(WITH RECURSIVE r%d AS ((%s) %s (WITH last%[1]d AS (TABLE r%[1]d) %[4]s)) TABLE r%[1]d)", r.ID, w.rel(r.Seed), operator, w.rel(r.Step)), r.Columns)
	case *plan.Previous:
		return w.renamed(fmt.Sprint("last", r.ID), r.Columns)
	case *plan.WithSubquery:
		return "SELECT *, " + w.subquery(r.Subquery) + " AS " + w.name(r.Result) + w.from(r.Input)
	}
	return fmt.Sprintf("unknown node %T", r)
}

func (w *planWriter) tableCall(call ir.TableCall) string {
	if !call.Defined {
		return w.Expr(call.Call)
	}
	return w.Expr(call.Call) + " AS (" + joined(call.Columns, func(c *ir.Column) string { return ir.QuoteIdent(c.Name) + " " + c.Result.String() }) + ")"
}

func (w *planWriter) join(r *plan.Join) string {
	on := "true"
	if r.On != nil {
		on = w.Expr(r.On)
	}
	for _, sub := range slices.Backward(r.Subqueries) {
		on = "(SELECT " + on + " FROM (SELECT " + w.subquery(sub) + " AS " + w.name(sub.Result) + ") AS result)"
	}
	kind := []string{"JOIN LATERAL", "LEFT JOIN LATERAL", "FULL JOIN"}[r.Kind]
	return "SELECT * FROM (" + w.rel(r.Left) + ") AS l " + kind + " (" + w.rel(r.Right) + ") AS r ON " + on
}

func (w *planWriter) aggregate(r *plan.Aggregate) string {
	key := func(i int) string { return w.name(r.Keys[i].Column) }
	computed, outputs, all := []string{"*"}, []string(nil), []int(nil)
	for i, k := range r.Keys {
		computed, outputs, all = append(computed, w.item(k.Item)), append(outputs, key(i)), append(all, i)
	}
	// The server takes an aggregate of only outer columns for one of the outer query.
	own := &ir.Column{Result: ir.Boolean}
	computed = append(computed, "true AS "+w.name(own))
	for _, call := range r.Calls {
		call.Call.Filter = scalar.And(append(scalar.Conjuncts(call.Call.Filter), own)...)
		outputs = append(outputs, w.Aggregate(call.Call)+" AS "+w.name(call.Column))
	}
	for _, grouping := range r.Groupings {
		outputs = append(outputs, "grouping("+joined(grouping.Keys, key)+") AS "+w.name(grouping.Column))
	}
	sets := r.Sets
	if sets == nil {
		sets = [][]int{all}
	}
	return "SELECT " + strings.Join(outputs, ", ") + " FROM (SELECT " + strings.Join(computed, ", ") + w.from(r.Input) + " OFFSET 0) AS keyed" +
		" GROUP BY GROUPING SETS (" + joined(sets, func(set []int) string { return "(" + joined(set, key) + ")" }) + ")"
}

func (w *planWriter) top(r *plan.Top) string {
	position := ir.WindowCall{Func: ir.Builtin("row_number"), Partition: r.Partition, Order: r.Order}
	if r.WithTies {
		position.Func = ir.Builtin("rank")
	}
	offset := "0"
	if r.Offset != nil {
		offset = w.Atom(r.Offset)
	}
	sql := "SELECT " + joined(plan.Columns(r), w.name) + " FROM (SELECT *, " + w.Window(position) + " AS place" + w.from(r.Input) + ") AS placed WHERE place > " + offset
	if r.Limit != nil {
		sql += " AND place <= " + offset + " + " + w.Atom(r.Limit)
	}
	return sql
}

func (w *planWriter) subquery(sub plan.Subquery) string {
	switch sub.Kind {
	case plan.Exists:
		return "EXISTS (" + w.rel(sub.Query) + ")"
	case plan.Any:
		return "true = ANY (SELECT " + w.Expr(sub.Test) + w.from(sub.Query) + ")"
	case plan.All:
		return "true = ALL (SELECT " + w.Expr(sub.Test) + w.from(sub.Query) + ")"
	case plan.ArrayOf:
		sql := "ARRAY(SELECT " + w.name(plan.Columns(sub.Query)[0]) + w.from(sub.Query)
		if len(sub.Order) > 0 {
			sql += " ORDER BY " + w.Order(sub.Order)
		}
		return sql + ")"
	}
	return "(" + w.rel(sub.Query) + ")"
}
