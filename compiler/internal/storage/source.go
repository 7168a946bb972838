package storage

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// inSource returns the lookup of a side's cells in its source, if that has an index for it. Beside the indexed
// keys it tests every other that is safe to compute, since it does so before held rows are taken away.
func (c *chooser) inSource(side *ir.Side, r request) *ir.Lookup {
	source, feed := side.Source(), side.Feeds[0]
	if !c.mayRead(source) {
		return nil
	}
	lookup := &ir.Lookup{Of: side, Match: r.match, Prefix: r.prefix, First: r.first, WithTies: r.withTies}
	given, _ := source.Gives()
	lookup.Where = slices.DeleteFunc(slices.Clone(feed.Where), func(e ir.Expr) bool {
		return scalar.CanFail(e) || !scalar.SetOf(given...).HasAll(ir.Columns(e))
	})
	var plain []*ir.Column
	for _, key := range r.by {
		if !isTestable(side, key) {
			continue
		}
		lookup.By = append(lookup.By, key)
		if column := plainKey(side, feed, key.Column); column != nil && !slices.Contains(plain, column) {
			plain = append(plain, column)
		}
	}
	var sorted *ir.Column
	if len(r.first) > 0 && r.first[0].NullsFirst == r.first[0].Descending {
		sorted = plainKey(side, feed, r.first[0].Expr.(*ir.Column))
	}
	// Reading in order finds the first rows of a key soon only where the keys are few.
	if slices.ContainsFunc(r.by, func(key ir.LookupKey) bool { return !key.Result.Few() }) {
		sorted = nil
	}
	for _, index := range source.Indexes {
		if used := serves(index, plain, fixed(feed), sorted); len(used) > len(lookup.Index) {
			lookup.Index = used
		}
	}
	if lookup.Index != nil || (c.mustLookUp(source) && len(lookup.By) > 0) {
		return lookup
	}
	if wanted := slices.DeleteFunc(append(plain, sorted), func(column *ir.Column) bool { return column == nil }); len(wanted) > 0 &&
		slices.ContainsFunc(wanted, func(column *ir.Column) bool { return !column.Result.Few() }) {
		c.lacking = &ir.Saving{Table: source.Table, Columns: wanted}
	}
	return nil
}

// isTestable reports whether a key can be compared on any row of the source.
func isTestable(side *ir.Side, key ir.LookupKey) bool {
	e := keyExpr(side, side.Feeds[0], key.Column)
	given, _ := side.Source().Gives()
	return isPassable(key.Sought) && isPassable(key.Result) && !scalar.CanFail(e) && scalar.SetOf(given...).Owns(e)
}

// canCut reports whether reading a source can stop after the first rows of each key: whatever picks and orders them
// must be safe on any row, and must tell the keys apart as the cells do.
func (c *chooser) canCut(side *ir.Side, r request) bool {
	feed := side.Feeds[0]
	picking := slices.Clone(feed.Where)
	for _, order := range r.first {
		picking = append(picking, keyExpr(side, feed, order.Expr.(*ir.Column)))
	}
	return len(feed.Expands) == 0 && !slices.ContainsFunc(picking, scalar.CanFail) && !slices.ContainsFunc(r.by, func(key ir.LookupKey) bool {
		return !isTestable(side, key) || (r.match == ir.MatchAlike && !key.Result.EqualMeansIdentical())
	})
}

// fixed returns the columns that a feed's conditions give one value.
func fixed(feed ir.Feed) []*ir.Column {
	var columns []*ir.Column
	for _, condition := range feed.Where {
		constant := func(e ir.Expr) bool { return !scalar.Has[*ir.Column](e) }
		if column, _, _, ok := scalar.Equality(condition, func(e ir.Expr) bool { return ir.Plain(e) != nil }, constant); ok {
			columns = append(columns, ir.Plain(column))
		}
	}
	return columns
}

// serves returns the leading columns by which an index narrows a search down, or nil if it does not.
// It must reach a sought column that has many values, or the column that is sorted by.
func serves(index []string, sought, fixed []*ir.Column, sorted *ir.Column) []string {
	var used []string
	for i, name := range index {
		named := func(column *ir.Column) bool { return column.Name == name }
		at := slices.IndexFunc(sought, named)
		switch {
		case at >= 0 && !sought[at].Result.Few():
			used = index[:i+1]
		case at >= 0 || slices.ContainsFunc(fixed, named):
		case sorted != nil && named(sorted):
			return index[:i+1]
		default:
			return used
		}
	}
	return used
}
