package plan

import (
	"slices"

	"github.com/trellisc/trellisc/ir"
)

// Columns returns the columns that r gives, in order.
func Columns(r Rel) []*ir.Column {
	var columns []*ir.Column
	switch r := r.(type) {
	case *Scan:
		return slices.Clone(r.Columns)
	case *Values:
		return slices.Clone(r.Columns)
	case *SetOp:
		return slices.Clone(r.Columns)
	case *Recursive:
		return slices.Clone(r.Columns)
	case *Previous:
		return slices.Clone(r.Columns)
	case *Filter:
		return Columns(r.Input)
	case *Top:
		return Columns(r.Input)
	case *Join:
		return append(Columns(r.Left), Columns(r.Right)...)
	case *WithSubquery:
		return append(Columns(r.Input), r.Result)
	case *Function:
		for _, call := range r.Calls {
			columns = append(columns, call.Columns...)
		}
		if r.Ordinality != nil {
			columns = append(columns, r.Ordinality)
		}
	case *Project:
		for _, item := range r.Items {
			columns = append(columns, item.Column)
		}
	case *Aggregate:
		for _, key := range r.Keys {
			columns = append(columns, key.Column)
		}
		for _, call := range r.Calls {
			columns = append(columns, call.Column)
		}
		for _, grouping := range r.Groupings {
			columns = append(columns, grouping.Column)
		}
	case *Window:
		columns = Columns(r.Input)
		for _, call := range r.Calls {
			columns = append(columns, call.Column)
		}
	}
	return columns
}
