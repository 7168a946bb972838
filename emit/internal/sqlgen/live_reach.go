package sqlgen

import (
	"slices"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

// pins holds, for each column of the target's key, the keys of a node that must have that very value for a row to reach it.
type pins [][]*ir.Column

// pinnedKeys follows the target's key down to the sides. A node that feeds several others keeps what all of them agree on.
func (t targetWriter) pinnedKeys() map[ir.Node]pins {
	pinned := map[ir.Node]pins{}
	hand := func(from pins, to ir.Node, rename func(*ir.Column) []*ir.Column) {
		earlier, shared := pinned[to]
		own := make(pins, len(from))
		for i, keys := range from {
			for _, key := range keys {
				own[i] = append(own[i], rename(key)...)
			}
			own[i] = slices.DeleteFunc(own[i], func(key *ir.Column) bool { return key == nil || (shared && !slices.Contains(earlier[i], key)) })
		}
		pinned[to] = own
	}
	top := make(pins, len(t.Key))
	for i, index := range t.Key {
		if column := ir.Plain(t.Columns[index].Expr); column != nil && column.Result.EqualMeansIdentical() && column.Result.Base().Kind != ir.ArrayType {
			top[i] = []*ir.Column{column}
		}
	}
	pinned[t.From] = top
	for _, n := range slices.Backward(t.view.Nodes) {
		if pinned[n] == nil {
			pinned[n] = make(pins, len(t.Key))
		}
		for _, side := range ir.Sides(n) {
			if ir.Node(side) != n {
				hand(pinned[n], side, func(key *ir.Column) []*ir.Column { return decidingKeys(n, side, key) })
			}
			for _, feed := range side.Feeds {
				given, _ := feed.From.Gives()
				hand(pinned[side], feed.From, func(key *ir.Column) []*ir.Column {
					column := ir.Plain(feedKey(side, feed, key))
					return []*ir.Column{only(column, slices.Contains(given, column))}
				})
			}
		}
	}
	return pinned
}

func only(column *ir.Column, holds bool) *ir.Column {
	if holds {
		return column
	}
	return nil
}

func feedKey(side *ir.Side, feed ir.Feed, column *ir.Column) ir.Expr {
	return feed.Keys[slices.IndexFunc(side.Keys, func(key ir.Key) bool { return key.Column == column })]
}

// decidingKeys returns the keys of a side such that n's rows with one value of key depend only on the cells with that value.
func decidingKeys(n ir.Node, side *ir.Side, key *ir.Column) []*ir.Column {
	keys, _ := side.Gives()
	switch n := n.(type) {
	case *ir.Product:
		for owner, padding := range map[*ir.Side]ir.Unmatched{n.A: n.NoA, n.B: n.NoB} {
			owned, _ := owner.Gives()
			if at := slices.Index(owned, key); at >= 0 && padding[key] == nil && (owner == side || at < n.On) {
				return []*ir.Column{keys[at]}
			}
		}
		return nil
	case *ir.Timed:
		return []*ir.Column{only(key, slices.Contains(keys, key))}
	case *ir.Group:
		if n.Results == nil {
			return []*ir.Column{only(key, slices.Contains(keys, key))}
		}
	}
	if at := slices.Index(ir.Sides(n)[0].Partition, key); at >= 0 {
		return []*ir.Column{side.Partition[at]}
	}
	return nil
}

// isSettingFree reports whether the view's query surely gives the same under any reader's settings.
// It can then stand in a live view as it is, where a reader's conditions reach it.
func (g *generator) isSettingFree() bool {
	var exprs []ir.Expr
	call := func(name ir.Name, result ir.Type, args []ir.Expr, order []ir.Order) {
		exprs = append(exprs, &ir.Call{Func: name, Operands: ir.Operands{Args: args, Result: result}})
		for _, key := range order {
			exprs = append(exprs, key.Expr)
		}
	}
	items := func(items []ir.Item) {
		for _, item := range items {
			exprs = append(exprs, item.Expr)
		}
	}
	for _, n := range g.view.Nodes {
		for _, side := range ir.Sides(n) {
			for _, feed := range side.Feeds {
				exprs = append(exprs, feed.Exprs()...)
			}
		}
		switch n := n.(type) {
		case *ir.Side, *ir.Top, *ir.Extremes:
		case *ir.Constant:
			exprs = append(exprs, slices.Concat(n.Rows...)...)
		case *ir.Product:
			exprs = append(exprs, n.Residual...)
			items(n.Computed)
		case *ir.Group:
			for _, pool := range n.Pools {
				for _, collected := range pool.Collected {
					call(collected.Call.Func, collected.Result, collected.Call.Args, collected.Call.Order)
					if collected.Call.Then != nil {
						exprs = append(exprs, collected.Call.Then)
					}
				}
			}
		case *ir.Window:
			for _, windowed := range n.Calls {
				call(windowed.Call.Func, windowed.Result, windowed.Call.Args, windowed.Call.Order)
				if windowed.Call.Frame != nil && windowed.Call.Frame.Mode == ir.RangeFrame {
					return false
				}
			}
		default:
			return false
		}
	}
	exprs = append(exprs, g.view.Target.Where...)
	for _, output := range g.view.Target.Columns {
		exprs = append(exprs, output.Expr)
	}
	return len(g.view.Inlined.Functions) == 0 && !slices.ContainsFunc(exprs, func(e ir.Expr) bool { return ir.Contains(e, maySeeSettings) })
}

// maySeeSettings reports whether the outermost step of e could depend on a setting. It errs towards yes.
func maySeeSettings(e ir.Expr) bool {
	var name ir.Name
	switch e := e.(type) {
	case *ir.Call:
		name = e.Func
	case *ir.Op:
		name = e.Operator
	case *ir.Quantified:
		name = e.Operator
	case *ir.Cast:
		name = ir.Builtin("cast")
	default:
		return false
	}
	if isUsers(name) || strings.HasPrefix(name.Name, "to_") || strings.HasPrefix(name.Name, "quote_") || name.Name == "format" || name.Name == "@@" {
		return true
	}
	types := []ir.Type{e.Type()}
	for _, arg := range ir.Args(e) {
		types = append(types, arg.Type())
	}
	all := func(from []ir.Type, names ...string) bool {
		return !slices.ContainsFunc(from, func(t ir.Type) bool { return element(t).Kind != ir.EnumType && !element(t).Is(names...) })
	}
	exact := []string{"bool", "int2", "int4", "int8", "numeric", "uuid"}
	compares := isComparison(name) || name.Name == "num_nonnulls" || name.Name == "count"
	return !(compares && !slices.ContainsFunc(types[1:], func(t ir.Type) bool { return element(t).Name != element(types[1]).Name })) &&
		!all(types, append(exact, "text", "varchar", "bpchar")...) &&
		!all(types, append(exact, "float4", "float8", "date", "time", "timestamp", "interval")...)
}
