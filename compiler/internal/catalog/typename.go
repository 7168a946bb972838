package catalog

import (
	"errors"
	"fmt"
	"strconv"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/ir"
)

// ErrNoType is wrapped by the error for a type name that means nothing.
var ErrNoType = errors.New("does not exist")

// NameOf returns the name that a list of String nodes spells, without any database.
func NameOf(parts []*pg.Node) ir.Name {
	var name ir.Name
	for _, part := range parts {
		name = ir.Name{Schema: name.Name, Name: part.GetString_().GetSval()}
	}
	return name
}

// ResolveType returns the type and modifier that name means under path. It
// understands table.column%TYPE, but not serial, which is no type.
func (c *Catalog) ResolveType(path []string, name *pg.TypeName) (Use, error) {
	if name.PctType {
		return c.columnType(path, name.Names)
	}
	t := c.Type(path, NameOf(name.Names))
	if t == nil {
		return Use{}, fmt.Errorf("type %s %w", NameOf(name.Names), ErrNoType)
	}
	modifier, err := resolveModifier(t, name.Typmods)
	if err != nil {
		return Use{}, err
	}
	if len(name.ArrayBounds) > 0 {
		if t.Array == nil {
			return Use{}, fmt.Errorf("type %s[] %w", NameOf(name.Names), ErrNoType)
		}
		t = t.Array
	}
	return Use{Type: t, Modifier: modifier}, nil
}

func (c *Catalog) columnType(path []string, parts []*pg.Node) (Use, error) {
	table, name := NameOf(parts[:len(parts)-1]), NameOf(parts).Name
	if r := c.Relation(path, table); r != nil {
		if column := r.Column(name); column != nil && column.Type != nil {
			return Use{Type: column.Type}, nil
		}
	}
	return Use{}, fmt.Errorf("column %s.%s %w", table, ir.QuoteIdent(name), ErrNoType)
}

func resolveModifier(t *Type, nodes []*pg.Node) (Modifier, error) {
	var parts []string
	for _, node := range nodes {
		switch constant := node.GetAConst(); {
		case constant.GetIval() != nil:
			parts = append(parts, strconv.Itoa(int(constant.GetIval().Ival)))
		case constant.GetSval() != nil && isWord(constant.GetSval().Sval):
			parts = append(parts, constant.GetSval().Sval)
		case isWord(NameOf(node.GetColumnRef().GetFields()).Name):
			parts = append(parts, NameOf(node.GetColumnRef().GetFields()).Name)
		default:
			return Modifier{}, errors.New("type modifiers must be simple constants or identifiers")
		}
	}
	if t.Kind == Array {
		t = t.Elem
	}
	switch {
	case len(parts) == 0:
		return Modifier{}, nil
	case t.Schema.IsBuiltin():
		return builtinModifier(t.Name, parts)
	case t.Kind != Base:
		return Modifier{}, fmt.Errorf("type %s takes no modifier", t.QualifiedName())
	}
	return Modifier{Parts: parts}, nil
}

// isWord reports whether a modifier can be printed without quotes.
func isWord(text string) bool {
	for _, r := range text {
		if r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') {
			return false
		}
	}
	return text != ""
}

const (
	maxLength           = 10485760
	maxNumericPrecision = 1000
	maxTimePrecision    = 6
)

// intervalFields spells the field masks that the grammar gives an interval.
var intervalFields = map[int]string{
	0x7fff: "", 4: "year", 2: "month", 8: "day", 1024: "hour", 2048: "minute", 4096: "second",
	6: "year to month", 1032: "day to hour", 3080: "day to minute", 7176: "day to second",
	3072: "hour to minute", 7168: "hour to second", 6144: "minute to second",
}

func builtinModifier(name string, parts []string) (Modifier, error) {
	invalid := fmt.Errorf("invalid modifier for type %s", name)
	numbers := make([]int, len(parts))
	for i, part := range parts {
		var err error
		if numbers[i], err = strconv.Atoi(part); err != nil {
			return Modifier{}, invalid
		}
	}
	var modifier Modifier
	valid := len(numbers) == 1
	switch name {
	case "varchar", "bpchar":
		valid = valid && numbers[0] >= 1 && numbers[0] <= maxLength
	case "bit", "varbit":
		valid = valid && numbers[0] >= 1 && numbers[0] <= 8*maxLength
	case "numeric":
		if valid {
			numbers = append(numbers, 0)
		}
		valid = len(numbers) == 2 && numbers[0] >= 1 && max(numbers[0], numbers[1], -numbers[1]) <= maxNumericPrecision
	case "time", "timetz", "timestamp", "timestamptz":
		valid = valid && numbers[0] >= 0
		numbers[0] = min(numbers[0], maxTimePrecision)
	case "interval":
		modifier.IntervalFields, valid = intervalFields[numbers[0]]
		if numbers = numbers[1:]; len(numbers) > 0 {
			valid = valid && len(numbers) == 1 && numbers[0] >= 0
			numbers[0] = min(numbers[0], maxTimePrecision)
		}
	default:
		return Modifier{}, fmt.Errorf("type %s takes no modifier", name)
	}
	if !valid {
		return Modifier{}, invalid
	}
	for _, number := range numbers {
		modifier.Parts = append(modifier.Parts, strconv.Itoa(number))
	}
	return modifier, nil
}
