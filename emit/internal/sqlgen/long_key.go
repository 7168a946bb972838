package sqlgen

import (
	"github.com/trellisc/trellisc/emit/internal/sql"
	"github.com/trellisc/trellisc/ir"
)

// A key may be a value of any length. An index holds its head, and a digest only of the rare value that is longer.

func isCitext(t ir.Type) bool {
	return isExtension(t) && t.Base().Name.Name == "citext" && !t.Nondeterministic
}

func isCut(t ir.Type) bool {
	return isCitext(t) || t.Is("jsonb") || (!t.Short() && t.EqualMeansIdentical() && t.Is("text", "varchar", "bytea"))
}

// spelled returns a text that is the same exactly for equal values.
func spelled(t ir.Type, value sql.Text) sql.Text {
	switch {
	case isCitext(t):
		return "lower(" + value + `::text COLLATE "default")`
	case t.Is("jsonb"):
		return "trellis.spelling(" + value + ")"
	}
	return value
}

func head(t ir.Type, value sql.Text) sql.Text { return "substr(" + spelled(t, value) + ", 1, 128)" }

// indexed returns what an index holds for a key.
func indexed(t ir.Type, value sql.Text) sql.Text {
	if !isCut(t) {
		return value
	}
	return head(t, value) + ", trellis.tail(" + spelled(t, value) + ")"
}

// sameHead returns the condition, if any, that lets such an index serve an equality.
func sameHead(t ir.Type, left, right sql.Text) sql.Text {
	return sql.If(isCut(t), head(t, left)+" = "+head(t, right))
}
