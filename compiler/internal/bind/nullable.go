package bind

import (
	"maps"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/ir"
)

// columnSet holds the columns that are known not to be NULL.
type columnSet map[*ir.Column]bool

// nullability finds the columns of relations that cannot be NULL. Where in doubt, a column can.
type nullability struct {
	declared columnSet
	known    map[plan.Rel]columnSet
	// assumed says, while the step of a recursion is tried, which columns of its last round have values.
	assumed []bool
	trying  int // the ID of that recursion
}

func newNullability(declared columnSet) *nullability {
	return &nullability{declared: declared, known: map[plan.Rel]columnSet{}}
}

// of returns the set for r. It must not be changed.
func (n *nullability) of(r plan.Rel) columnSet {
	if n.known[r] == nil {
		set := columnSet{}
		n.fill(set, r)
		n.known[r] = set
	}
	return n.known[r]
}

func (set columnSet) add(other columnSet) {
	for column, notNull := range other {
		set[column] = set[column] || notNull
	}
}

func (n *nullability) fill(set columnSet, r plan.Rel) {
	switch r := r.(type) {
	case *plan.Scan:
		for _, column := range r.Columns {
			set[column] = n.declared[column]
		}
	case *plan.Values:
		for i, column := range r.Columns {
			set[column] = !slices.ContainsFunc(r.Rows, func(row []ir.Expr) bool { return !columnSet(nil).neverNull(row[i]) })
		}
	case *plan.Function:
		n.function(set, r)
	case *plan.Filter:
		set.add(n.of(r.Input))
		set.assume(r.Where)
	case *plan.Project:
		for _, item := range r.Items {
			set[item.Column] = n.of(r.Input).neverNull(item.Expr)
		}
	case *plan.Join:
		n.join(set, r)
	case *plan.Aggregate:
		n.aggregate(set, r)
	case *plan.Window:
		set.add(n.of(r.Input))
		for _, item := range r.Calls {
			set[item.Column] = set.windowNeverNull(item.Call)
		}
	case *plan.Top:
		set.add(n.of(r.Input))
	case *plan.SetOp:
		left, right := plan.Columns(r.Left), plan.Columns(r.Right)
		for i, column := range r.Columns {
			l, r, kind := n.of(r.Left)[left[i]], n.of(r.Right)[right[i]], r.Kind
			set[column] = (l && r) || (l && kind != plan.Union) || (r && kind == plan.Intersect)
		}
	case *plan.Recursive:
		n.recursive(set, r)
	case *plan.Previous:
		for i, column := range r.Columns {
			set[column] = r.ID == n.trying && n.assumed[i]
		}
	case *plan.WithSubquery:
		set.add(n.of(r.Input))
		set[r.Result] = n.subquery(set, r.Subquery)
	}
}

// recursive finds the columns that have values in the seed, and keep them through the step as long as all the others do.
func (n *nullability) recursive(set columnSet, r *plan.Recursive) {
	var kept []bool
	for _, column := range plan.Columns(r.Seed) {
		kept = append(kept, n.of(r.Seed)[column])
	}
	for settled := false; !settled; {
		// Within another recursion nothing is assumed, as the trials would multiply.
		trial := n
		if n.trying == 0 {
			trial = newNullability(n.declared)
			trial.assumed, trial.trying = slices.Clone(kept), r.ID
		}
		settled = true
		for i, column := range plan.Columns(r.Step) {
			if kept[i] && !trial.of(r.Step)[column] {
				kept[i], settled = false, false
			}
		}
	}
	for i, column := range r.Columns {
		set[column] = kept[i]
	}
}

func (n *nullability) function(set columnSet, r *plan.Function) {
	if r.Ordinality != nil {
		set[r.Ordinality] = true
	}
	if call := r.Calls[0]; len(r.Calls) == 1 && isBuiltin(call.Call.Func, "generate_series", "generate_subscripts") {
		set[call.Columns[0]] = true
	}
}

func (n *nullability) join(set columnSet, r *plan.Join) {
	if r.Kind != plan.Full {
		set.add(n.of(r.Left))
	}
	if r.Kind == plan.Inner {
		set.add(n.of(r.Right))
		set.assume(r.On)
	}
}

func (n *nullability) aggregate(set columnSet, r *plan.Aggregate) {
	input := n.of(r.Input)
	hasRows := len(r.Keys) > 0 && !slices.ContainsFunc(r.Sets, func(keys []int) bool { return len(keys) == 0 })
	for i, key := range r.Keys {
		set[key.Column] = input.neverNull(key.Expr) && !slices.ContainsFunc(r.Sets, func(keys []int) bool { return !slices.Contains(keys, i) })
	}
	for _, item := range r.Calls {
		set[item.Column] = input.aggregateNeverNull(item.Call.Func, item.Call.Args, hasRows && item.Call.Filter == nil)
	}
	for _, grouping := range r.Groupings {
		set[grouping.Column] = true
	}
}

func (n *nullability) subquery(outer columnSet, sub plan.Subquery) bool {
	switch sub.Kind {
	case plan.Scalar:
		return alwaysHasRow(sub.Query) && n.of(sub.Query)[plan.Columns(sub.Query)[0]]
	case plan.Any, plan.All:
		both := maps.Clone(outer)
		both.add(n.of(sub.Query))
		return both.neverNull(sub.Test)
	}
	return true
}

func alwaysHasRow(r plan.Rel) bool {
	switch r := r.(type) {
	case *plan.Project:
		return alwaysHasRow(r.Input)
	case *plan.WithSubquery:
		return alwaysHasRow(r.Input)
	case *plan.Aggregate:
		return len(r.Keys) == 0
	case *plan.Values:
		return len(r.Rows) > 0
	}
	return false
}

func isBuiltin(name ir.Name, among ...string) bool {
	return name.Schema == ir.CatalogSchema && slices.Contains(among, name.Name)
}

// aggregateNeverNull reports whether an aggregate has a result, given whether it is sure to see a row.
func (set columnSet) aggregateNeverNull(name ir.Name, args []ir.Expr, hasRows bool) bool {
	switch {
	case isBuiltin(name, "count", "regr_count"):
		return true
	case isBuiltin(name, "array_agg", "json_agg", "jsonb_agg", "json_object_agg", "jsonb_object_agg"):
		return hasRows
	}
	return hasRows && isBuiltin(name, "sum", "avg", "min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or", "bit_xor",
		"string_agg", "var_pop", "stddev_pop") && set.neverNull(args[0])
}

func (set columnSet) windowNeverNull(call ir.WindowCall) bool {
	frame := call.Frame
	hasRows := call.Filter == nil &&
		(frame == nil || (frame.Exclude == "" && frame.Start.Direction != ir.Following && frame.End.Direction != ir.Preceding))
	switch {
	case isBuiltin(call.Func, "row_number", "rank", "dense_rank", "percent_rank", "cume_dist"):
		return true
	case isBuiltin(call.Func, "ntile"), isBuiltin(call.Func, "lag", "lead") && len(call.Args) == 3:
		return set.all(call.Args)
	case isBuiltin(call.Func, "first_value", "last_value"):
		return hasRows && set.all(call.Args)
	}
	return set.aggregateNeverNull(call.Func, call.Args, hasRows)
}
