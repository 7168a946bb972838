package ir

import (
	"fmt"
	"slices"
	"strings"
)

// advice returns warnings about the size of the view's state and the reach of its changes, and the indexes that would help.
func (v *View) advice() []string {
	var advice []string
	for _, n := range v.Nodes {
		advice = append(advice, warnings(n)...)
	}
	for _, source := range v.Sources {
		for _, column := range source.Columns {
			if part := v.littleRead(source, column); part != nil {
				advice = append(advice, fmt.Sprintf("warning: each update of a row of %s logs all of %s, though the view reads only %s; "+
					"make that a generated column, and read it instead", source.Table, QuoteIdent(column.Name), Printer{}.Expr(part)))
			}
		}
	}
	for _, saving := range v.Savings {
		index := indexStatement(saving.Table, saving.Columns)
		if index == "" {
			index = fmt.Sprintf("an index on %s %s, which would refuse values of over 2.7 kB", saving.Table, columnList(saving.Columns))
		}
		advice = append(advice, fmt.Sprintf("hint: the table of %s, %s, would not be needed with %s",
			saving.Side.Label(), strings.TrimPrefix(headline(saving.Side), "side "+saving.Side.Label()+": "), index))
	}
	for _, index := range v.RecomputeIndexes() {
		advice = append(advice, "hint: a recompute is cheap with "+index)
	}
	return advice
}

func warnings(n Node) []string {
	var found []string
	warn := func(format string, args ...any) { found = append(found, "warning: "+fmt.Sprintf(format, args...)) }
	product, joins := n.(*Product)
	for _, side := range Sides(n) {
		if source := side.perRow(); source != nil && !side.LookedUp && (!joins || !product.single(side)) {
			warn("%s keeps about a cell per row of %s", side.Label(), source.Table)
		}
	}
	switch n := n.(type) {
	case *Product:
		for _, side := range Sides(n) {
			other := n.other(side)
			banded := n.Band != nil && n.Band.Side == other && n.Band.Cancels
			tested := other == n.B && (n.Semi || n.Anti)
			if !n.single(other) && !banded && !tested && (n.keyless() || other.perRow() != nil) {
				warn("a change to %s can fan out to many cells of %s", side.Label(), other.Label())
			}
		}
	case *Recursion:
		found = append(found, n.warnings()...)
	case *Window:
		if _, cut := n.Cells.Feeds[0].From.(*Top); len(n.Cells.Partition) == 0 && !cut {
			warn("%s has no PARTITION BY, so every change reads all of %s", n.Label(), n.Cells.Label())
		}
	case *Timed:
		if len(n.Readings) > 0 {
			warn("every cell of %s changes with %s", n.Cells.Label(), Printer{}.Expr(n.Readings[0].Expr))
		}
	}
	return found
}

// perRow returns a source for each row of which the side has about a cell: one whose key or whose timestamp it keeps.
func (s *Side) perRow() *Source {
	keys, _ := s.Gives()
	return s.perRowBy(keys)
}

func (s *Side) perRowBy(keys []*Column) *Source {
	feed := s.Feeds[0]
	var exprs []Expr
	var plain []*Column
	for i, key := range s.Keys {
		if slices.Contains(keys, key.Column) && Plain(feed.Keys[i]) != nil {
			exprs, plain = append(exprs, feed.Keys[i]), append(plain, Plain(feed.Keys[i]))
		}
	}
	switch from := feed.From.(type) {
	case *Source:
		if s.holdsKey(exprs) || slices.ContainsFunc(plain, func(c *Column) bool { return c.Result.Is("timestamp", "timestamptz") }) {
			return from
		}
	case *Side:
		return from.perRowBy(plain)
	case *Product:
		return from.A.perRowBy(plain)
	}
	return nil
}

// littleRead returns a part that the view takes of a column that may be large, if it never reads the whole.
func (v *View) littleRead(source *Source, column *Column) (part Expr) {
	extracts := func(e Expr) bool {
		switch e := e.(type) {
		case *Op:
			return slices.Contains([]string{"->", "->>", "#>", "#>>", "?", "@>"}, e.Operator.Name) && !column.Result.Short()
		case *Call:
			names := []string{"length", "octet_length", "char_length", "jsonb_typeof", "jsonb_array_length", "jsonb_extract_path_text", "xpath"}
			return slices.Contains(names, e.Func.Name) && !column.Result.Short()
		case *Subscript:
			return column.Result.Is("jsonb")
		}
		return false
	}
	whole := false
	for _, n := range v.Nodes {
		for _, side := range Sides(n) {
			if side.Source() != source {
				continue
			}
			for _, e := range side.Feeds[0].Exprs() {
				Rewrite(e, func(e Expr) Expr {
					if read := Columns(e); extracts(e) && len(read) == 1 && read[0] == column {
						part = e
						return e
					}
					whole = whole || e == Expr(column)
					return nil
				})
			}
		}
	}
	if whole {
		return nil
	}
	return part
}

// indexStatement returns the statement for an index on some columns, or nothing if a long value in one would make it fail the application's writes.
func indexStatement(table Name, columns []*Column) string {
	if len(columns) == 0 || slices.ContainsFunc(columns, func(c *Column) bool { return !c.Result.Short() }) {
		return ""
	}
	return fmt.Sprintf("CREATE INDEX ON %s %s;", table, columnList(columns))
}

// SavingIndexes returns a CREATE INDEX statement for each index that the schema lacks, and with which the view would keep less.
func (v *View) SavingIndexes() []string {
	var indexes []string
	for _, saving := range v.Savings {
		if index := indexStatement(saving.Table, saving.Columns); index != "" && !slices.Contains(indexes, index) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// RecomputeIndexes returns a CREATE INDEX statement for each set of source columns by which
// a recompute looks rows up, unless the schema has an index that leads with one of them.
func (v *View) RecomputeIndexes() []string {
	var indexes []string
	for _, side := range v.Stored() {
		var columns []*Column
		for i, key := range side.Keys {
			if !slices.Contains(side.Locators, key.Column) {
				continue
			}
			if column, plain := side.Feeds[0].Keys[i].(*Column); plain && column.Result.Short() && !slices.Contains(columns, column) {
				columns = append(columns, column)
			}
		}
		leads := func(index []string) bool {
			return slices.ContainsFunc(columns, func(c *Column) bool { return c.Name == index[0] })
		}
		if len(columns) == 0 || slices.ContainsFunc(side.Source().Indexes, leads) {
			continue
		}
		if index := indexStatement(side.Source().Table, columns); !slices.Contains(indexes, index) && !slices.Contains(v.SavingIndexes(), index) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}
