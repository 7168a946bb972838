package estimate

import (
	"math"

	"github.com/trellisc/trellisc/ir"
)

// The sizes of what PostgreSQL stores, in bytes.
const (
	page = 8192
	// heapTuple and indexTuple are a header and its pointer in the page.
	heapTuple, indexTuple = 28, 12
	// Cells leave room for updates in their page, and an index that was built in order for some inserts.
	heapFill, indexFill = 0.7, 0.9
	// tableOverhead is what a small table takes beyond its rows, with its index and that of its long values.
	tableOverhead = 3 * page
	// sourceOverhead is the empty tables for a source's staged and held rows.
	sourceOverhead = 5 * page

	countWidth, digestWidth, hashWidth = 8, 33, 8
	// longValue is the width from which a row's values are compressed.
	longValue = 2000
	// unknownWidth is the planner's guess for a value of any length.
	unknownWidth = 32
)

// fixedWidth returns the width of all values of a type, or else a guess.
func fixedWidth(t ir.Type) (width float64, fixed bool) {
	switch {
	case t.Is("bool", "char"):
		return 1, true
	case t.Is("int2"):
		return 2, true
	case t.Is("int4", "float4", "date", "oid") || t.Base().Kind == ir.EnumType:
		return 4, true
	case t.Is("int8", "float8", "money", "time", "timestamp", "timestamptz"):
		return 8, true
	case t.Is("uuid", "interval"):
		return 16, true
	case t.Is("numeric"):
		return 8, false
	}
	return unknownWidth, false
}

// computedWidth takes a computed value to be as wide as what it is made of, unless it is a part of that.
func computedWidth(expr ir.Expr, inputs []value) float64 {
	width := widthOf(inputs)
	ir.Contains(expr, func(part ir.Expr) bool {
		if constant, ok := part.(*ir.Const); ok {
			width += float64(len(constant.Value) + 4)
		}
		return false
	})
	op, isOp := expr.(*ir.Op)
	if guess, _ := fixedWidth(expr.Type()); (isOp && op.Operator.Name != "||") || expr.Type().Is("numeric") {
		return min(width, guess)
	}
	return width
}

func widthOf(values []value) (width float64) {
	for _, v := range values {
		width += v.width
	}
	return width
}

// compressed guesses that a long value shrinks by half.
func compressed(width float64) float64 {
	if width > longValue {
		return width / 2
	}
	return width
}

// tableBytes returns the size of a table with an index for each of the widths of a key.
func tableBytes(rows, width float64, keyWidths ...float64) float64 {
	aligned := func(width float64) float64 { return 8 * math.Ceil(width/8) }
	bytes := rows * (heapTuple + aligned(width))
	if width < longValue {
		bytes /= heapFill
	}
	for _, key := range keyWidths {
		bytes += rows * (indexTuple + aligned(key)) / indexFill
	}
	return bytes + tableOverhead
}

// cellBytes returns the size of a side's table and indexes.
func cellBytes(s *ir.Side, cells relation) float64 {
	var derived, indexed float64
	if s.Partitioned {
		derived = hashWidth
	}
	digested := false
	for _, key := range s.Keys {
		if digested = digested || !key.Indexed; key.Indexed {
			indexed += cells.value(key.Column).width
		}
	}
	if digested {
		derived += digestWidth
	}
	width := widthOf(cells.of(keys(s))) + countWidth + derived
	for _, partial := range s.Partials {
		partialWidth, _ := fixedWidth(partial.Result)
		width += partialWidth
	}
	indexes := []float64{indexed + derived}
	for _, sought := range s.Sought {
		indexes = append(indexes, min(widthOf(cells.of(sought)), unknownWidth))
	}
	return tableBytes(cells.rows, width, indexes...)
}
