package gogen

import (
	"fmt"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

func (v *view) selectSQL() string { return v.columnsSQL() + "\nFROM " + v.Name.String() }

// columnsSQL has a column on each line, so that a new column is a small diff.
func (v *view) columnsSQL() string {
	var sql strings.Builder
	sql.WriteString("SELECT")
	for i, c := range v.columns {
		if i > 0 {
			sql.WriteString(",")
		}
		sql.WriteString("\n  " + ir.QuoteIdent(c.Name))
		if c.cast {
			sql.WriteString("::" + c.wire.String())
		}
	}
	return sql.String()
}

// orderSQL is empty where no column of the key has an order.
func (v *view) orderSQL() string {
	var terms []string
	for _, c := range v.key {
		term := ir.QuoteIdent(c.Name)
		if c.cast {
			// The bare name would mean the result of the cast.
			term = ir.QuoteIdent(v.Name.Name) + "." + term
		}
		if c.Type.Sortable {
			terms = append(terms, term)
		}
	}
	if len(terms) == 0 {
		return ""
	}
	return "\nORDER BY " + strings.Join(terms, ", ")
}

func (v *view) whereSQL() string {
	if len(v.key) == 0 {
		return ""
	}
	terms := make([]string, len(v.key))
	for i, c := range v.key {
		terms[i] = c.matchSQL(placeholder(i))
	}
	return "\nWHERE " + strings.Join(terms, "\n  AND ")
}

// liveGetSQL calls the function of a live view that computes the pending changes of one key alone.
func (v *view) liveGetSQL() string {
	arguments := make([]string, len(v.key))
	for i, c := range v.key {
		// With its type spelled out, an argument fits no other function of that name better.
		if arguments[i] = c.parameterSQL(placeholder(i)); arguments[i] == placeholder(i) {
			arguments[i] += "::" + c.Type.Bare().String()
		}
	}
	function := ir.Name{Schema: v.Name.Schema, Name: v.Name.Name + "_get"}
	return fmt.Sprintf("%s\nFROM %s(%s)", v.columnsSQL(), function, strings.Join(arguments, ", "))
}

// placeholder stands for the argument at an index.
func placeholder(index int) string { return fmt.Sprintf("$%d", index+1) }

// matchSQL spells out IS NOT DISTINCT FROM, which no index serves.
func (c *column) matchSQL(parameter string) string {
	equal := c.compareSQL("=", parameter)
	if c.NotNull {
		return equal
	}
	return fmt.Sprintf("(%s OR (%s AND %s IS NULL))", equal, c.isNullSQL(), parameter)
}

func (c *column) isNullSQL() string {
	if c.Type.Base().Kind == ir.CompositeType {
		// IS NULL would also take a row of NULLs.
		return ir.QuoteIdent(c.Name) + " IS NOT DISTINCT FROM NULL"
	}
	return ir.QuoteIdent(c.Name) + " IS NULL"
}

// compareSQL compares the column with a parameter, as the column's own type does.
func (c *column) compareSQL(operator, parameter string) string {
	return c.operandSQL() + " " + c.operatorSQL(operator) + " " + c.parameterSQL(parameter)
}

func (c *column) operandSQL() string {
	if base := c.Type.Bare(); base.Kind == ir.EnumType && c.Type.Kind == ir.DomainType {
		// No operator takes a domain over an enum.
		return ir.QuoteIdent(c.Name) + "::" + base.String()
	}
	return ir.QuoteIdent(c.Name)
}

func (c *column) operatorSQL(operator string) string {
	if base := c.Type.Bare(); base.Kind == ir.BaseType && base.Name.Schema != ir.CatalogSchema {
		// Off the reader's search path, citext would silently be compared as text.
		return fmt.Sprintf("OPERATOR(%s.%s)", ir.QuoteIdent(base.Name.Schema), operator)
	}
	return operator
}

// parameterSQL casts a parameter from the type that pgx sends to the column's.
func (c *column) parameterSQL(parameter string) string {
	base := c.Type.Bare()
	if c.encodeAs != "" {
		parameter += "::text"
	}
	if c.cast && (c.encodeAs == "" || element(base).Is("money")) {
		parameter += "::" + c.wire.String()
	}
	if c.cast || c.encodeAs != "" {
		parameter += "::" + base.String()
	}
	return parameter
}
