package oracle

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Options loosens a comparison. By default all but floats must print the same, numerics digit for digit.
type Options struct {
	// NumericByValue takes 1.0 and 1.00 for the same.
	NumericByValue bool
	// FoldCase ignores letter case.
	FoldCase bool
	// Ignore names a column whose values are not compared.
	Ignore string
}

// floatTolerance is the relative error allowed, by type.
var floatTolerance = map[string]float64{"real": 1e-5, "double precision": 1e-9}

const (
	absoluteTolerance = 1e-12
	rowsShown         = 8
)

// Compare returns how got differs from want, in columns or as a multiset of rows.
func Compare(want, got Result, options Options) error {
	if !slices.Equal(want.Columns, got.Columns) {
		return fmt.Errorf("the columns are %v, want %v", got.Columns, want.Columns)
	}
	c := comparison{columns: want.Columns, options: options}
	// Most rows pair off exactly. Only the rest are searched for near floats.
	missing, extra := c.pairOff(want.Rows, got.Rows, true)
	missing, extra = c.pairOff(missing, extra, false)
	if len(missing) == 0 && len(extra) == 0 {
		return nil
	}
	return fmt.Errorf("columns %v\nmissing%s\nunexpected%s", want.Columns, list(missing), list(extra))
}

type comparison struct {
	columns []Column
	options Options
}

// pairOff returns the rows of each list that have no twin in the other.
func (c comparison) pairOff(want, got []Row, exactFloats bool) (missing, extra []Row) {
	candidates := make(map[string][]int)
	for i, row := range got {
		key := c.key(row, exactFloats)
		candidates[key] = append(candidates[key], i)
	}
	paired := make([]bool, len(got))
	for _, row := range want {
		key := c.key(row, exactFloats)
		twins := candidates[key]
		at := slices.IndexFunc(twins, func(i int) bool { return c.floatsAgree(row, got[i]) })
		if at < 0 {
			missing = append(missing, row)
			continue
		}
		paired[twins[at]] = true
		twins[at] = twins[0]
		candidates[key] = twins[1:]
	}
	for i, row := range got {
		if !paired[i] {
			extra = append(extra, row)
		}
	}
	return missing, extra
}

func (c comparison) key(row Row, exactFloats bool) string {
	var key strings.Builder
	for i, column := range c.columns {
		text := row[i].String
		switch {
		case column.Name == c.options.Ignore:
			continue
		case floatTolerance[column.Type] > 0 && !exactFloats:
			text = ""
		case column.Type == "numeric" && c.options.NumericByValue && strings.Contains(text, "."):
			text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
		case c.options.FoldCase:
			text = strings.ToLower(text)
		}
		fmt.Fprintf(&key, "%t\x00%s\x00", row[i].Valid, text)
	}
	return key.String()
}

func (c comparison) floatsAgree(a, b Row) bool {
	for i, column := range c.columns {
		tolerance := floatTolerance[column.Type]
		if tolerance > 0 && column.Name != c.options.Ignore && !near(a[i].String, b[i].String, tolerance) {
			return false
		}
	}
	return true
}

func near(a, b string, tolerance float64) bool {
	if a == b {
		return true
	}
	x, xErr := strconv.ParseFloat(a, 64)
	y, yErr := strconv.ParseFloat(b, 64)
	if xErr != nil || yErr != nil || math.IsInf(x, 0) || math.IsInf(y, 0) {
		return false
	}
	return math.Abs(x-y) <= max(tolerance*max(math.Abs(x), math.Abs(y)), absoluteTolerance)
}

func list(rows []Row) string {
	var text strings.Builder
	fmt.Fprintf(&text, " %d rows", len(rows))
	for _, row := range rows[:min(len(rows), rowsShown)] {
		text.WriteString("\n  " + row.String())
	}
	return text.String()
}

// String shows the row with its values quoted, so that NULL and 'NULL' differ.
func (r Row) String() string {
	values := make([]string, len(r))
	for i, value := range r {
		values[i] = "NULL"
		if value.Valid {
			values[i] = strconv.Quote(value.String)
		}
	}
	return "(" + strings.Join(values, ", ") + ")"
}
