package rewrite_test

import (
	"fmt"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// outline prints a plan with each node's inputs under it. A column is numbered if another has its name.
func outline(root plan.Rel) string {
	o := outliner{names: map[*ir.Column]string{}, taken: map[string]int{}}
	o.Leaf = func(e ir.Expr) string {
		if column, ok := e.(*ir.Column); ok {
			return o.name(column)
		}
		return ""
	}
	return o.tree(root, "")
}

type outliner struct {
	ir.Printer
	names map[*ir.Column]string
	taken map[string]int
}

func (o outliner) name(column *ir.Column) string {
	if o.names[column] == "" {
		name := strings.TrimPrefix(column.Of+"."+column.Name, ".")
		if o.taken[name]++; o.taken[name] > 1 {
			name += fmt.Sprint("#", o.taken[name])
		}
		o.names[column] = name
	}
	return o.names[column]
}

func (o outliner) tree(r plan.Rel, indent string) string {
	var inputs string
	plan.Mapper{Input: func(input plan.Rel) plan.Rel { inputs += o.tree(input, indent+"  "); return input }}.Node(r)
	return indent + o.node(r) + "\n" + inputs
}

func list[T any](items []T, spell func(T) string) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = spell(item)
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

func (o outliner) item(item plan.Item) string {
	return o.Expr(item.Expr) + " AS " + o.name(item.Column)
}

var joinKinds = map[plan.JoinKind]string{plan.Inner: "inner", plan.Left: "left", plan.Full: "full", plan.Semi: "semi", plan.Anti: "anti"}

func (o outliner) node(r plan.Rel) string {
	switch r := r.(type) {
	case *plan.Scan:
		return "scan " + r.Table.Name.Name + " " + r.Alias
	case *plan.Values:
		return "values " + list(r.Rows, func(row []ir.Expr) string { return list(row, o.Expr) })
	case *plan.Function:
		return "function " + list(r.Calls, func(call ir.TableCall) string { return o.Expr(call.Call) })
	case *plan.Filter:
		return "filter " + o.Expr(r.Where)
	case *plan.Project:
		return "project " + list(r.Items, o.item)
	case *plan.Join:
		if r.On == nil {
			return joinKinds[r.Kind] + " join"
		}
		return joinKinds[r.Kind] + " join on " + o.Expr(r.On)
	case *plan.Aggregate:
		return "group by " + list(r.Keys, func(key plan.GroupKey) string { return o.item(key.Item) }) + " with " +
			list(r.Calls, func(item plan.AggregateItem) string { return o.Aggregate(item.Call) + " AS " + o.name(item.Column) })
	case *plan.Top:
		return "first " + o.Expr(r.Limit) + " by (" + o.Order(r.Order) + ") per " + list(r.Partition, o.Expr)
	case *plan.SetOp:
		return "union all " + list(r.Columns, o.name)
	}
	return fmt.Sprintf("%T", r)
}
