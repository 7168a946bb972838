package sqlgen

import (
	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// A join key may be a text of any length. An index holds its head, and a digest only of the rare value that is longer.

func isCut(t ir.Type) bool {
	return !t.Short() && t.EqualMeansIdentical() && t.Is("text", "varchar", "bytea")
}

func head(value sql.Text) sql.Text { return "substr(" + value + ", 1, 128)" }

// indexed returns what an index holds for a key.
func indexed(t ir.Type, value sql.Text) sql.Text {
	if !isCut(t) {
		return value
	}
	return head(value) + ", trellis.tail(" + value + ")"
}

// sameHead returns the condition, if any, that lets such an index serve an equality.
func sameHead(t ir.Type, left, right sql.Text) sql.Text {
	return sql.If(isCut(t), head(left)+" = "+head(right))
}
